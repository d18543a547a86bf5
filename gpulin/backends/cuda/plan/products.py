"""How the chunked path forms its two dense products, and how large its chunks are."""

from typing import NamedTuple

import numpy as np

from gpulin.backends.cuda.plan.limits import Launch, Limits, ceil_div, instance, round_up


class Recipe(NamedTuple):
    """The 16-bit parts of each operand, "h" for high and "l" for low, small products first.

    Parts of X and of W are paired along the inner dimension. If X has fewer, W's two parts are
    `stacked` as separate outputs and added afterwards. The slopes pair with X's parts if those
    differ, and are stacked otherwise.
    """

    short: np.dtype
    x: str
    weights: str
    slopes: str

    @property
    def stacked(self) -> bool:
        return len(self.x) < len(self.weights)


def recipe(
    limits: Limits, stored: np.dtype, dtype: np.dtype, n: int, d: int, K: int, tensor_cores: bool
) -> Recipe | None:
    """None for plain products in `dtype`."""
    if dtype != np.float32 or (stored.kind == "V" and limits.capability < (8, 0)):  # bfloat16
        return None
    if stored.itemsize == 2:
        # Stacking has the row kernel read 4K more bytes a row, and hold them. Repeating X moves 6d.
        stacks = 2 * K < 3 * d and 16 * K < limits.shared_bytes
        # One dithered part is within the bound once a chunk has rows to average over. Up to
        # 128 classes the product waits on memory, and the low part comes almost free.
        dithers = K > 128 and n >= 1024 and limits.scratch_bytes >= 64 * (14 * K + 4 * d)
        return Recipe(stored, "h" if stacks else "hh", "lh", "h" if dithers else "lh")
    # Plain float32 needs 4dK flops a row, at 17 for each byte that could be moved. Splitting
    # needs a fifth of that time for its products, and moves 26d + 24K more bytes.
    if tensor_cores and stored == np.float32 and 0.8 * 4 * d * K / 17 > 26 * d + 24 * K:
        return Recipe(np.dtype(np.float16), "lhh", "hlh", "hlh")
    return None


def chunk_rows(limits: Limits, row_bytes: int, most: int) -> int:
    """Rows in a chunk: a multiple of cuBLAS's largest tile, if that many fit."""
    rows = max(1, min(limits.scratch_bytes // row_bytes, most))
    return rows - rows % 256 if rows >= 256 else rows


def adjoint_rows(limits: Limits, gradient_bytes: int) -> int:
    """The most rows in one adjoint: as many slices of 2,048 as there is room to hold apart."""
    return 2048 * min(max(1, limits.scratch_bytes // 4 // gradient_bytes), 32768)


def slice_rows(limits: Limits, rows: int, outputs: int, d: int, itemsize: int) -> int:
    """Rows in each slice of an adjoint. Slices are multiplied side by side and summed in float64.

    That fills the card when dW is only a few 128×128 tiles, and it bounds the drift of a float32
    sum, which over 1,024 like terms is 1.5e-5 at the very worst.
    """
    tiles = ceil_div(outputs, 128) * ceil_div(d, 128)
    filling = rows // ceil_div(2 * limits.multiprocessors, tiles)
    fitting = ceil_div(rows, max(1, limits.scratch_bytes // 4 // (outputs * d * itemsize)))
    return round_up(max(min(filling, 1024), fitting, 128, ceil_div(rows, 32768)), 32)


def gathers_hinge(limits: Limits, n: int, d: int, K: int, stored: np.dtype) -> bool:
    """Whether to add up the violating rows by class, instead of a second product.

    Gathering reads X up to twice. The product reads it once, writes and reads the slopes, and
    takes 2K flops for each entry, at 17 a byte in float32 and 250 on tensor cores. Sorting and the
    further launches cost about 100 µs, in which each multiprocessor would receive 2 MiB.
    """
    x_bytes, flops_per_byte = d * stored.itemsize, 250 if stored.itemsize == 2 else 17
    product = max(x_bytes, 2 * K * d / flops_per_byte) + 12 * K
    return n * (product - 2 * x_bytes - 200) > limits.multiprocessors * limits.scratch_bytes / 128


def split_values(stored: np.dtype, short: np.dtype, rows: int, columns: int) -> Launch:
    blocks = ceil_div(rows * ceil_div(columns, 8), 256)
    return Launch("split_values.cu", instance("split_values", stored, short), (blocks,), 256)


def largest_magnitude(limits: Limits, stored: np.dtype, rows: int, columns: int) -> Launch:
    blocks = min(ceil_div(rows * ceil_div(columns, 8), 256), 8 * limits.multiprocessors)
    return Launch("split_values.cu", instance("largest_magnitude", stored), (blocks,), 256, 256)
