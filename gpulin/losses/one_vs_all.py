"""K binary losses side by side, each a function of the margin m = t·s.

t is +1 for the true class and -1 for the rest. A single column is a binary problem, with t = +1
for label 1.
"""

import numpy as np

from gpulin.losses.base import (
    Array,
    Loss,
    ProximalLoss,
    Targets,
    entropies,
    entropies_of_rest,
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


def _room_below_one(slopes: Array) -> Array:
    size = np.abs(slopes)
    return size * (1 - size)


class OneVsAll(Loss):
    coupled = False

    def evaluate(self, S: Array, targets: Targets) -> Array:
        values = self.of_deficit(negate_true_class(S, targets.y), targets)
        negate_true_class(S, targets.y)
        return values

    def of_deficit(self, U: Array, targets: Targets) -> Array:
        """As `evaluate`, for u = -t·s."""
        raise NotImplementedError


class OvaLogistic(OneVsAll):
    smooth = probabilities = True
    reaches_zero = False

    def of_deficit(self, U: Array, targets: Targets) -> Array:
        small, rising = np.exp(-np.abs(U)), U > 0
        terms = np.log1p(small)
        terms += np.maximum(U, 0, out=U)
        values = terms.sum(axis=1)
        np.maximum(small, rising, out=U)
        small += 1
        U /= small
        return values

    def curvature(self, slopes: Array, targets: Targets) -> Array:
        return _room_below_one(slopes)

    def dual_values(self, slopes: Array, targets: Targets) -> Array:
        size = np.abs(slopes)
        return sums_along(entropies(size) + entropies_of_rest(size), 1)

    def of_labels_alone(self, weights: Array) -> Array:
        rest = weights.sum(axis=-1, keepdims=True) - weights
        return np.log(weights / np.maximum(rest, 1e-12 * weights))


class ProximalOvaSquaredHinge(OneVsAll, ProximalLoss):
    """Σ max over a ≥ 0 of a(1 + u) - a²/4 - (a - a₀)²/(2σ), where a₀ = |duals|."""

    def of_deficit(self, U: Array, targets: Targets) -> Array:
        sigma, centre, violation = self.parameter, np.abs(targets.duals), U + 1
        np.maximum((sigma * violation + centre) / (1 + sigma / 2), 0, out=U)
        centre -= U
        distance = np.einsum("ik,ik->i", centre, centre)
        return np.einsum("ik,ik->i", U, violation - U / 4) - distance / (2 * np.ravel(sigma))

    def curvature(self, slopes: Array, targets: Targets) -> Array:
        return (slopes != 0) * slopes.dtype.type(self.parameter / (1 + self.parameter / 2))


class OvaSquaredHinge(OneVsAll):
    smooth = True
    proximal = ProximalOvaSquaredHinge

    def of_deficit(self, U: Array, targets: Targets) -> Array:
        U += 1
        np.maximum(U, 0, out=U)
        values = np.einsum("ik,ik->i", U, U)
        U *= 2
        return values

    def curvature(self, slopes: Array, targets: Targets) -> Array:
        return (slopes != 0) * slopes.dtype.type(2)

    def dual_values(self, slopes: Array, targets: Targets) -> Array:
        return sums_along(np.abs(slopes) - slopes**2 / 4, 1)

    def room(self, slopes: Array, targets: Targets) -> Array:
        return np.abs(slopes)


class ProximalOvaHinge(OneVsAll, ProximalLoss):
    """Σ max over a in [0, 1] of a(1 + u) - (a - a₀)²/(2σ), where a₀ = |duals|."""

    def of_deficit(self, U: Array, targets: Targets) -> Array:
        centre = np.abs(targets.duals)
        violation = U + 1
        np.multiply(violation, self.parameter, out=U)
        U += centre
        np.clip(U, 0, 1, out=U)
        centre -= U
        distance = np.einsum("ik,ik->i", centre, centre)
        return np.einsum("ik,ik->i", U, violation) - distance / (2 * np.ravel(self.parameter))

    def curvature(self, slopes: Array, targets: Targets) -> Array:
        size = np.abs(slopes)
        return ((size > 0) & (size < 1)) * slopes.dtype.type(self.parameter)


class OvaHinge(OneVsAll):
    proximal = ProximalOvaHinge

    def of_deficit(self, U: Array, targets: Targets) -> Array:
        U += 1
        values = np.maximum(U, 0).sum(axis=1)
        U[...] = U > 0
        return values

    def dual_values(self, slopes: Array, targets: Targets) -> Array:
        return sums_along(np.abs(slopes), 1)

    def room(self, slopes: Array, targets: Targets) -> Array:
        return _room_below_one(slopes)


class OvaPerceptron(OneVsAll):
    penalised = False

    def of_deficit(self, U: Array, targets: Targets) -> Array:
        values = np.maximum(U, 0).sum(axis=1)
        U[...] = U >= 0
        return values
