"""A model beside duals for it, and how far apart the two are."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpulin.losses import Array
from gpulin.losses.quadratic import quadratic_like
from gpulin.objective.certificate import lower_bound
from gpulin.objective.hessian import intercept_block, solve_blocks
from gpulin.objective.objective import TINY, Objective
from gpulin.objective.values import weighted_sum
from gpulin.shards import Shard

SETTLED = 1e-6
"""From its slopes, within which the duals of a row with a margin are taken to stay put."""

SHIFT_RIDGE = 1e-3  # of the largest class's room: a class with less is left out of balance


class Pair(NamedTuple):
    theta: Array
    duals: Array  # (n, K), float32, row by row in memory
    pull: Array  # of the duals, laid out as θ is


class Gap(NamedTuple):
    """F, and the duality gap's parts if the duals sum to zero."""

    value: float
    offset: float  # of the losses' minorant
    slack: float  # by which the duals are not the losses' slopes
    residual: float  # by which the weights are not those of the duals
    unsettled: Array  # the examples whose duals would still move

    @property
    def total(self) -> float:
        return self.slack + self.residual


def pull_of(objective: Objective, shard: Shard, duals: Array) -> Array:
    objective.charge(0.5)
    slopes = duals * (objective.C * shard.score_weights(objective.dtype, duals.shape[1]))
    excess = np.einsum("ik->k", slopes, dtype=np.float64) if objective.layout.intercept else None
    return objective.layout.gradient(shard.matrix.adjoint(slopes), excess)


def gap_of(objective: Objective, shard: Shard, pair: Pair) -> Gap:
    loss, unsettled = objective.loss, np.ones(len(shard), bool)

    def sums(examples: slice, S: Array) -> list[Array]:
        targets, duals = shard.targets[examples], np.empty_like(S)
        duals[...] = pair.duals[examples]
        values = loss.evaluate(S, targets)
        if loss.reaches_zero:
            S -= duals
            unsettled[examples] = np.einsum("ik,ik->i", S, S) > SETTLED**2
        return [weighted_sum(each, targets) for each in (values, loss.dual_values(duals, targets))]

    objective.charge(0.5)
    parts = shard.matrix.map_scores(sums, *objective.model(pair.theta))
    losses, offset = (objective.C * np.sum(parts, axis=0)).tolist()
    w, v = pair.theta[: objective.layout.weights], pair.pull[: objective.layout.weights]
    penalty = float(objective.penalty(pair.theta))
    slack = losses - offset - float(pair.pull @ pair.theta)
    residual = float(v @ v / (2 * objective.l2) + v @ w) + penalty
    return Gap(losses + penalty, offset, slack, residual, np.flatnonzero(unsettled))


def proved_bound(
    objective: Objective, shard: Shard, pair: Pair, offset: float, goal: float
) -> tuple[float, Array]:
    """A lower bound on F, and its duals: brought into balance, if it is else under the goal."""
    bound = lower_bound(objective, pair.theta, pair.pull, offset)
    if bound >= goal or not objective.layout.intercept:
        return bound, pair.duals
    duals = _balanced(objective, shard, pair)
    offset = weighted_sum(objective.loss.dual_values(duals, shard.targets), shard.targets)
    pull = pull_of(objective, shard, duals)
    better = lower_bound(objective, pair.theta, pull, objective.C * offset)
    return (better, duals) if better > bound else (bound, pair.duals)


def _balanced(objective: Objective, shard: Shard, pair: Pair) -> Array:
    """The duals, each moved by a share of its room so that those of every class sum to zero."""
    loss, duals = objective.loss, pair.duals.astype(objective.dtype, order="F")
    room = replace(shard.targets, curvature=loss.room(duals.copy(order="F"), shard.targets))
    (block,) = intercept_block(replace(shard, targets=room), loss.coupled)
    excess = pair.pull[objective.layout.weights :] / objective.C
    ridge = np.full(len(excess), SHIFT_RIDGE * float(block.max()) + TINY)
    shift = -solve_blocks(block, ridge, excess)
    moves = np.empty_like(duals)
    moves[...] = shift / max(2 * np.abs(shift).max(), 1)  # so that no move outruns its room
    quadratic_like(loss).evaluate(moves, room)
    return np.add(duals, moves, out=duals)
