"""Launches of the kernels that evaluate rows of scores in memory."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpulin.backends.cuda.plan.job import CHOICES
from gpulin.backends.cuda.plan.limits import (
    BLOCK_TEAM_BYTES,
    Launch,
    Limits,
    ceil_div,
    instance,
    power_of_two,
    round_up,
)

LARGEST_TEAM = 512  # threads, which can then have 128 registers each
MOST_ROWS_A_TEAM = 512  # additions to its db; like terms drift by 8e-6 at worst


class RowKernel(NamedTuple):
    """A persistent kernel, to be launched on any number of rows."""

    file: str
    kernel: str
    threads: int
    shared_bytes: int
    teams: int  # in a block
    resident_blocks: int  # on the whole card

    def launch(self, n: int) -> Launch:
        tiles = ceil_div(n, self.teams)
        blocks = min(tiles, round_up(ceil_div(tiles, MOST_ROWS_A_TEAM), self.resident_blocks))
        return Launch(self.file, self.kernel, (blocks,), self.threads, self.shared_bytes)


def output_types(real: np.dtype | str, parts: int) -> tuple[np.dtype | str, int]:
    """A kernel's `Out` and `PARTS`."""
    return ("Size", 0) if parts == CHOICES else ("BFloat" if parts else real, parts)


@lru_cache(1024)
def score_rows(
    limits: Limits,
    loss: str,
    dtype: np.dtype,
    K: int,
    *,
    parts: int,
    padded: bool,
    in_pass: bool,
    reads_more: bool,
) -> RowKernel:
    """`padded` rows are whole 16-byte packets. A loss that `reads_more`, a table or costs, holds
    those in registers beside the scores."""
    words, width = dtype.itemsize // 4, 16 // dtype.itemsize if padded else 1
    common = (loss, dtype, *output_types(dtype, parts), in_pass)
    # A row's fixed costs are about 150 instructions, so each thread should have many scores. But
    # four lanes' packets make a whole sector even of 16-bit slopes.
    most_slots = (16 if reads_more else 32) // words**2
    team = power_of_two(max(ceil_div(K, most_slots), min(ceil_div(K, width), 4) * padded))
    if team == 2 * LARGEST_TEAM and most_slots == 32 and padded:
        team = LARGEST_TEAM
    threads, slots = team if team > 32 else 128, width * ceil_div(K, team * width)
    copies = (in_pass and parts != CHOICES) + (width == 1 and team < 32)
    shared = BLOCK_TEAM_BYTES + copies * threads * slots * dtype.itemsize

    if team > LARGEST_TEAM or shared > limits.shared_bytes:
        blocks = min(1 if words > 1 or reads_more else 2, limits.threads // LARGEST_TEAM) or 1
        kernel, resident = instance("long_rows", *common, width, blocks), blocks
        threads, shared, team = LARGEST_TEAM, BLOCK_TEAM_BYTES, LARGEST_TEAM
    else:
        # An upper estimate, fitted to what ptxas reports. For Blackwell it uses a few more.
        registers = (
            32 + 24 * words + words**2 * slots * (5 if reads_more else 2 if parts > 1 else 1.5)
        )
        registers += 16 * words * (limits.capability[0] >= 10)
        fitting = 65536 // (threads * min(round_up(int(registers), 8), 168))
        resident = max(min(fitting, limits.threads // threads, limits.blocks_sharing(shared)), 1)
        kernel = instance("score_rows", *common, team, width, slots // width, resident)
    file = f"{kernel.partition('<')[0]}.cu"
    return RowKernel(
        file, kernel, threads, shared, threads // team, resident * limits.multiprocessors
    )
