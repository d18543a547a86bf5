"""Each weight's own curvature, about its class's mean row. For sparse or very wide X."""

import numpy as np

from gpulin.losses import Array
from gpulin.losses.base import sums_along
from gpulin.objective.hessian import Hessian
from gpulin.preconditioners.base import Inverse, Preconditioner, Sampling
from gpulin.shards import Shard

SPARSE_SHARE = 0.1
"""Most directions among rare features have only the penalty's curvature, and scaling each feature
in full would spread that one eigenvalue out. This took a third fewer passes for hinges on text."""


class Diagonal(Preconditioner):
    def seconds(self, hessian: Hessian) -> float:
        objective = hessian.objective
        return objective.pass_seconds * hessian.examples / objective.profile.examples

    def apply_seconds(self, hessian: Hessian) -> float:
        return 5 * hessian.objective.layout.size * hessian.objective.rates.entry

    def build(self, hessian: Hessian) -> Inverse:
        objective, layout = hessian.objective, hessian.objective.layout
        totals, sums, squares = hessian.sum(_moments, Sampling.of(hessian, np.inf), layout.outputs)
        curvature = objective.C * squares
        if layout.intercept:
            totals = totals + (hessian.intercept_ridge / objective.C).astype(totals.dtype) + 1e-30
            means = sums / totals[:, None]
            # The floor is where the subtraction has run out of digits.
            floor = 30 * np.finfo(squares.dtype).eps * curvature
            curvature = np.maximum(curvature - objective.C * means * sums, floor)
            if layout.centre is not None:
                means -= layout.centre
        share = SPARSE_SHARE if objective.profile.sparse and not objective.l1 else 1
        curvature *= share
        ridge = hessian.weight_ridge
        curvature += ridge if isinstance(ridge, float) else layout.as_matrix(ridge)
        unit = (curvature > 0) / np.maximum(curvature, 1e-30)

        def apply(vector: Array) -> Array:
            G, g = layout.split(vector)
            if g is None:
                return layout.join(G * unit, None, vector.dtype)
            W = G - g[:, None] * means
            W *= unit
            b = g / totals / (objective.C * share) - np.einsum("kj,kj->k", W, means)
            return layout.join(W, b, vector.dtype)

        return apply


def _moments(shard: Shard, sampling: Sampling, outputs: int) -> tuple[Array, ...]:
    if not len(shard):
        zeros = np.zeros_like(shard.targets.curvature, shape=(outputs, shard.matrix.shape[1]))
        return zeros[:, 0], zeros, zeros
    h = sampling.output_curvature(shard).reshape(-1, outputs)
    sums = shard.matrix.adjoint(h) if sampling.intercept else 0.0
    return sums_along(h, 0), sums, shard.matrix.adjoint(h, squared=True)
