"""Runs methods one after another, and alone decides when to stop and when to turn to float64."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gpulin.losses import Array
from gpulin.objective.certificate import loss_if_rounded, score_error
from gpulin.objective.objective import Objective
from gpulin.solvers.choice import Stage
from gpulin.solvers.iterate import Iterate, Stop

KINK_SHARE = 0.25
"""Of `tol`, what rounding may add to the losses of rows that lie on a hinge's kink."""


def minimise(
    stages: Sequence[Stage], start: Iterate, tol: float, most_steps: int
) -> Iterator[Iterate]:
    """Every iterate. The last, and only that, has its `stop` set."""
    latest, remaining = start, list(stages)
    while remaining:
        last_step = int(min(latest.steps + remaining[0].steps, most_steps))
        for latest in remaining[0].method(replace(latest, stop=None), tol, last_step):  # noqa: B020
            closed = tol > 0 and latest.gap <= tol * latest.value
            if stop := latest.stop or _reason(latest, closed, tol, most_steps):
                yield replace(latest, stop=stop)
                return
            yield latest
            if closed or latest.steps >= last_step:
                break
        stuck = latest.steps < last_step and remaining[0].widens
        if stuck and latest.objective.dtype != np.float64:
            latest = replace(latest, objective=latest.objective.widened(), value=np.inf, gap=np.inf)
        else:
            del remaining[0]
    yield replace(latest, stop=Stop.PRECISION)


def _reason(iterate: Iterate, closed: bool, tol: float, most_steps: int) -> Stop | None:
    objective = iterate.objective
    if closed and _rounding_is_slight(iterate, tol):
        return Stop.TOLERANCE if objective.l1 or objective.l2 else Stop.NEARBY_TOLERANCE
    return Stop.MAX_ITER if iterate.steps >= most_steps else None


def _rounding_is_slight(iterate: Iterate, tol: float) -> bool:
    """A gap proves nothing if the scores behind it are not those of the model."""
    objective, theta = iterate.objective, iterate.theta
    if rounding_is_surely_slight(objective, theta, iterate.value, tol):
        return True
    if objective.dtype != np.float64 or score_error(objective, theta) > tol:
        return False
    rounded = float(objective.penalty(theta)) + loss_if_rounded(objective, theta)
    return rounded - iterate.value + iterate.gap <= tol * iterate.value


def rounding_is_surely_slight(objective: Objective, theta: Array, value: float, tol: float) -> bool:
    """As far as can be told without a pass."""
    profile, error = objective.profile, score_error(objective, theta)
    if error > tol or not objective.loss.reaches_zero:
        return error <= tol
    weight = profile.weight
    if objective.dtype != np.float64:  # only the rows on kinks, with random signs
        weight = profile.mean_weight * min(objective.layout.size, profile.scores) ** 0.5
    return objective.C * weight * error <= KINK_SHARE * tol * value
