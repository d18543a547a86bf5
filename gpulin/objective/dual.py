"""The duals of the proximal-point method: a slope for each example and class, in the shards."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from gpulin.losses import Array, Loss
from gpulin.objective.hessian import PIECE_SCORES, slope_table
from gpulin.objective.objective import Objective
from gpulin.objective.values import weighted_sum
from gpulin.shards import Revision, Shard

AnyObjective = TypeVar("AnyObjective", bound=Objective)


def with_zero_duals(objective: Objective) -> Objective:
    shards = objective.shards.map(_zero_table, objective.layout.outputs, objective.dtype)
    return replace(objective, shards=shards)


def with_scaled_duals(objective: Objective, scale: float) -> Objective:
    if scale == 1:
        return objective
    return replace(objective, shards=objective.shards.map(_scaled_table, scale))


def with_duals_at(proximal: AnyObjective, theta: Array) -> AnyObjective:
    """Take the proximal loss's slopes at θ as its new centre."""
    proximal.charge(0.5)
    shards = proximal.shards.map(_slopes_as_table, proximal.loss, *proximal.model(theta))
    return replace(proximal, shards=shards)


def dual_sum(objective: Objective, loss: Loss) -> Array:
    """C Σ w·(the value at zero scores of each row's linear minorant)."""
    return objective.C * objective.shards.sum(_dual_sum, loss)[0]


def _zero_table(shard: Shard, outputs: int, dtype: np.dtype) -> Revision:
    table = shard.backend.table(len(shard), shard.head.classes(outputs), dtype)
    return Revision(replace(shard.targets, duals=table))


def _scaled_table(shard: Shard, scale: float) -> Revision:
    return Revision(replace(shard.targets, duals=shard.targets.duals * scale))


def _slopes_as_table(shard: Shard, loss: Loss, W: Array, b: Array | None) -> Revision:
    return Revision(replace(shard.targets, duals=slope_table(shard, loss, W, b)))


def _dual_sum(shard: Shard, loss: Loss) -> tuple[Array]:
    most = max(PIECE_SCORES[shard.backend.name] // shard.targets.duals.shape[1], 1)
    parts = (shard.targets[start : start + most] for start in range(0, len(shard), most))
    return (sum(weighted_sum(loss.dual_values(part.duals, part), part) for part in parts),)
