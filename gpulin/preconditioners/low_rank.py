"""The whole Hessian as ridge + JᵀDJ, inverted by Woodbury's identity.

J has a row for each pair of an example and a class that has curvature. Near a hinge's optimum, or
with few examples, there are far fewer such pairs than weights.
"""

import numpy as np

from gpulin.backends.heads import Head
from gpulin.losses import Array
from gpulin.objective.hessian import Hessian
from gpulin.preconditioners.base import (
    MOST_ENTRIES,
    Inverse,
    Preconditioner,
    Sampling,
    damped,
    ridge_of,
    stacked,
    unstacked,
)


class LowRank(Preconditioner):
    def seconds(self, hessian: Hessian) -> float:
        objective, m = hessian.objective, hessian.pairs
        rates, layout = objective.rates, objective.layout
        if type(objective.head) is not Head or objective.l1 or not objective.l2:
            return np.inf
        too_large = m * max(m, layout.features) > MOST_ENTRIES or m > layout.size
        if too_large or objective.shards.only() is None:
            return np.inf
        arithmetic = m * m * (layout.features + layout.outputs + m / 3) * rates.factor
        entries = 15 * m * m + 10 * m * layout.features
        return arithmetic + entries * rates.entry + m * rates.column + 70 * rates.call

    def apply_seconds(self, hessian: Hessian) -> float:
        m, objective = hessian.pairs, hessian.objective
        return 2 * m * (m + 2 * objective.layout.features) * objective.rates.entry

    def build(self, hessian: Hessian) -> Inverse:
        objective, shard = hessian.objective, hessian.only()
        assert shard is not None and shard.targets.table is not None
        xp, coupled, d = objective.xp, objective.loss.coupled, objective.layout.features
        q = objective.C * shard.targets.table.astype(np.float64)
        if shard.targets.weights is not None:
            q *= shard.targets.weights[:, None]
        if coupled:
            # Against a row's likeliest class r, D⁻¹ is diag(1/q) + 11ᵀ/q[r].
            reference, top = q.argmax(axis=1), q.max(axis=1)
            q[xp.arange(len(q)), reference] = 0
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
        rows = Sampling.of(hessian, np.inf).rows(shard, example, objective.layout.centre, float)
        X = rows[:, :d] / objective.l2**0.5
        system = (X @ X.T) * (signs @ signs.T)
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
            pushback = solve(((rows @ step.T) * signs).sum(axis=1))
            step -= (signs.T * pushback) @ rows / ridge
            return unstacked(objective, step, vector.dtype)

        return apply
