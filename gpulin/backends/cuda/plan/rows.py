"""Launches of the row kernel, and of the sums around it."""

from functools import lru_cache
from math import isqrt
from typing import NamedTuple

import numpy as np

from gpulin.backends.cuda.plan.limits import (
    BLOCK_TEAM_BYTES,
    Launch,
    Limits,
    ceil_div,
    instance,
    power_of_two,
    round_up,
)

SUM_THREADS = 512  # as in column_sums.cu


@lru_cache(1024)
def score_rows(
    limits: Limits, loss: str, dtype: np.dtype, out: np.dtype, n: int, stride: int, has_table: bool
) -> tuple[Launch, int]:
    """The launch, and how many scores of a row it can hold in shared memory."""
    row_bytes = stride * dtype.itemsize
    copies = 2 if has_table else 1
    room = limits.shared_bytes - BLOCK_TEAM_BYTES - 32
    # A thread a row spends no instruction on shuffles, and is used while 9 warps' rows fit a
    # multiprocessor. Tiles are about 16 KiB, so that several blocks keep loads in flight.
    if 9 * 32 * copies * row_bytes <= room:
        team, teams = 1, min(256, 32 * max(1, 512 // (copies * row_bytes)))
    elif row_bytes <= 2048:
        # A row's fixed costs are 350 instructions, which 512 scores pay for. Two rows share them.
        team, teams, copies = 16, 16, 1
    elif 16 * row_bytes <= room:
        team, teams, copies = 32, max(1, 16384 // row_bytes), 1
    else:
        # If under four blocks fit, each has all the threads that the registers allow.
        team, teams, copies = (256 if 4 * row_bytes <= room else 4096 // dtype.itemsize), 1, 1
    held = min(stride, room // dtype.itemsize)
    shared = BLOCK_TEAM_BYTES + copies * round_up(teams * held * dtype.itemsize + 16, 16)
    kernel = instance("score_rows", loss, dtype, out, team)
    return Launch("score_rows.cu", kernel, (ceil_div(n, teams),), team * teams, shared), held


def _column_lanes(rows: int, columns: int, dtype: np.dtype) -> int:
    """As many as give each thread a batch of 8 rows, but a 32-byte sector's worth at least, and a
    warp's if there are columns enough to fill the card with warps."""
    least = 32 // dtype.itemsize if columns < 1024 else 32
    return min(power_of_two(columns), max(least, SUM_THREADS // power_of_two(ceil_div(rows, 8))))


@lru_cache(1024)
def column_sums(
    limits: Limits, dtype: np.dtype, out: np.dtype, rows: int, columns: int, whole: bool
) -> tuple[Launch, int, int]:
    """The launch, its lanes, and the rows in a group. Unless `whole`, groups fill the card."""
    lanes = _column_lanes(rows, columns, dtype)
    tiles = ceil_div(columns, lanes)
    # 128 loads a thread take about as long as a second launch would.
    loads = rows * lanes // SUM_THREADS
    groups = min(4 * limits.multiprocessors // tiles, loads // 32) if loads > 128 else 1
    group_rows = ceil_div(rows, 1 if whole else max(groups, 1))
    kernel = instance("column_sums", dtype, out if group_rows == rows else np.dtype(np.float64))
    blocks = (tiles, ceil_div(rows, group_rows))
    return Launch("column_sums.cu", kernel, blocks, SUM_THREADS, 8 * SUM_THREADS), lanes, group_rows


@lru_cache(1024)
def finish_pass(dtype: np.dtype, rows: int, columns: int) -> tuple[Launch, int]:
    lanes = _column_lanes(rows, columns, dtype)
    blocks = (ceil_div(columns, lanes) + 1,)
    kernel = instance("finish_pass", dtype)
    return Launch("column_sums.cu", kernel, blocks, SUM_THREADS, 8 * SUM_THREADS), lanes


class SegmentSums(NamedTuple):
    kernel: str
    column_lanes: int
    entry_lanes: int
    column_tiles: int

    def launch(self, items: int) -> Launch:
        blocks = ceil_div(items * self.column_lanes * self.entry_lanes, 256)
        return Launch("segment_sums.cu", self.kernel, (blocks * self.column_tiles,), 256)


@lru_cache(1024)
def segment_sums(
    types: tuple[np.dtype, ...], columns: int, aligned: bool, usual_entries: int
) -> SegmentSums:
    """`types` are those of the indices, the values, the dense matrix and the sums."""
    packet = 16 // types[2].itemsize
    width = packet if aligned and columns % packet == 0 else 1
    column_lanes = min(32, power_of_two(columns // width))
    # A lane gathers four entries at a time.
    entry_lanes = min(32 // column_lanes, power_of_two(ceil_div(usual_entries, 4)))
    tiles = ceil_div(columns, column_lanes * width)
    return SegmentSums(instance("segment_sums", *types, width), column_lanes, entry_lanes, tiles)


def sparse_columns(K: int, dtype: np.dtype, stored: int, d: int) -> int:
    """K padded to whole packets, which quarters the instructions of a gather. Padding copies W and
    dW, so a feature must be met a few times to pay for it."""
    return round_up(K, 16 // dtype.itemsize) if K > 2 and stored >= 4 * d else K


def piece_entries(limits: Limits, entries: int, row_bytes: int) -> int:
    """Where long segments are cut. A piece and the sum of a segment's pieces are both serial, and
    are equally long at the square root. Few segments hold every entry, so a quarter is used."""
    fitting = ceil_div(entries * row_bytes, limits.scratch_bytes // 4)
    return power_of_two(max(64, isqrt(entries) // 4, fitting))
