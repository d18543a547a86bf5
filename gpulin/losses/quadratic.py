"""A Hessian as one more loss: with q in `targets.curvature`, the slope at u is the product Hu."""

import numpy as np

from gpulin.losses.base import Array, Loss, Targets, flat_positions


class CoupledQuadratic(Loss):
    """½uᵀ(diag(q) - qqᵀ/Σq)u, for Σq > 0."""

    table = "curvature"

    def evaluate(self, S: Array, targets: Targets) -> Array:
        q = targets.curvature
        flat, label = flat_positions(S, targets.y)
        # Where q is nearly all on the true class, its slope would otherwise round to nothing.
        S -= flat[label][:, None]
        S -= (np.einsum("ik,ik->i", S, q) / q.sum(axis=1))[:, None]
        values = np.einsum("ik,ik,ik->i", S, S, q) / 2
        S *= q
        return values


class SeparateQuadratic(Loss):
    """½uᵀdiag(q)u."""

    coupled = False
    table = "curvature"

    def evaluate(self, S: Array, targets: Targets) -> Array:
        values = np.einsum("ik,ik,ik->i", S, S, targets.curvature) / 2
        S *= targets.curvature
        return values


def quadratic_like(loss: Loss) -> Loss:
    return loss.alike(CoupledQuadratic() if loss.coupled else SeparateQuadratic())
