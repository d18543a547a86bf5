"""Shapes and launches of our tensor-core products, whose shared memory is laid out in tiles.cuh."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpulin.backends.cuda.plan.job import Job
from gpulin.backends.cuda.plan.limits import (
    BLOCK_TEAM_BYTES,
    Launch,
    Limits,
    ceil_div,
    instance,
    round_up,
)
from gpulin.backends.cuda.plan.rows import output_types

MOST_FUSED_CLASSES = 256
"""16 rows of so many scores are half of a warp's registers."""

MOST_WARPS = 8  # with 255 registers each, a multiprocessor's
MOST_STAGES = 4
LEAST_SLICE = 128  # rows: a shorter slice's dW is larger than its X
MOST_SLICE = 16384  # rows: 1,024 float32 additions, which drift by 1.5e-5 at worst
MOST_TILES_A_BLOCK = 128  # 512 additions to its db


class Tiles(NamedTuple):
    type: str  # the C++ one
    outer: int  # rows or features a warp
    classes: int
    mmas: int  # of a warp, for each 16 of the inner index
    depth: int
    most_warps: int
    block_bytes: int  # of shared memory, beside each warp's
    warp_bytes: int

    def launch(self, limits: Limits, kernel: str, warps: int, tiles: int, least: int = 0) -> Launch:
        """Whole waves of blocks, that take the tiles in turn."""
        blocks = min(tiles, round_up(max(least, 1), self.wave(limits, warps)))
        shared = self.block_bytes + warps * self.warp_bytes
        return Launch(f"{kernel.partition('<')[0]}.cu", kernel, (blocks,), 32 * warps, shared)

    def wave(self, limits: Limits, warps: int) -> int:
        sharing = limits.blocks_sharing(self.block_bytes + warps * self.warp_bytes)
        return limits.multiprocessors * min(MOST_WARPS // warps, sharing)


def part_products(stored: np.dtype, parts: int) -> int:
    """Of X with an operand in so many parts, as in fragments.cuh."""
    return 6 if stored.itemsize == 4 else 3 if stored.kind == "f" and parts > 1 else parts


def score_tiles(limits: Limits, job: Job, fused: bool) -> Tiles | None:
    shape = (job.K, job.alignment, fused)
    return _tiles(limits, False, job.stored, job.short, job.weight_parts, *shape)


def adjoint_tiles(limits: Limits, job: Job, parts: int) -> Tiles | None:
    return _tiles(limits, True, job.stored, "BFloat", parts, job.K, job.alignment, False)


@lru_cache(1024)
def _tiles(
    limits: Limits,
    adjoint: bool,
    stored: np.dtype,
    short: np.dtype | str,
    parts: int,
    K: int,
    alignment: int,
    fused: bool,
) -> Tiles | None:
    """The most warps, and then the deepest rooms, of which three fit. Rows that are aligned to
    under 4 bytes are taken to be copied."""
    class_blocks = ceil_div(K, 8)
    if not fused:  # in equal tiles of at most 128 classes
        class_blocks = 16 if K > 512 else ceil_div(class_blocks, ceil_div(class_blocks, 16))
    row_blocks = 2 if class_blocks <= 16 else 1
    outer, classes, size = 16 * row_blocks, round_up(8 * class_blocks, 16), stored.itemsize
    fixed, bias_sums = (BLOCK_TEAM_BYTES, 32 * class_blocks) if fused else (0, 0)
    for warps in (MOST_WARPS, MOST_WARPS // 2):
        for depth in (32, 16) if size == 4 else (64, 32, 16):
            if adjoint:
                x_bytes = depth * (outer + 16 // size) * size
                b_bytes = depth * (parts * classes + 8) * 2
            else:
                x_bytes, b_bytes = outer * (depth + 8) * size, classes * (parts * depth + 8) * 2
            room = limits.shared_bytes - fixed - warps * bias_sums
            if (stages := min(room // (b_bytes + warps * x_bytes), MOST_STAGES)) < 3:
                continue
            shape = (row_blocks, class_blocks, depth, 4 if alignment in (4, 8) else 16, stages)
            return Tiles(
                type=instance("Tiles", adjoint, stored, short, parts, *shape),
                outer=outer,
                classes=8 * class_blocks,
                mmas=part_products(stored, parts) * row_blocks * class_blocks,
                depth=depth,
                most_warps=warps,
                block_bytes=fixed + stages * b_bytes,
                warp_bytes=bias_sums + stages * x_bytes,
            )
    return None


def _filling_warps(limits: Limits, tiles: Tiles, rows: int, K: int) -> tuple[int, int]:
    """Warps a block, and the tiles that makes. Few rows get small blocks, to reach every
    multiprocessor; a lone warp would spend too long on copying W."""
    warps, across = tiles.most_warps, ceil_div(K, tiles.classes)
    blocks = max(limits.multiprocessors // across, 1)
    while warps > 2 and rows <= blocks * warps // 2 * tiles.outer:
        warps //= 2
    return warps, across * ceil_div(rows, warps * tiles.outer)


@lru_cache(1024)
def tensor_slopes(limits: Limits, tiles: Tiles, loss: str, parts: int, rows: int) -> Launch:
    kernel = instance("tensor_slopes", loss, *output_types("float", parts), tiles.type)
    warps, count = _filling_warps(limits, tiles, rows, 1)
    return tiles.launch(limits, kernel, warps, count, ceil_div(count, MOST_TILES_A_BLOCK))


@lru_cache(1024)
def tensor_scores(limits: Limits, tiles: Tiles, rows: int, K: int) -> Launch:
    kernel = instance("tensor_product", tiles.type)
    return tiles.launch(limits, kernel, *_filling_warps(limits, tiles, rows, K))


@lru_cache(1024)
def tensor_adjoint(limits: Limits, tiles: Tiles, rows: int, d: int, K: int) -> tuple[Launch, int]:
    """The launch, and the rows in a slice."""
    spans = ceil_div(d, tiles.outer)
    warps = ceil_div(spans, ceil_div(spans, tiles.most_warps))
    across = ceil_div(spans, warps) * ceil_div(K, tiles.classes)
    # As many slices as fill whole waves.
    least, wave = ceil_div(rows, MOST_SLICE), tiles.wave(limits, warps)
    slices = max(least, min(round_up(least * across, wave) // across, limits.slices_of(4 * K * d)))
    length = round_up(max(ceil_div(rows, slices), min(rows, LEAST_SLICE)), tiles.depth)
    kernel = instance("tensor_product", tiles.type)
    return tiles.launch(limits, kernel, warps, across * ceil_div(rows, length)), length
