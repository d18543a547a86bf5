"""Sums over the examples that need scores but no gradient, at half the cost of a pass."""

from gpulin.losses import Array, Loss, Targets
from gpulin.losses.base import float64_sum
from gpulin.objective.objective import Objective
from gpulin.shards import Shard, add_up


def loss_alone(objective: Objective, loss: Loss, theta: Array) -> Array:
    """C Σ w·loss."""
    objective.charge(0.5)
    return objective.C * objective.shards.sum(loss_totals, loss, *objective.model(theta), False)[0]


def loss_and_mistakes(objective: Objective, theta: Array) -> list[float]:
    """C Σ w·loss, and the weight of the examples whose loss has any slope."""
    objective.charge(0.5)
    losses, wrong = objective.shards.sum(loss_totals, objective.loss, *objective.model(theta), True)
    return objective.read(objective.C * losses, wrong)


def weighted_sum(values: Array, targets: Targets) -> Array:
    return float64_sum(values if targets.weights is None else values * targets.weights)


def loss_totals(
    shard: Shard, loss: Loss, W: Array, b: Array | None, count: bool
) -> tuple[Array, ...]:
    def totals(examples: slice, S: Array) -> tuple[Array, ...]:
        targets = shard.targets[examples]
        losses = weighted_sum(shard.backend.row_loss(loss, S, targets, S), targets)
        return (losses, weighted_sum((S != 0).any(axis=1), targets)) if count else (losses,)

    return add_up(shard.matrix.map_scores(totals, W, b, shard.head))
