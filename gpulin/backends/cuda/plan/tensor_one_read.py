"""The shape of the tensor-core one-read kernel for a problem."""

from functools import lru_cache

import numpy as np

from gpulin.backends.cuda.plan.limits import (
    BLOCK_TEAM_BYTES,
    INSTRUCTIONS_PER_BYTE,
    Limits,
    ceil_div,
    instance,
    power_of_two,
    round_up,
)
from gpulin.backends.cuda.plan.one_read import OneRead, chunked_cost, one_read

FLOAT32 = np.dtype(np.float32)

MMA_CLOCKS = {"bfloat16": 4 * 1.6, "float16": 8 * 1.6, "float32": 12 * 1.6}
"""For both products on a block of 16×16×8. mma.sync is taken to reach 62% of the 4,096 flops a
clock of a multiprocessor, and TF32 runs at half the rate."""

LOSS_CLOCKS = 900
"""Two barriers and a row's chain of shuffles, in which only another block can use the cores."""


@lru_cache(1024)
def tensor_one_read(
    limits: Limits, loss: str, stored: np.dtype, d: int, K: int, alignment: int
) -> OneRead | None:
    """For float32 sums. `alignment` is the power of two that divides every row's address and size.

    None where the problem does not fit, or where another path would be as quick.
    """
    if limits.capability < (8, 0) or K > 128 or alignment < 4:
        return None
    class_warps = power_of_two(ceil_div(K, 32))
    feature_warps = 8 // class_warps
    feature_tiles, class_tiles = ceil_div(d, 16 * feature_warps), ceil_div(K, 8 * class_warps)
    classes, tiles = 8 * class_warps * class_tiles, feature_tiles * class_tiles

    # A block of 16×8 takes four registers for dW and four for W, two of which can be parked. The
    # rest is an upper estimate, fitted to what ptxas reports.
    others = 36 + 4 * class_tiles + 3 * ceil_div(classes, 16)
    others += 34 * (stored.name != "bfloat16") + 8 * (alignment < 16)
    parked = 8 * tiles + others > 255
    registers = (6 if parked else 8) * tiles + others
    floats = round_up(K, 16) + 24 * classes + 16 * feature_warps * (classes | 8)
    fixed = BLOCK_TEAM_BYTES + 4 * floats + (2048 * tiles if parked else 0)
    stage = 16 * (16 * feature_warps * feature_tiles + 8) * stored.itemsize
    blocks = min(2 if registers <= 128 else 1, limits.blocks_sharing(fixed + 3 * stage))
    if registers > 255 or not blocks:
        return None

    clocks = 8 * tiles * MMA_CLOCKS[stored.name] + LOSS_CLOCKS / blocks
    cost = max(4 * clocks / 16, 1.2 * d * stored.itemsize * INSTRUCTIONS_PER_BYTE)
    plain = one_read(limits, loss, stored, FLOAT32, d, K)
    if cost >= (plain.cost if plain else chunked_cost(stored, FLOAT32, d, K)):
        return None
    stages = limits.stages(fixed, stage, blocks)
    shape = (K, d, feature_warps, feature_tiles, class_tiles, parked, 16 if alignment >= 16 else 4)
    return OneRead(
        file="tensor_one_read.cu",
        kernel=instance("tensor_one_read", loss, stored, *shape, stages, blocks),
        threads=256,
        shared_bytes=fixed + stages * stage,
        resident_blocks=blocks * limits.multiprocessors,
        tile_rows=16,
        sums_per_block=1,
        # A sum loses up to 2⁻²³ at each mma, six a tile in float32: 6e-6 on average over 48 tiles.
        flush_every=48 if stored.itemsize == 4 else 256,
        cost=cost,
    )
