"""Launches of the sums: of partial results, and over the segments of a sparse matrix."""

from functools import lru_cache
from math import isqrt
from typing import NamedTuple

import numpy as np

from gpulin.backends.cuda.plan.limits import Launch, Limits, ceil_div, instance, power_of_two

SUM_THREADS = 512  # as in finish_pass.cu


@lru_cache(1024)
def column_lanes(rows: int, columns: int, itemsize: int) -> int:
    """As many as give each thread a batch of 8 rows, but a 32-byte sector's worth at least, and a
    warp's if there are columns enough to fill the card with warps."""
    least = 32 // itemsize if columns < 1024 else 32
    return min(power_of_two(columns), max(least, SUM_THREADS // power_of_two(ceil_div(rows, 8))))


@lru_cache(1024)
def finish_pass(dtype: np.dtype, blocks: int) -> Launch:
    kernel = instance("finish_pass", dtype)
    return Launch("finish_pass.cu", kernel, (blocks,), SUM_THREADS, 8 * SUM_THREADS)


class SegmentSums(NamedTuple):
    kernel: str
    column_lanes: int
    entry_lanes: int
    column_tiles: int

    def launch(self, items: int) -> Launch:
        blocks = ceil_div(items * self.column_lanes * self.entry_lanes, 256)
        return Launch("segment_sums.cu", self.kernel, (blocks * self.column_tiles,), 256)


@lru_cache(1024)
def segment_sums(types: tuple[np.dtype, ...], columns: int, usual_entries: int) -> SegmentSums:
    """`types` are those of the indices, the values and the sums."""
    packet = 16 // types[2].itemsize
    width = packet if columns % packet == 0 else 1
    column_lanes = min(32, power_of_two(columns // width))
    # A lane gathers four entries at a time.
    entry_lanes = min(32 // column_lanes, power_of_two(ceil_div(usual_entries, 4)))
    tiles = ceil_div(columns, column_lanes * width)
    return SegmentSums(instance("segment_sums", *types, width), column_lanes, entry_lanes, tiles)


def piece_entries(limits: Limits, entries: int, row_bytes: int) -> int:
    """Where long segments are cut. A piece and the sum of a segment's pieces are both serial, and
    are equally long at the square root. Few segments hold every entry, so a quarter is used."""
    fitting = ceil_div(entries, limits.slices_of(row_bytes))
    return power_of_two(max(64, isqrt(entries) // 4, fitting))
