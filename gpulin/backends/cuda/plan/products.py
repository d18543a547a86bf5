"""How the chunked path forms its two dense products, and how large its chunks are."""

from functools import lru_cache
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
        stacks = 3 * d > 2 * K and limits.shared_bytes > 16 * K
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


def longest_slice(stored: np.dtype) -> int:
    """Terms in one float32 sum. Like terms drift by up to 1.5e-8 each, against bounds of 2e-5 and,
    for 16-bit X, 1e-3."""
    return 8192 if stored.itemsize == 2 else 1024


def adjoint_rows(limits: Limits, stored: np.dtype, gradient_bytes: int) -> int:
    """The most rows in one adjoint: a slice of twice the usual length for each that can be held."""
    slices = min(max(1, limits.scratch_bytes // 4 // gradient_bytes), 32768)
    return 2 * longest_slice(stored) * slices


@lru_cache(1024)
def slice_rows(limits: Limits, rows: int, outputs: int, d: int, itemsize: int, longest: int) -> int:
    """Rows in each slice of an adjoint. Slices are multiplied side by side and summed in float64,
    which fills the card when dW is only a few 128×128 tiles, and bounds the drift of a long sum."""
    tiles = ceil_div(outputs, 128) * ceil_div(d, 128)
    filling = ceil_div(rows, ceil_div(2 * limits.multiprocessors, tiles))
    fitting = ceil_div(rows, max(1, limits.scratch_bytes // 4 // (outputs * d * itemsize)))
    step = round_up(max(min(filling, longest), fitting, 128, ceil_div(rows, 32768)), 32)
    # A remainder costs a product of its own, so a slightly longer slice that leaves none is better.
    return next((s for s in range(step, step + step // 2, 32) if rows % s == 0), step)


def gathers_hinge(limits: Limits, n: int, d: int, K: int, stored: np.dtype) -> bool:
    """Whether to add up the violating rows by class, instead of a second product.

    Gathering reads X up to twice, and sorting moves 200 bytes a row. The product reads X once,
    moves the slopes three times, and takes 2K flops for each entry, at 17 a byte in float32 and 250
    on tensor cores. Gathering's further launches take 100 µs, as long as filling a chunk's scratch.
    """
    x_bytes, flops_per_byte = d * stored.itemsize, 250 if stored.itemsize == 2 else 17
    product = max(x_bytes, 2 * K * d / flops_per_byte) + 12 * K
    return n * (product - 2 * x_bytes - 200) > limits.scratch_bytes


@lru_cache(1024)
def split_values(stored: np.dtype, short: np.dtype, rows: int, columns: int) -> Launch:
    blocks = ceil_div(rows * ceil_div(columns, 8), 256)
    return Launch("split_values.cu", instance("split_values", stored, short), (blocks,), 256)


@lru_cache(1024)
def largest_magnitude(limits: Limits, stored: np.dtype, rows: int, columns: int) -> Launch:
    blocks = min(ceil_div(rows * ceil_div(columns, 8), 256), 8 * limits.multiprocessors)
    return Launch("split_values.cu", instance("largest_magnitude", stored), (blocks,), 256, 256)
