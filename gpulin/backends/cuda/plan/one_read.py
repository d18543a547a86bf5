"""The shape of the one-read kernel for a problem: the cheapest that fits, by instruction count."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from gpulin.backends.cuda.plan.job import Job
from gpulin.backends.cuda.plan.limits import (
    INSTRUCTIONS_PER_BYTE,
    Launch,
    Limits,
    ceil_div,
    instance,
    round_up,
)

MOST_CLASSES = 48  # a lane may hold a whole row's scores and its db, beside W and dW


class OneRead(NamedTuple):
    """A persistent kernel, to be launched on any number of rows."""

    file: str
    kernel: str
    threads: int
    shared_bytes: int
    resident_blocks: int  # on the whole card
    tile_rows: int
    sums_per_block: int
    flush_every: int  # tiles
    cost: float  # warp instructions a row, stalls included

    def launch(self, n: int) -> Launch:
        # Every block loads W and stores a dW, so it should have a few tiles to show for that.
        blocks = min(self.resident_blocks, ceil_div(n, 2 * self.tile_rows))
        return Launch(self.file, self.kernel, (blocks,), self.threads, self.shared_bytes)


class Shape(NamedTuple):
    """The kernel's template arguments, under the same names."""

    K: int
    d: int
    lanes: int
    warps: int
    rows: int

    @property
    def V(self) -> int:
        """Features a thread."""
        return ceil_div(self.d, self.lanes * self.warps)

    @property
    def block_warps(self) -> int:
        return self.warps if self.warps > 1 else 4

    @property
    def teams(self) -> int:
        return 32 * self.block_warps // (self.lanes * self.warps)

    @property
    def share(self) -> int:
        return self.lanes // self.rows

    @property
    def slots(self) -> int:
        return ceil_div(self.K, self.share)

    def registers(self, words: int) -> int:
        """An upper estimate, fitted to what ptxas reports. W, dW and db stay for the whole pass."""
        at_once = ceil_div(self.K, ceil_div(self.K, 12))
        scoring = self.K + at_once * (self.rows.bit_length() - 1) + self.V
        loss = 3 * self.slots + 12
        return words * (2 * self.K * self.V + self.slots + max(scoring, loss)) + 50

    def score_bytes(self, itemsize: int) -> int:
        """Shared memory before the rooms: the bias, the slopes and the exchange of scores."""
        packet = 16 // itemsize
        pitch = (ceil_div(self.slots * self.share, packet) | 1) * packet
        buffers = 3 if self.share > 1 else 1
        return itemsize * pitch * (1 + buffers * self.block_warps * 32 // self.share)

    def instructions(self, words: int, itemsize: int) -> float:
        """Warp instructions for each row of X."""
        each_row = 2 * self.K * self.V * words + 2 * self.V * (1 + (itemsize == 2)) + self.K / 4
        shuffles = self.rows - 1 + self.share.bit_length() - 1
        loss = 150 + self.slots * (16 * words + 2 * self.warps)
        each_group = 2 * self.K * words * shuffles + loss
        return (each_row + each_group / self.rows) * self.lanes * self.warps / 32


def _shapes(d: int, K: int) -> Iterator[Shape]:
    for lanes, warps in [(8, 1), (16, 1), *((32, warps) for warps in range(1, 17))]:
        for rows in (8, 4, 2) if lanes == 32 else (8,):
            yield Shape(K, d, lanes, warps, rows)


def _room_bytes(shape: Shape, itemsize: int) -> int:
    """For a group of rows and what is read past it. A warp's teams start in different banks."""
    least = ((shape.rows - 1) * shape.d + shape.V * shape.lanes * shape.warps) * itemsize + 16
    stagger = shape.lanes * itemsize % 128 if shape.lanes < 32 else 0
    return round_up(least - stagger, 128) + stagger


@lru_cache(1024)
def one_read(limits: Limits, job: Job) -> OneRead | None:
    """None if X is not contiguous, or W and dW do not fit a block's registers."""
    d, K, stored, dtype = job.d, job.K, job.stored, job.dtype
    if K > MOST_CLASSES or not job.contiguous:
        return None
    types = (job.struct, stored, job.weights, dtype)
    words = dtype.itemsize // 4
    # Below this cost a shape waits on memory, and the one with more warps hides that better.
    floor = d * stored.itemsize * INSTRUCTIONS_PER_BYTE / 2
    best, least = None, math.inf
    for shape in _shapes(d, K):
        registers = round_up(shape.registers(words), 8)
        room = _room_bytes(shape, stored.itemsize)
        fixed, stage = shape.score_bytes(dtype.itemsize), shape.teams * room
        # Each of a multiprocessor's four schedulers has 512 registers a lane for its warps.
        most_warps = min(4 * (512 // registers), limits.threads // 32, 24)
        blocks = min(most_warps // shape.block_warps, limits.blocks_sharing(fixed + 3 * stage))
        if registers > 256 or not blocks:
            continue
        resident = blocks * shape.block_warps
        # The busiest scheduler sets the pace, and a lone warp or block leaves its stalls unfilled.
        stalls = (1.1 + 2 / resident) * (1.15 if blocks == 1 else 1)
        cost = max(shape.instructions(words, stored.itemsize), floor)
        cost *= stalls * round_up(resident, 4) / resident
        if cost >= least:
            continue
        stages = limits.stages(fixed, stage, blocks)
        least = cost
        best = OneRead(
            file="one_read.cu",
            kernel=instance("one_read", *types, *shape, room, stages, blocks),
            threads=32 * shape.block_warps,
            shared_bytes=fixed + stages * stage,
            resident_blocks=blocks * limits.multiprocessors,
            tile_rows=shape.teams * shape.rows,
            sums_per_block=1 if shape.warps > 1 else 4,
            flush_every=512 // shape.rows,  # like terms drift by 8e-6 at worst
            cost=cost,
        )
    return best
