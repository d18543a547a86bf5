"""Minimise a smooth F, with or without an L1 term, and decide when it is within `tol`.

With a penalty l2, F - F* ≤ ‖gradient‖²/(2·l2). That bound is safe but can be a million times too
large on raw features, so the usual stop is the Newton decrement, times a margin for what the
curvature behind it cannot see. It must hold twice running, the second time on fresh curvature.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from gpulin.losses import Array
from gpulin.objective.objective import Objective
from gpulin.solvers.line_search import Move, Point, point_at
from gpulin.solvers.progress import Progress, Stop

EXACT_MARGIN = 3
ROUGH_MARGIN = 15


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
    method, point = new_method(objective), point_at(objective, theta)
    values = [_total(objective, point)]
    progress.record(objective, theta, values[0], np.inf)
    thorough, stalls = False, 0
    while not progress.exhausted:
        move = method.step(objective, point, thorough=thorough)
        progress.iterations += 1
        values.append(value := _total(objective, move.point))
        gap = _gap(objective, point, move, values, method.exact, tol)
        close = gap <= tol * value
        point = move.point
        progress.record(objective, point.theta, value, gap, final=close)
        if close and thorough:
            return Stop.TOLERANCE
        if not (objective.l2 or objective.l1) and value <= 1e-7 * min(
            values[0], objective.profile.weight / objective.profile.examples * 1e3
        ):
            return Stop.SEPARABLE
        thorough = close
        noise = 4 * np.finfo(objective.dtype).eps * value
        stalls = stalls + (1 if move.length else 3) if value > values[-2] - noise else 0
        if stalls >= 3 and not close:
            if objective.dtype == np.float64 and stalls >= 9:
                return Stop.PRECISION
            if objective.dtype != np.float64:
                objective, stalls = objective.widened(), 0
                progress.value = np.inf
            method, point = new_method(objective), point_at(objective, point.theta)
    return Stop.MAX_ITER


def _total(objective: Objective, point: Point) -> float:
    if not objective.l1:
        return point.value
    (size,) = objective.read(np.abs(point.theta[: objective.layout.weights]).sum())
    return point.value + objective.l1 * size


def _gap(
    objective: Objective, start: Point, move: Move, values: list[float], exact: bool, tol: float
) -> float:
    """An estimate, meant to err upwards, of F - F* where the move began."""
    decrement = max(move.decrement, values[-2] - values[-1])
    outliers = objective.profile.outlier_ratio
    # A row r times further out than the rest has r² times their curvature, which it soon loses.
    # Until then it holds the decrement down, though never below about F·√tol/r.
    margin = EXACT_MARGIN + outliers * tol**0.5
    estimate = margin * decrement
    if not exact:
        lately = values[-1 - max(2, len(values) // T["w"]) :][0] - values[-1]
        estimate = max((margin + T["m"] + (outliers / 10) ** 2) * decrement, T["l"] * lately)
    if objective.l2:
        return min(estimate, max(start.steepness / objective.l2, EXACT_MARGIN * decrement))
    return estimate


T = dict(w=6, m=15, l=1)
