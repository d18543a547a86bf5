"""The shape of the tensor-core one-read kernel for a problem."""

from functools import lru_cache

import numpy as np

from gpulin.backends.cuda.plan.limits import (
    BLOCK_TEAM_BYTES,
    Limits,
    ceil_div,
    instance,
    power_of_two,
    round_up,
)
from gpulin.backends.cuda.plan.one_read import OneRead


@lru_cache(1024)
def tensor_one_read(
    limits: Limits, loss: str, stored: np.dtype, d: int, K: int, alignment: int
) -> OneRead | None:
    """For float32 sums. `alignment` is the power of two that divides every row's address and size.

    None where the problem does not fit, or where plain FMAs already keep up with memory.
    """
    keeps_up = 3 * stored.itemsize  # classes: 2K/32 instructions an entry, and as many again
    if limits.capability < (8, 0) or not keeps_up < K <= 128 or d < 64 or alignment < 4:
        return None
    class_warps = power_of_two(ceil_div(K, 32))
    feature_warps = 8 // class_warps
    feature_tiles, class_tiles = ceil_div(d, 16 * feature_warps), ceil_div(K, 8 * class_warps)
    classes, tiles = 8 * class_warps * class_tiles, feature_tiles * class_tiles

    # A block of 16×8 takes four registers for dW and four for W, two of which can be parked.
    others = (
        36 + 4 * class_tiles + 3 * ceil_div(classes, 16) + (0 if stored.name == "bfloat16" else 24)
    )
    others += 8 * (alignment < 16)
    parked = 8 * tiles + others > 255
    registers = (6 if parked else 8) * tiles + others
    floats = round_up(K, 16) + 24 * classes + 16 * feature_warps * (classes | 8)
    fixed = BLOCK_TEAM_BYTES + 4 * floats + (2048 * tiles if parked else 0)
    stage = 16 * (16 * feature_warps * feature_tiles + 8) * stored.itemsize
    blocks = min(2 if registers <= 128 else 1, limits.blocks_sharing(fixed + 3 * stage))
    if registers > 255 or not blocks:
        return None
    stages = max(s for s in range(3, 7) if limits.blocks_sharing(fixed + s * stage) >= blocks)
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
    )
