"""The worst-violator hinge (Crammer and Singer), its proximal form, and the perceptron."""

import numpy as np

from gpulin.losses.base import (
    Array,
    Loss,
    ProximalLoss,
    Targets,
    flat_positions,
    probabilities_of,
    sums_along,
)
from gpulin.losses.one_vs_all import OvaHinge, OvaPerceptron


def target_margins(targets: Targets) -> Array | float:
    """Δ[y, k] for every row; the entry of the true class is not to be used."""
    if targets.cost is None:
        return 1.0
    return targets.cost if targets.cost_by_row else targets.cost[targets.y]


def first_maximum(S: Array) -> tuple[Array, Array]:
    """Each row's largest entry and the first column that holds it."""
    K = S.shape[1]
    if S.flags.c_contiguous or K > 255:
        flat, at = flat_positions(S, columns := S.argmax(axis=1))
        return flat[at], columns
    # Across short class-major rows, whole-array comparisons beat argmax several times over.
    top = S.max(axis=1)
    rank = ~(top[:, None] > S) * np.arange(K, 0, -1, like=S).astype(np.uint8)
    return top, K - rank.max(axis=1).astype(np.intp)


def _worst_violation(S: Array, y: Array, margins: Array | float, *, tie_counts: bool) -> Array:
    flat, label = flat_positions(S, y)
    S -= flat[label][:, None]
    S += margins
    flat[label] = -np.inf
    worst, rival = first_maximum(S)
    violated = (worst >= 0 if tie_counts else worst > 0).astype(S.dtype)
    S[...] = 0
    flat[flat_positions(S, rival)[1]] = violated
    flat[label] = -violated
    return np.maximum(worst, 0)


class ProximalHinge(ProximalLoss):
    """max over β of β·z - ‖β - β₀‖²/(2σ), where z = s - s[y] + Δ[y] and β + e_y is in the simplex.

    The maximiser is the slope: β = max(β₀ + σz - τ, -e_y), with τ set so that Σβ = 0. Keeping β
    and not β + e_y leaves full precision to the tiny duals of well-separated data.
    """

    cost_sets = "margins"

    def evaluate(self, S: Array, targets: Targets) -> Array:
        n, sigma = len(S), self.parameter
        flat, label = flat_positions(S, targets.y)
        previous = np.asarray(targets.duals, order="C" if S.flags.c_contiguous else "F")
        flat_previous = previous.ravel(order="K")
        S -= flat[label][:, None]
        S += target_margins(targets)
        S *= sigma
        S += previous
        own = flat_previous[label]
        flat[label] = -np.inf
        at, row, tau = _threshold(S, own)

        offered = flat[at]
        slopes = offered - tau[row]
        pushed = np.bincount(row, slopes, n)
        own_slope = np.where(own - tau > -1, -pushed, -1)
        S[...] = 0
        flat[at] = slopes
        flat[label] = own_slope
        # β·z - ‖β - β₀‖²/(2σ) = (β·(2v - β) - ‖β₀‖²)/(2σ), where v = β₀ + σz.
        gain = np.bincount(row, slopes * (2 * offered - slopes), n)
        gain = gain + own_slope * (2 * own - own_slope) - np.einsum("ik,ik->i", previous, previous)
        return (gain / (2 * np.ravel(sigma))).astype(S.dtype)

    def curvature(self, slopes: Array, targets: Targets) -> Array:
        return (probabilities_of(slopes, targets.y) > 0) * slopes.dtype.type(self.parameter)


def _threshold(V: Array, own: Array) -> tuple[Array, Array, Array]:
    """Solve Σ max(v - τ, 0) + max(own - τ, -1) = 0 in each row, by Michelot's iteration.

    τ starts at a lower bound and only rises, so the work is on a short and shrinking list of the
    entries above it. Returns their flat positions, their rows, and τ.
    """
    n, K = V.shape
    top = V.max(axis=1)
    tau = np.maximum(np.maximum(top - 1, own), (top + own) / 2)
    at = np.flatnonzero((tau[:, None] < V).ravel(order="K"))
    row = at // K if V.flags.c_contiguous else at - at // n * n
    offered = V.ravel(order="K")[at]
    while True:
        total, count = np.bincount(row, offered, n), np.bincount(row, minlength=n)
        with_own, without_own = (total + own) / (count + 1), (total - 1) / np.maximum(count, 1)
        tau = np.maximum(with_own, without_own)
        kept = np.flatnonzero(offered > tau[row])
        if len(kept) == len(at):
            return at, row, tau
        at, row, offered = at[kept], row[kept], offered[kept]


class Hinge(Loss):
    proximal = ProximalHinge
    cost_sets = "margins"
    one_rival = True

    def evaluate(self, S: Array, targets: Targets) -> Array:
        return _worst_violation(S, targets.y, target_margins(targets), tie_counts=False)

    def dual_values(self, slopes: Array, targets: Targets) -> Array:
        return sums_along(np.maximum(slopes, 0) * target_margins(targets), 1)

    def room(self, slopes: Array, targets: Targets) -> Array:
        return probabilities_of(slopes, targets.y)

    def for_two_classes(self) -> Loss:
        return OvaHinge()


class Perceptron(Loss):
    penalised = False
    one_rival = True

    def evaluate(self, S: Array, targets: Targets) -> Array:
        return _worst_violation(S, targets.y, 0.0, tie_counts=True)

    def for_two_classes(self) -> Loss:
        return OvaPerceptron()
