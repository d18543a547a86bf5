"""Launches of the float32 tensor-core product, for problems too large for a one-read kernel."""

from functools import lru_cache

from gpulin.backends.cuda.plan.limits import Launch, Limits, ceil_div, instance, round_up


def suits(limits: Limits, n: int, d: int, K: int) -> bool:
    """Its six mma for each 16×16×8 take under a third of the time of plain FMAs.

    Up to 12 classes FMAs keep up with memory. A block takes 256 rows or features, so there must be
    rows to fill the card and features to fill half a block. Only data-centre cards run TF32
    several times as fast as FMAs.
    """
    quick_tf32 = limits.capability in ((8, 0), (9, 0)) or limits.capability[0] == 10
    return quick_tf32 and 12 < K <= 128 and d >= 128 and n >= 256 * limits.multiprocessors


@lru_cache(1024)
def tensor_product(
    limits: Limits, adjoint: bool, outer: int, inner: int, K: int, aligned: bool
) -> tuple[Launch, int]:
    """The launch, and the length of a slice of the inner index."""
    tiles, class_tiles = ceil_div(outer, 256), ceil_div(K, 8)
    # Whole waves of blocks, whose float32 sums take up to 1,024 terms of 16 rows.
    wave = max(1, limits.multiprocessors // tiles)
    length = round_up(ceil_div(inner, round_up(ceil_div(inner, 16384), wave) if adjoint else 1), 16)
    stage = 4 * ((16 * 264 if adjoint else 256 * 24) + 16 * (8 * class_tiles + 4))
    stages = limits.stages(0, stage, 1)
    kernel = instance("tensor_product", adjoint, K, 16 if aligned else 4, stages)
    blocks = (tiles, ceil_div(inner, length))
    return Launch("tensor_product.cu", kernel, blocks, 256, stages * stage), length
