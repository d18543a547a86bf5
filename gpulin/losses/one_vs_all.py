"""K binary losses side by side, each a function of the margin m = t·s.

t is +1 for the true class and -1 for the rest. A single column is a binary problem, with t = +1
for label 1.
"""

import numpy as np

from gpulin.losses.base import (
    Array,
    KinkedLoss,
    Loss,
    ProximalLoss,
    SmoothLoss,
    Targets,
    flat_positions,
    sums_along,
)


def negate_true_class(S: Array, y: Array) -> Array:
    """Multiply by -t in place: scores become minus the margins, and their slopes come back."""
    if S.shape[1] == 1:
        S[:, 0] *= (1 - 2 * y).astype(S.dtype)
    else:
        flat, label = flat_positions(S, y)
        flat[label] *= -1
    return S


class OneVsAll(Loss):
    coupled = False

    def evaluate(self, S: Array, targets: Targets) -> Array:
        values = self.of_deficit(negate_true_class(S, targets.y), targets)
        negate_true_class(S, targets.y)
        return values

    def of_deficit(self, U: Array, targets: Targets) -> Array:
        """As `evaluate`, for u = -t·s."""
        raise NotImplementedError


class OvaLogistic(OneVsAll, SmoothLoss):
    def of_deficit(self, U: Array, targets: Targets) -> Array:
        terms = np.log1p(np.exp(-np.abs(U)))
        values = terms.sum(axis=1) + np.maximum(U, 0).sum(axis=1)
        np.minimum(U, 0, out=U)
        U -= terms
        np.exp(U, out=U)
        return values

    def curvature(self, slopes: Array, targets: Targets) -> Array:
        size = np.abs(slopes)
        return size * (1 - size)


class OvaSquaredHinge(OneVsAll, SmoothLoss):
    curvature_jumps = True

    def of_deficit(self, U: Array, targets: Targets) -> Array:
        U += 1
        np.maximum(U, 0, out=U)
        values = np.einsum("ik,ik->i", U, U)
        U *= 2
        return values

    def curvature(self, slopes: Array, targets: Targets) -> Array:
        return (slopes != 0) * slopes.dtype.type(2)


class ProximalOvaHinge(OneVsAll, ProximalLoss):
    """Σ max over a in [0, 1] of a(1 + u) - (a - a₀)²/(2σ), where a₀ = |table|."""

    def of_deficit(self, U: Array, targets: Targets) -> Array:
        centre = np.abs(targets.table)
        violation = U + 1
        np.multiply(violation, self.parameter, out=U)
        U += centre
        np.clip(U, 0, 1, out=U)
        centre -= U
        distance = np.einsum("ik,ik->i", centre, centre)
        return np.einsum("ik,ik->i", U, violation) - distance / (2 * self.parameter)

    def curvature(self, slopes: Array, targets: Targets) -> Array:
        size = np.abs(slopes)
        return ((size > 0) & (size < 1)) * slopes.dtype.type(self.parameter)


class OvaHinge(OneVsAll, KinkedLoss):
    proximal = ProximalOvaHinge

    def of_deficit(self, U: Array, targets: Targets) -> Array:
        U += 1
        values = np.maximum(U, 0).sum(axis=1)
        U[...] = U > 0
        return values

    def dual_values(self, slopes: Array, targets: Targets) -> Array:
        return sums_along(np.abs(slopes), 1)

    def balancing_slopes(self, excess: Array, label_weights: Array) -> Array:
        positives, negatives = -np.maximum(excess, 0), np.maximum(-excess, 0)
        if len(excess) == 1:
            return np.stack([negatives, positives])
        each = negatives / (label_weights.sum() - label_weights)
        return np.outer(label_weights, each) + np.diag(positives - label_weights * each)


class OvaPerceptron(OneVsAll):
    def of_deficit(self, U: Array, targets: Targets) -> Array:
        values = np.maximum(U, 0).sum(axis=1)
        U[...] = U >= 0
        return values
