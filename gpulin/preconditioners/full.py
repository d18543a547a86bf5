"""The whole Hessian Σ (diag(q) - qqᵀ/Σq) ⊗ xxᵀ of a coupled loss, for small K·d."""

from dataclasses import replace

import numpy as np

from gpulin.losses import Array
from gpulin.objective.hessian import Hessian, class_curvature
from gpulin.objective.objective import Objective
from gpulin.preconditioners.base import (
    MOST_ENTRIES,
    Inverse,
    Preconditioner,
    Sampling,
    Shape,
    Size,
    batches,
    block_inverse,
    ridge_of,
    sample_size,
    stacked,
    unstacked,
)
from gpulin.shards import Shard


def _side(objective: Objective) -> int:
    layout = objective.layout
    return objective.head.classes(layout.classes) * (layout.features + layout.intercept)


def _wanted_rows(side: int) -> int:
    return 3 * side + 1000


class Full(Preconditioner):
    def size(self, shape: Shape) -> Size:
        side = max(shape.outputs, shape.classes) // shape.models * shape.width * shape.coupled
        return Size(shape.models * side**2, side)

    def seconds(self, hessian: Hessian) -> float:
        objective, rates = hessian.objective, hessian.objective.rates
        models = objective.layout.models or 1
        side = max(_side(objective), objective.layout.size // models)
        if not objective.loss.coupled or objective.head.span > 1 or models * side**2 > MOST_ENTRIES:
            return np.inf
        rows = sample_size(hessian, _wanted_rows(side))
        gram = rows * side * (side * rates.factor / 1.5 + 4 * rates.entry)
        factor = side**3 / 3 * rates.factor + 15 * side**2 * rates.entry + side * rates.column
        return models * (gram + factor + 100 * rates.call)

    def apply_seconds(self, hessian: Hessian) -> float:
        layout = hessian.objective.layout
        return 2 * layout.size**2 / (layout.models or 1) * hessian.objective.rates.entry

    def build(self, hessian: Hessian) -> Inverse:
        objective, layout = hessian.objective, hessian.objective.layout
        sampling = Sampling.of(hessian, _wanted_rows(_side(objective)))
        grams = hessian.sum(_each_models_cross_terms, sampling, layout.centre)
        blocks = [_hessian_from(objective, gram) for gram in grams]
        H, count = blocks[0][None] if len(blocks) == 1 else np.stack(blocks), len(blocks)
        solve = block_inverse(objective, H, ridge_of(hessian).reshape(count, -1))

        def apply(vector: Array) -> Array:
            step = solve(stacked(objective, vector).reshape(count, -1))
            return unstacked(objective, step.reshape(layout.outputs, -1), vector.dtype)

        return apply


def _hessian_from(objective: Objective, gram: Array) -> Array:
    """Of one model. It overwrites the cross terms."""
    xp, layout = objective.xp, objective.layout
    K, p = objective.head.classes(layout.classes), layout.features + layout.intercept
    # A row of blocks sums to zero, which gives the diagonal ones without cancellation.
    H, classes = xp.negative(gram, out=gram).reshape(K, p, K, p), xp.arange(K)
    H[classes, :, classes, :] = 0
    H[classes, :, classes, :] = -H.sum(axis=2)
    if objective.head.features is not None:
        features = objective.head.features.astype(np.float64)
        H = features.T @ (features.T @ H.reshape(K, -1)).reshape(-1, K, p)
    elif not objective.l1:
        # Shifting all classes alike is flat. Steps never go that way, so any curvature will do.
        H += H[classes, :, classes, :].mean(axis=0)[None, :, None, :] / K
    return H.reshape(layout.classes * p, -1)


def _each_models_cross_terms(
    shard: Shard, sampling: Sampling, centre: Array | None
) -> tuple[Array, ...]:
    each = (replace(shard, targets=targets) for targets in shard.targets.of_each_model())
    return tuple(_cross_terms(own, sampling, centre) for own in each)


def _cross_terms(shard: Shard, sampling: Sampling, centre: Array | None) -> Array:
    """Σ w (qqᵀ/Σq) ⊗ xxᵀ."""
    table, weights = shard.targets.curvature, shard.targets.weights
    side = table.shape[1] * (shard.matrix.shape[1] + sampling.intercept)
    examples, boost = sampling.pick(shard, class_curvature(shard.targets, True).sum(axis=1))
    q = table[examples].astype(np.float64, order="C")
    q *= np.sqrt((boost if weights is None else boost * weights[examples]) / q.sum(axis=1))[:, None]
    gram = shard.backend.xp.zeros((side, side))
    for batch in batches(len(examples), side):
        rows = sampling.rows(shard, examples[batch], centre, np.float64)
        roots = (q[batch][:, :, None] * rows[:, None, :]).reshape(-1, side)
        gram += roots.T @ roots
    return gram
