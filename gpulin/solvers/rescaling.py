"""A certificate where rounding keeps the gradient from becoming small.

With a column of 1e18, a sentinel or a huge C, the last digit of a weight moves the gradient by more
than a proof allows. But a certificate's slopes need not be those of any model. Here each is changed
by a share of the room that it has, so that together they cancel the gradient: a linear system, like
Newton's with that room for curvature.
"""

from dataclasses import replace

import numpy as np

from gpulin.losses import Array, Loss
from gpulin.losses.base import count_of
from gpulin.objective.certificate import lower_bound
from gpulin.objective.hessian import Hessian
from gpulin.objective.objective import Objective
from gpulin.objective.tables import pieces, slope_table
from gpulin.objective.values import weighted_sum
from gpulin.preconditioners.ladder import Ladder
from gpulin.shards import Revision, Shard, add_up
from gpulin.solvers.line_search import Point
from gpulin.solvers.newton import conjugate_gradients

MOST_REFINEMENTS = 24
GIVE = 1e-6  # of l1: how far a multiplier moves with a step that changes a score by 1
IMPATIENCE = 100  # the system is as ill-conditioned as any that the fit has met


def rescaled_bound(
    smooth: Objective,
    loss: Loss,
    point: Point,
    pull: Array,
    goal: float,
    multipliers: Array | float = 0.0,
) -> float:
    """A lower bound on F with `loss`, from the slopes and the pull of `smooth` at a point.

    The pull is made to balance the gradient of the L2 penalty, and the L1 penalty's multipliers.
    """
    if smooth.dtype != np.float64:  # it has float64 to turn to
        return 0.0
    layout, count = smooth.layout, smooth.layout.weights
    best, total, balance = 0.0, np.zeros_like(pull), np.zeros_like(pull)
    hessian = Hessian(replace(smooth, l1=0.0), point.theta, balance, point.value, loss.room)
    if smooth.l1:
        hessian.weight_ridge += GIVE * smooth.l1 * layout.per_weight(smooth.profile.spread)
    ladder = Ladder()
    ladder.impatience = IMPATIENCE
    ladder.prepare_for_solve(hessian)
    balance[:count] = smooth.penalty_gradient(point.theta) + multipliers
    for _ in range(MOST_REFINEMENTS):
        residual = smooth.without_class_sum(pull + balance)
        step, _ = conjugate_gradients(hessian, ladder.apply, residual, np.inf, coarse=False)
        pull = smooth.without_class_sum(pull + hessian.of_loss(step, coarse=False))
        balance[:count] += hessian.weight_ridge * step[:count]
        total += step
        smooth.charge(1)
        slopes, change = (smooth.loss, *hessian.model), (hessian.loss, *smooth.model(total))
        offset, misfits = smooth.shards.sum(_dual_sum, loss, slopes, change)
        if misfits:
            break
        best = max(best, lower_bound(smooth, point.theta, pull, smooth.C * offset))
        if best >= goal:
            break
    return best


def _dual_sum(shard: Shard, loss: Loss, slopes: tuple, change: tuple) -> tuple[Array, ...]:
    """Of the changed slopes, and how many had no room. Both tuples are a loss, W and b."""

    def sums(piece: Shard) -> tuple[Array, Array]:
        table = slope_table(piece, *slopes)
        room = loss.room(table.copy(order="K"), piece.targets)
        moves = slope_table(
            piece.revised(Revision(replace(piece.targets, curvature=room))), *change
        )
        values = loss.dual_values(table + moves, piece.targets)
        # A coupled loss's moves sum to 0, so only those that fall can run out of room.
        fits = (-moves if loss.coupled else np.abs(moves)) <= room
        return weighted_sum(values, piece.targets), count_of(~fits)

    return add_up(map(sums, pieces(shard, len(slopes[1]))))
