"""The worst-violator hinge (Crammer and Singer), its proximal form, and the perceptron."""

import numpy as np

from gpulin.losses.base import Array, KinkedLoss, Loss, ProximalLoss, Targets, flat_positions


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
    rank = ~(top[:, None] > S) * np.arange(K, 0, -1, dtype=np.uint8, like=S)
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

    def evaluate(self, S: Array, targets: Targets) -> Array:
        flat, label = flat_positions(S, targets.y)
        S -= flat[label][:, None]
        S += target_margins(targets)
        flat[label] = 0
        Z = S.copy(order="K")
        S *= self.parameter
        S += targets.table
        _project(S, targets.y)
        move = S - targets.table
        distance = np.einsum("ik,ik->i", move, move)
        return np.einsum("ik,ik->i", S, Z) - distance / (2 * self.parameter)

    def curvature(self, S: Array, targets: Targets) -> Array:
        self.evaluate(S, targets)
        flat, label = flat_positions(S, targets.y)
        flat[label] += 1
        return (S > 0) * S.dtype.type(self.parameter)


def _project(V: Array, y: Array) -> None:
    """Replace each row v by max(v - τ, -e_y) summing to zero, by Michelot's iteration.

    τ starts at a lower bound and only rises, so a class that drops out never returns.
    """
    flat, label = flat_positions(V, y)
    own = flat[label]
    flat[label] = -np.inf
    tau = np.maximum(V.max(axis=1) - 1, own)
    count = None
    while True:
        active = tau[:, None] < V
        own_active = own - tau > -1
        previous, count = count, active.sum(axis=1) + own_active
        if previous is not None and (previous == count).all():
            break
        total = np.where(active, V, 0).sum(axis=1) + np.where(own_active, own, -1)
        tau = np.maximum(tau, total / np.maximum(count, 1).astype(V.dtype))
    V -= tau[:, None]
    np.maximum(V, 0, out=V)
    flat[label] = np.where(own_active, -V.sum(axis=1), -1)


class Hinge(KinkedLoss):
    proximal = ProximalHinge

    def evaluate(self, S: Array, targets: Targets) -> Array:
        return _worst_violation(S, targets.y, target_margins(targets), tie_counts=False)

    def dual_values(self, slopes: Array, targets: Targets) -> Array:
        return (np.maximum(slopes, 0) * target_margins(targets)).sum(axis=1)


class Perceptron(Loss):
    def evaluate(self, S: Array, targets: Targets) -> Array:
        return _worst_violation(S, targets.y, 0.0, tie_counts=True)
