"""Minimises a stack of models. Each leaves it once its own duality gap has closed."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from gpulin.objective.stack import Audit, audits, of_models
from gpulin.solvers.choice import choose, needs_float64
from gpulin.solvers.iterate import Iterate
from gpulin.solvers.minimise import minimise, rounding_is_surely_slight

TIGHTER = {True: 0.25, False: 0.5}
"""Of `tol`, for the sum of the gaps, by whether the loss is smooth. Most models are then done."""

FIRST_AUDIT = 16
"""Steps. At every doubling from there, the stack is cut down if half of its models are done."""

MOST_STEPS = 400
"""A model that needs more is better off with the preconditioners that it can have alone."""


def minimise_together(
    start: Iterate, tol: float, most_steps: int, spare_bytes: int, tick: Callable[[], None]
) -> Iterator[tuple[int, Audit, int, bool]]:
    """Each model's number, where it ended, its steps, and whether it is proved within `tol`."""
    if start.objective.dtype != np.float64 and needs_float64(start.objective, tol):
        start = replace(start, objective=start.objective.widened())
    numbers, most_steps = np.arange(start.objective.layout.models), min(most_steps, MOST_STEPS)
    while True:
        last, found, done = _until_some_are_done(start, tol, most_steps, spare_bytes, tick)
        stuck = last.steps >= most_steps or not done.any()
        for m in np.flatnonzero(done | stuck):
            yield int(numbers[m]), found[m], last.steps, bool(done[m])
        if stuck or done.all():
            return
        objective, theta = of_models(last.objective, last.theta, np.flatnonzero(~done))
        numbers = numbers[~done]
        start = Iterate(objective, theta, steps=last.steps, sigma=last.sigma)


def _until_some_are_done(
    start: Iterate, tol: float, most_steps: int, spare_bytes: int, tick: Callable[[], None]
) -> tuple[Iterate, list[Audit], np.ndarray]:
    due, aim = max(FIRST_AUDIT, 2 * start.steps), TIGHTER[start.objective.loss.smooth] * tol
    for last in minimise(choose(start.objective, spare_bytes), start, aim, most_steps):
        tick()
        if last.stop or last.steps >= due:
            found, due = _audited(last), 2 * last.steps
            done = np.array([_is_proved(audit, tol) for audit in found])
            if 2 * done.sum() >= len(done):
                break
    return last, found, done


def _audited(iterate: Iterate) -> list[Audit]:
    objective, gradient = iterate.objective, iterate.gradient
    if gradient is None and not iterate.has_duals:
        gradient = objective.evaluate(iterate.theta)[1]
    return list(audits(objective, iterate.theta, gradient))


def _is_proved(audit: Audit, tol: float) -> bool:
    closed = audit.gap <= tol * audit.value
    return closed and rounding_is_surely_slight(audit.objective, audit.theta, audit.value, tol)
