"""Minimise a smooth F, and decide when it is within `tol`.

With a penalty l2, F - F* ≤ ‖gradient‖²/(2·l2). That bound is safe but can be a million times too
large on raw features, so the usual stop is the Newton decrement, times a margin for what the
curvature behind it cannot see. It must hold twice running, the second time on fresh curvature.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from gpulin.losses import Array, SmoothLoss
from gpulin.objective.objective import Objective
from gpulin.solvers.line_search import Move, Point, first_point, point_at, refined
from gpulin.solvers.progress import Progress, Stop

EXACT_MARGIN = 3
ROUGH_MARGIN = 15
"""With these, seeded problems with outliers, rare classes and clusters all ended within `tol`."""

SEPARATED = 1e-5
"""A loss this far below one example's weight leaves no example near a boundary."""


class Method(Protocol):
    @property
    def exact(self) -> bool:
        """Whether the last decrement came from the whole Hessian."""

    def step(self, objective: Objective, point: Point, *, thorough: bool = False) -> Move: ...


def minimise(
    objective: Objective,
    theta: Array,
    tol: float,
    progress: Progress,
    new_method: Callable[[Objective], Method],
) -> Stop:
    method, point = new_method(objective), first_point(objective, theta)
    values = [point.value]
    progress.record(objective, theta, point.value, np.inf)
    profile, thorough, stalls = objective.profile, False, 0
    while not progress.exhausted:
        move = method.step(objective, point, thorough=thorough)
        progress.iterations += 1
        values.append(value := move.point.value)
        lately = values[-1 - max(2, len(values) // 6) :][0] - value
        gap = gap_estimate(objective, point, move, method.exact, tol, lately)
        point = move.point
        bound = point.steepness / objective.l2 + 3 * point.imbalance if objective.l2 else np.inf
        gap = min(gap, bound)
        close = gap <= tol * value
        progress.record(objective, point.theta, value, gap, final=close)
        if point.coarse and (close or not move.length):
            point, thorough = refined(objective, point), close
            continue
        if (close and thorough) or bound <= tol * value:
            return Stop.TOLERANCE
        if not objective.l2 and value <= SEPARATED * profile.weight / profile.examples:
            return _separated(objective, point, progress)
        thorough = close
        noise = 4 * np.finfo(objective.dtype).eps * value
        stalls = stalls + (1 if move.length else 3) if value > values[-2] - noise else 0
        if stalls >= 3 and not close:
            if objective.dtype != np.float64:
                objective, stalls, progress.value = objective.widened(), 0, np.inf
            elif stalls >= 9:
                return Stop.PRECISION
            method, point = new_method(objective), point_at(objective, point.theta)
            values = [point.value]
    return Stop.MAX_ITER


def _separated(objective: Objective, point: Point, progress: Progress) -> Stop:
    """Twice the weights take a squared hinge to exactly zero. A logistic loss never gets there."""
    assert isinstance(objective.loss, SmoothLoss)
    if objective.loss.curvature_jumps and not point_at(objective, 2 * point.theta).value:
        progress.record(objective, 2 * point.theta, 0.0, 0.0, final=True)
        return Stop.NO_MISTAKES
    return Stop.SEPARABLE


def gap_estimate(
    objective: Objective, start: Point, move: Move, exact: bool, tol: float, lately: float = 0.0
) -> float:
    """An estimate, meant to err upwards, of F - F* where the move began.

    `lately` is the gain of the last few steps: with rough curvature, as much may still be to come.
    """
    decrement = max(move.decrement, start.value - move.point.value)
    outliers = objective.profile.outlier_ratio
    # A row r times further out than the rest has r² times their curvature, which it soon loses.
    # Until then it holds the decrement down, though never below about F·√tol/r.
    margin = EXACT_MARGIN * (1 + outliers * tol**0.5)
    if not exact:
        margin += ROUGH_MARGIN + min(outliers / 10, 1e3) ** 2
    assert isinstance(objective.loss, SmoothLoss)
    if objective.loss.curvature_jumps and start.penalty:
        # Rows that barely touch the margin pin W, and may all let go at the next step.
        margin *= 1 + (start.penalty / max(start.value - start.penalty, 1e-12 * start.value))
    estimate = max(margin * decrement, 0.0 if exact else lately)
    if objective.l2:
        return min(estimate, max(start.steepness / objective.l2, EXACT_MARGIN * decrement))
    return estimate
