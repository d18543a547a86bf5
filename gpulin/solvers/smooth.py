"""Descent on a smooth F, with the duality gap at each point's own slopes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Protocol

import numpy as np

from gpulin.losses import Array
from gpulin.objective.certificate import lower_bound
from gpulin.objective.objective import Objective
from gpulin.preconditioners.ladder import Ladder
from gpulin.solvers.intercept import balanced
from gpulin.solvers.iterate import Iterate, Stalls, Stop
from gpulin.solvers.line_search import Move, Point, first_point, point_at, refined
from gpulin.solvers.rescaling import rescaled_bound

SEPARATED = 1e-5
"""A loss this far below one example's weight leaves no example near a boundary."""

MOST_STALLS = {"float32": 4, "float64": 10}
"""A gradient does not fall at every step, but float32 has somewhere to turn."""

MOST_FAILURES = {"float32": 1, "float64": 3}  # stalls, where the line search found no lower point

NEARING = 10  # tols: once a step promises less, the next also aims for a small enough gradient
BALANCE = 0.7  # of tol: under this residual, the intercept's imbalance is worth a step of its own

DISTRUST, PATIENCE = 4, 60
"""After a stall, or so many steps, how much more an exact preconditioner is worth."""


class Stepper(Protocol):
    def step(self, objective: Objective, point: Point, *, gradient_goal: float) -> Move:
        """A gradient whose norm is under the goal would be small enough."""


def descend(
    new_stepper: Callable[[Objective, Ladder], Stepper], start: Iterate, tol: float, last_step: int
) -> Iterator[Iterate]:
    objective, ladder, steps = start.objective, Ladder(start.ladder), start.steps
    stepper = new_stepper(objective, ladder)
    point = first_point(objective, objective.first_guess(start.theta))
    stalls, move = Stalls(objective), Move(point, np.inf, 1.0)
    while True:
        allowed, gap = tol * point.value, duality_gap(objective, point, tol)
        imbalanced = residual(objective, point) < BALANCE * allowed < BALANCE * gap
        if point.coarse and (gap <= allowed or imbalanced or stalls.count or not move.length):
            point = refined(objective, point)
            gap = duality_gap(objective, point, tol)
        if gap > allowed and imbalanced:
            point = balanced(objective, point)
            gap = duality_gap(objective, point, tol)
        if gap > allowed and stalls.count:
            pull, goal = objective.pull(point.theta, point.gradient), point.value - allowed
            bound = rescaled_bound(objective, objective.loss, point, pull, goal)
            gap = min(gap, max(point.value - bound, 0))
        iterate = Iterate(objective, point.theta, point.value, gap, steps, ladder=ladder)
        yield _if_separated(iterate if point.coarse else replace(iterate, gradient=point.gradient))

        overdue = (steps - start.steps + 1) % PATIENCE == 0
        if stalls.after(point.value, gap, point.gradient_norm) or overdue:
            ladder.impatience *= DISTRUST
        if stalls.count >= (MOST_STALLS if move.length else MOST_FAILURES)[objective.dtype.name]:
            return
        # While F still falls, a small gradient would be wasted.
        goal = (objective.l2 * allowed) ** 0.5 if move.decrement < NEARING * allowed else np.inf
        move = stepper.step(objective, point, gradient_goal=goal)
        point, steps = move.point, steps + 1


def minorant(objective: Objective, point: Point) -> tuple[Array, Array]:
    """The pull and the offset of the losses' tangent at a point."""
    pull = objective.pull(point.theta, point.gradient)
    return pull, point.value - point.penalty - pull @ point.theta


def residual(objective: Objective, point: Point) -> float:
    """The part of an L2 penalty's gap that is due to the weights' gradient."""
    l2 = objective.l2 * (not objective.l1)
    return point.gradient_norm * point.gradient_norm / (2 * l2) if l2 else np.inf


def duality_gap(objective: Objective, point: Point, tol: float) -> float:
    """Of F at a point whose value and gradient leave out any L1 term but its penalty's.

    Where the gradient alone shows that the gap is over `tol`, that part of it is returned.
    """
    if tol * point.value < (gap := residual(objective, point)) < np.inf:
        return min(gap, point.value)
    return max(point.value - lower_bound(objective, point.theta, *minorant(objective, point)), 0)


def _if_separated(iterate: Iterate) -> Iterate:
    """Twice the weights take a squared hinge to exactly zero. A logistic loss never gets there."""
    objective = iterate.objective
    if objective.l2 or iterate.value > SEPARATED * objective.profile.mean_weight:
        return iterate
    doubled = 2 * iterate.theta
    if objective.loss.reaches_zero and not point_at(objective, doubled).value:
        return replace(iterate, theta=doubled, value=0.0, gap=0.0, stop=Stop.NO_MISTAKES)
    return replace(iterate, gap=np.inf, stop=Stop.SEPARABLE)
