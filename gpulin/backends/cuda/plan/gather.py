"""The launch that adds up a hinge's violating rows by class."""

from functools import lru_cache

import numpy as np

from gpulin.backends.cuda.plan.limits import Launch, Limits, ceil_div, instance

WARPS, LIST = 4, 1024  # as in gather_rows.cu
RESIDENT_WARPS = 16  # on a multiprocessor

MOST_SLICE = 1 << 18
"""Rows: a class's sum is then added to at most 512 times."""


@lru_cache(1024)
def gather_rows(
    limits: Limits, stored: np.dtype, dtype: np.dtype, rows: int, d: int, K: int, aligned: bool
) -> tuple[Launch, int, int]:
    """The launch, the classes in a warp's group, and the rows in a slice.

    Many slices share out a class that most rows name. But each has a dW to write and to sum, and
    all of those should be no more than a tenth of what is gathered.
    """
    width = 16 // stored.itemsize if aligned else 1
    tiles, wave = ceil_div(d, 32 * width), RESIDENT_WARPS * limits.multiprocessors
    worthwhile = rows * stored.itemsize // (10 * K * dtype.itemsize)
    slices = max(min(worthwhile, limits.slices_of(K * d * dtype.itemsize), 1024), 1)
    length = min(ceil_div(rows, slices), MOST_SLICE)
    slices = ceil_div(rows, length)
    # Every group scans all its slice's choices, so groups are as large as leaves a few waves.
    group = min(max(K * tiles * slices // (4 * wave), 1), 32)
    blocks = (ceil_div(ceil_div(K, group) * tiles, WARPS), slices)
    kernel = instance("gather_rows", stored, dtype, width)
    return Launch("gather_rows.cu", kernel, blocks, 32 * WARPS, 6 * WARPS * LIST), group, length
