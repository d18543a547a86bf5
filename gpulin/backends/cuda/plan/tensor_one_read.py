"""The shape of the tensor-core one-read kernel for a problem."""

from functools import lru_cache

from gpulin.backends.cuda.plan.job import Job
from gpulin.backends.cuda.plan.limits import (
    BLOCK_TEAM_BYTES,
    INSTRUCTIONS_PER_BYTE,
    Limits,
    ceil_div,
    instance,
    power_of_two,
    round_up,
)
from gpulin.backends.cuda.plan.one_read import OneRead
from gpulin.backends.cuda.plan.tiles import part_products

LOSS_CLOCKS = 900
"""Two barriers and a row's chain of shuffles, in which only another block can use the cores."""


@lru_cache(1024)
def tensor_one_read(limits: Limits, job: Job, slope_parts: int) -> OneRead | None:
    """None where the problem does not fit."""
    d, K, stored, alignment = job.d, job.K, job.stored, job.alignment
    if not job.suits_tensor_cores(limits) or K > 128 or alignment < 4:
        return None
    class_warps = power_of_two(ceil_div(K, 32))
    feature_warps = 8 // class_warps
    feature_tiles, class_tiles = ceil_div(d, 16 * feature_warps), ceil_div(K, 8 * class_warps)
    classes, tiles = 8 * class_warps * class_tiles, feature_tiles * class_tiles

    # A block of 16×8 takes four registers for dW and two for each part of W, of which all but one
    # can be parked. The rest is an upper estimate, fitted to what ptxas reports.
    others = 40 + 4 * class_tiles + 3 * ceil_div(classes, 16)
    others += {"bfloat16": 0, "float16": 24, "float32": 48}[stored.name] + 8 * (alignment < 16)
    lesser = 2 * (job.weight_parts - 1) * tiles
    parked = lesser > 0 and 6 * tiles + lesser + others > 255
    registers = 6 * tiles + lesser * (not parked) + others
    floats = round_up(K, 16) + 24 * classes + 16 * feature_warps * (classes | 8)
    fixed = BLOCK_TEAM_BYTES + 4 * floats + 1024 * lesser * parked
    stage = 16 * (16 * feature_warps * feature_tiles + 8) * stored.itemsize
    blocks = min(2 if registers <= 128 else 1, limits.blocks_sharing(fixed + 3 * stage))
    if registers > 255 or not blocks:
        return None

    products = part_products(stored, job.weight_parts) + part_products(stored, slope_parts)
    clocks = 8 * tiles * products * limits.mma_clocks + LOSS_CLOCKS / blocks
    stages = limits.stages(fixed, stage, blocks)
    types = (job.struct, stored, job.weights, job.short, slope_parts)
    shape = (K, d, feature_warps, feature_tiles, class_tiles, parked, 16 if alignment >= 16 else 4)
    return OneRead(
        file="tensor_one_read.cu",
        kernel=instance("tensor_one_read", *types, *shape, stages, blocks),
        threads=256,
        shared_bytes=fixed + stages * stage,
        resident_blocks=blocks * limits.multiprocessors,
        tile_rows=16,
        sums_per_block=1,
        flush_every=512,  # like terms drift by 8e-6 at worst
        cost=max(4 * clocks / 16, 1.2 * d * stored.itemsize * INSTRUCTIONS_PER_BYTE),
    )
