"""The dual of a hinge objective, whose variables β are the slopes in each shard's table.

For any feasible β, F* ≥ C Σ wᵢ·dual_value(βᵢ) - ‖C Σ wᵢ βᵢxᵢᵀ‖²/(2·l2). With a free intercept,
feasible includes Σ wᵢβᵢ = 0.
"""

from dataclasses import replace

import numpy as np

from gpulin.losses import Array, KinkedLoss, Loss
from gpulin.losses.base import sums_along
from gpulin.objective.hessian import PIECE_SCORES, slope_table
from gpulin.objective.objective import Objective
from gpulin.objective.values import weighted_sum
from gpulin.shards import Revision, Shard, add_up


def with_zero_duals(objective: Objective) -> Objective:
    shards = objective.shards.map(_zero_table, objective.layout.outputs, objective.dtype)
    return replace(objective, shards=shards)


def with_scaled_duals(objective: Objective, scale: float) -> Objective:
    if scale == 1:
        return objective
    return replace(objective, shards=objective.shards.map(_scaled_table, scale))


def with_duals_at(proximal: Objective, theta: Array) -> Objective:
    """Take the proximal loss's slopes at θ as its new centre."""
    proximal.charge(0.5)
    shards = proximal.shards.map(_slopes_as_table, proximal.loss, *proximal.model(theta))
    return replace(proximal, shards=shards)


class DualBound:
    """Lower bounds on F*, from duals that need not balance exactly."""

    def __init__(self, objective: Objective, loss: KinkedLoss) -> None:
        self.loss, layout = loss, objective.layout
        if layout.intercept:
            objective.charge(0.5)
            weights, sums = objective.shards.sum(
                _label_sums, max(layout.outputs, 2), objective.dtype
            )
            self.label_weights = objective.C * weights.astype(np.float64)
            self.label_means = sums / np.maximum(weights, 1e-30)[:, None]
            if layout.centre is not None:
                self.label_means = self.label_means - layout.centre

    def __call__(self, objective: Objective, theta: Array, gradient: Array) -> tuple[float, float]:
        """The bound, and the duals' linear minorant of the losses at θ.

        `gradient` is F's at θ, with the duals as its slopes.
        """
        layout = objective.layout
        linear = objective.C * objective.shards.sum(_dual_sum, self.loss)[0]
        pull, excess = layout.split(gradient)
        pull = pull - objective.l2 * layout.split(theta)[0]
        feasible, minorant = linear, linear + gradient @ theta - 2 * objective.penalty(theta)
        if excess is not None:
            # Shrink every dual by ε, and spread slopes that cancel the excess over each label's
            # rows. The shrinking has made just enough room for them.
            extra = self.loss.balancing_slopes(excess, self.label_weights)
            share = (np.abs(extra).max(axis=1) / (self.label_weights + 1e-250)).max()
            # Costs are not negative, so leaving out what `extra` earns keeps the bound valid.
            feasible, pull = linear / (1 + share), (pull + extra.T @ self.label_means) / (1 + share)
        quadratic = (pull * pull).sum() / objective.l2
        minorant, feasible, quadratic = objective.read(minorant, feasible, quadratic)
        shrink = min(feasible / quadratic, 1) if quadratic > 0 else 1
        return shrink * feasible - shrink**2 * quadratic / 2, minorant


def _zero_table(shard: Shard, outputs: int, dtype: np.dtype) -> Revision:
    table = shard.backend.table(len(shard), shard.head.classes(outputs), dtype)
    return Revision(replace(shard.targets, table=table))


def _scaled_table(shard: Shard, scale: float) -> Revision:
    return Revision(replace(shard.targets, table=shard.targets.table * scale))


def _slopes_as_table(shard: Shard, loss: Loss, W: Array, b: Array | None) -> Revision:
    return Revision(replace(shard.targets, table=slope_table(shard, loss, W, b)))


def _dual_sum(shard: Shard, loss: KinkedLoss) -> tuple[Array]:
    most = max(PIECE_SCORES[shard.backend.name] // shard.targets.table.shape[1], 1)
    parts = (shard.targets[start : start + most] for start in range(0, len(shard), most))
    return (sum(weighted_sum(loss.dual_values(part.table, part), part) for part in parts),)


def _label_sums(shard: Shard, labels: int, dtype: np.dtype) -> tuple[Array, ...]:
    def sums(piece: Shard) -> tuple[Array, Array]:
        weights, members = piece.targets.weights, piece.backend.table(len(piece), labels, dtype)
        members[piece.backend.xp.arange(len(piece)), piece.targets.y] = (
            1 if weights is None else weights
        )
        return sums_along(members.astype(np.float64), 0), piece.matrix.adjoint(members)

    return add_up(map(sums, shard.pieces(PIECE_SCORES[shard.backend.name] // labels)))
