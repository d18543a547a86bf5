"""The whole Hessian as ridge + JᵀDJ, inverted by Woodbury's identity.

J has a row for each pair of an example and a class that has curvature. Near a hinge's optimum, or
with few examples, there are far fewer such pairs than weights.
"""

import numpy as np

from gpulin.losses import Array
from gpulin.objective.hessian import Hessian
from gpulin.preconditioners.base import (
    MOST_ENTRIES,
    Inverse,
    Preconditioner,
    Sampling,
    Shape,
    Size,
    damped,
    ridge_of,
    stacked,
    unstacked,
)

MOST_CONDITION = 1e12
"""The identity subtracts from gradient/ridge a term that agrees with it to this many parts."""


class LowRank(Preconditioner):
    needs_all_rows = True

    def size(self, shape: Shape) -> Size:
        pairs = min(shape.outputs * shape.width, shape.scores)
        return Size(min(pairs * max(pairs, shape.width), MOST_ENTRIES))

    def seconds(self, hessian: Hessian) -> float:
        objective, m, n = hessian.objective, hessian.pairs, hessian.examples
        rates, layout, profile = objective.rates, objective.layout, objective.profile
        if not objective.head.outputs_are_scores or objective.l1 or not objective.shards.is_whole:
            return np.inf
        if layout.models:
            return np.inf
        if objective.row_curvature * profile.outlier_ratio**2 >= MOST_CONDITION * objective.l2:
            return np.inf
        if max(m * m, n * layout.features, n * n) > MOST_ENTRIES or m > layout.size:
            return np.inf
        arithmetic = n * n * layout.features + m * m * (layout.outputs + m / 3)
        entries = 15 * m * m + 10 * n * layout.features
        return (
            arithmetic * rates.factor + entries * rates.entry + m * rates.column + 70 * rates.call
        )

    def apply_seconds(self, hessian: Hessian) -> float:
        objective = hessian.objective
        entries = hessian.pairs**2 + 4 * hessian.examples * objective.layout.features
        return entries * objective.rates.entry

    def build(self, hessian: Hessian) -> Inverse:
        objective, shard = hessian.objective, hessian.only()
        xp, coupled, d = objective.xp, objective.loss.coupled, objective.layout.features
        q, examples = (
            objective.C * shard.targets.curvature.astype(np.float64),
            xp.arange(len(shard)),
        )
        if shard.targets.weights is not None:
            q *= shard.targets.weights[:, None]
        if coupled:
            # Against a row's likeliest class r, D⁻¹ is diag(1/q) + 11ᵀ/q[r].
            reference, top = q.argmax(axis=1), q.max(axis=1)
            q[examples, reference] = 0
        example, column = xp.nonzero(q > 1e-100)
        pair = xp.arange(len(example))
        signs = xp.zeros((len(pair), q.shape[1]))
        signs[pair, column] = 1
        if coupled:
            signs[pair, reference[example]] = -1

        # A tiny ridge on the intercept would swamp the other features; conjugate gradients and
        # secant pairs make up for this larger one.
        ridge = ridge_of(hessian)
        least = 1e-4 * min(objective.l2 / objective.profile.squared_norm, float(q.sum()) or np.inf)
        ridge[:, d:] = xp.maximum(ridge[:, d:], least)
        rows = Sampling.of(hessian, np.inf).rows(shard, examples, objective.layout.centre, float)
        X = rows[:, :d] / objective.l2**0.5
        system = (X @ X.T)[example][:, example] * (signs @ signs.T)
        if objective.layout.intercept:
            system += (signs / ridge[:, d]) @ signs.T
        if coupled:
            system += (example[:, None] == example) / top[example]
        diagonal = system[pair, pair] + 1 / q[example, column]

        def factorise(damping: float) -> Inverse:
            system[pair, pair] = diagonal * (1 + damping)
            return shard.backend.cholesky(system.copy())

        solve = damped(factorise, 1e-14) if len(pair) else lambda nothing: nothing

        def apply(vector: Array) -> Array:
            step = stacked(objective, vector) / ridge
            pushback = xp.zeros_like(q)
            pushback[example, column] = solve(((rows @ step.T)[example] * signs).sum(axis=1))
            if coupled:
                pushback[examples, reference] = -pushback.sum(axis=1)
            step -= pushback.T @ rows / ridge
            return unstacked(objective, step, vector.dtype)

        return apply
