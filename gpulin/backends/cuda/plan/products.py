"""How large a chunk is, and how cuBLAS's products are cut so that their sums stay accurate."""

from functools import lru_cache

import numpy as np

from gpulin.backends.cuda.plan.job import Job
from gpulin.backends.cuda.plan.limits import Launch, Limits, ceil_div, instance, round_up
from gpulin.backends.reference import BOUNDS

MOST_SCRATCH = 4 << 30
"""A chunk of 32,768 classes then has rows enough that adding to dW is 1% of its work."""

PLAIN_SLICE = 1024
"""Terms in one sum of FMAs. Like terms drift by up to 1.5e-8 each, against a bound of 2e-5."""

SHORT_SLICE = 8192
"""Terms in one sum on tensor cores. Like terms drift by up to 6e-8 each, against 1e-3."""

SHORTEST_SLICE = 512
"""Below this, writing and adding the slices takes twice as long as their products."""

TRUNCATION = 2.5e-8
"""Times √(n · slice), the relative error of a gradient of positive X from an A100's tensor cores.

They cut each term to 24 bits of its slice's sum, which grows as √slice. All n cuts err the same
way, while the gradient grows as √n. An H100 keeps one more bit.
"""

MOST_BATCHES = 32768


def roomier(limits: Limits, spare_bytes: int) -> Limits:
    """With a chunk of up to a quarter of this. In powers of two, so that it seldom changes."""
    share = min(1 << max(spare_bytes.bit_length() - 3, 0), MOST_SCRATCH)
    return limits._replace(scratch_bytes=max(limits.scratch_bytes, share))


def chunk_rows(limits: Limits, row_bytes: int, n: int, most: int = 2**30) -> int:
    """Rows in a chunk: all of them, or a multiple of the largest tile if that many fit."""
    rows = max(1, min(limits.scratch_bytes // max(row_bytes, 1), most, 2**30))
    return n if rows >= n else rows - rows % 256 if rows >= 256 else rows


def longest_slice(limits: Limits, job: Job) -> int:
    """Rows in one sum of a 16-bit adjoint in cuBLAS, whose bias takes at most 3/4 of the bound."""
    truncation = TRUNCATION / (2 if limits.capability[0] in (9, 10) else 1)
    return min(int((0.75 * BOUNDS[job.stored.name] / truncation) ** 2 / job.n), SHORT_SLICE)


@lru_cache(1024)
def slice_rows(limits: Limits, rows: int, outputs: int, d: int, itemsize: int, longest: int) -> int:
    """Rows in each slice of an adjoint. Slices are multiplied side by side and summed in float64,
    which fills the card when dW is only a few 128×128 tiles, and bounds the drift of a long sum."""
    if rows <= longest:
        return rows
    tiles = ceil_div(outputs, 128) * ceil_div(d, 128)
    least, most = ceil_div(rows, longest), limits.slices_of(outputs * d * itemsize)
    wanted = max(least, min(ceil_div(2 * limits.multiprocessors, tiles), most, rows // 128))
    # A remainder costs a product of its own, so a count that leaves none is better.
    near = range(max(least, wanted // 2), min(2 * wanted, most, MOST_BATCHES) + 1)
    counts = [count for count in near if rows % count == 0]
    if counts:
        return rows // min(counts, key=lambda count: abs(count - wanted))
    return min(round_up(ceil_div(rows, wanted), 32), longest)


@lru_cache(1024)
def split_values(short: np.dtype | str, rows: int, columns: int) -> Launch:
    blocks = ceil_div(rows * ceil_div(columns, 8), 256)
    return Launch("split_values.cu", instance("split_values", short), (blocks,), 256)


@lru_cache(1024)
def largest_magnitude(limits: Limits, rows: int, columns: int) -> Launch:
    blocks = min(ceil_div(rows * ceil_div(columns, 8), 256), 8 * limits.multiprocessors)
    return Launch("split_values.cu", instance("largest_magnitude", 256), (blocks,), 256, 256)
