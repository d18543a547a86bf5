"""Sums over the examples that need scores but no gradient, at half the cost of a pass."""

import numpy as np

from gpulin.losses import Array, Loss, Targets
from gpulin.objective.objective import Objective
from gpulin.shards import Shard


def loss_alone(objective: Objective, loss: Loss, theta: Array) -> Array:
    """C Σ w·loss."""
    objective.charge(0.5)
    return objective.C * objective.shards.sum(_total, loss, *objective.model(theta), False)[0]


def mistakes(objective: Objective, theta: Array) -> float:
    """The weight of the examples whose loss has any slope."""
    objective.charge(0.5)
    return float(objective.shards.sum(_total, objective.loss, *objective.model(theta), True)[0])


def weighted_sum(values: Array, targets: Targets) -> Array:
    return (values if targets.weights is None else values * targets.weights).sum(dtype=np.float64)


def _total(shard: Shard, loss: Loss, W: Array, b: Array | None, count: bool) -> tuple[Array]:
    def total(examples: slice, S: Array) -> Array:
        targets = shard.targets[examples]
        values = shard.backend.row_loss(loss, S, targets, S)
        return weighted_sum((S != 0).any(axis=1) if count else values, targets)

    return (sum(shard.matrix.map_scores(total, W, b, shard.head)),)
