"""One fit: run the methods that the options name, and report what happened."""

import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpulin.arrays import arithmetic_dtype
from gpulin.fitting.checkpoint import Checkpoint, read_checkpoint
from gpulin.fitting.columns import runaway_columns, without_inert_columns
from gpulin.fitting.feedback import JobBar, feedback
from gpulin.fitting.memory import releasing_memory
from gpulin.fitting.options import Options
from gpulin.fitting.problem import Problem, opened
from gpulin.fitting.progress import Progress
from gpulin.fitting.report import Report
from gpulin.prediction.model import Model
from gpulin.shards.examples import Examples
from gpulin.solvers.choice import Stage, choose, needs_float64
from gpulin.solvers.gradient_descent import gradient_descent
from gpulin.solvers.iterate import Iterate, Stop
from gpulin.solvers.minimise import minimise
from gpulin.solvers.online.position import Position
from gpulin.solvers.online.stochastic import stochastic

FINEST_TOL = {True: 1e-10, False: 1e-15}
"""By whether X is float32 or narrower. Such data do not define F any more closely."""

TINY_WORK = 8000
"""Multiply-adds in a pass under which a default fit goes on to the last digits, being cheap."""

TINY_HINGE = 96
"""Rows. A hinge's last digits take a step for about every row near the margin."""

LAST_DIGITS, LAST_DIGITS_STEPS = 1e-14, 15


@dataclass(frozen=True)
class Fit:
    model: Model
    report: Report
    stop: Stop
    position: Position | None = None  # on the host; where a stochastic solver would go on from
    inert: str = ""  # the columns that have no effect
    runaway: str = ""  # and those whose weights have no finite optimum


@releasing_memory
def fit(options: Options, examples: Examples, earlier: Model | None) -> Fit:
    """An interrupted fit returns too, with `Stop.INTERRUPTED`, if it has any model to show."""
    started, path, checkpoint = time.perf_counter(), options.checkpoint, None
    require_two_classes(examples)
    found = None if path is None else read_checkpoint(path)
    with opened(options, examples) as (backend, examples):
        problem = Problem(options, examples, backend)
        start = Iterate(problem.objective(options.C), problem.start(earlier))
        if path is not None:
            checkpoint = Checkpoint(path, problem)
            start = checkpoint.resume(found, start, warm=earlier is not None)
        return solve(problem, start, started, checkpoint)[0]


@releasing_memory
def fit_one_pass(
    options: Options, examples: Examples, earlier: Model | None, position: Position | None
) -> Fit:
    """One pass of SGD, from `position` if an earlier pass left one."""
    started = time.perf_counter()
    if not examples.class_totals.any():
        raise ValueError("sample_weight is zero for every row")
    options = replace(options, solver="sgd", tol=0, max_iter=1, verbose=-1)
    with opened(options, examples) as (backend, examples):
        problem = Problem(options, examples, backend, all_columns=True)
        position = position and position.converted(problem.backend.put)
        start = Iterate(problem.objective(options.C), problem.start(earlier), position=position)
        return solve(problem, start, started)[0]


def solve(
    problem: Problem,
    start: Iterate,
    started: float,
    checkpoint: Checkpoint | None = None,
    bar: JobBar | None = None,
) -> tuple[Fit, Iterate]:
    """A job's `bar` takes the place of the fit's own."""
    options, inert, runaway = problem.options, np.zeros(0, int), np.zeros(0, int)
    by_default = options.method == "auto"
    if by_default and not (start.objective.l1 or start.objective.l2):
        objective, inert = without_inert_columns(start.objective, problem.placed.stored_dtype)
        start = replace(start, objective=objective)
    verbose = -1 if bar and not options.verbose else options.verbose
    with feedback(verbose, options.tolerance) as watch:
        watchers = filter(None, [watch, checkpoint, bar.tick if bar else None])
        progress = Progress(options.iterations, *watchers)
        try:
            for iterate in (_by_default if by_default else _by_gradients)(problem, start):
                progress.record(iterate)
            last = progress.latest
            nearby = by_default and last.stop is Stop.NEARBY_TOLERANCE
            if nearby and not last.objective.loss.reaches_zero:
                runaway, optimum = runaway_columns(last)
                if len(runaway):
                    last = replace(last, stop=Stop.NO_OPTIMUM)
                elif optimum:
                    last = replace(last, theta=optimum.theta, value=optimum.value)
        except KeyboardInterrupt:
            if not progress.history:
                raise
            last = replace(progress.latest, stop=Stop.INTERRUPTED)
    if checkpoint:
        checkpoint.write(last)
    names = (problem.names_of(columns) if len(columns) else "" for columns in (inert, runaway))
    return _outcome(problem, last, progress, started, *names), last


def _by_gradients(problem: Problem, start: Iterate) -> Iterator[Iterate]:
    options = problem.options
    method = partial(gradient_descent, options.rate)
    if options.method == "sgd":
        method = partial(stochastic, options.rate, options.batch_size, options.average)
        position = start.position or Position.at(start.objective, start.theta, options.seed())
        start = replace(start, position=position)
    return minimise([Stage(method)], start, options.tolerance, options.iterations)


def _by_default(problem: Problem, start: Iterate) -> Iterator[Iterate]:
    options, objective, stored = problem.options, start.objective, problem.placed.stored_dtype
    finest = FINEST_TOL[stored.kind in "fV" and stored.itemsize < 8]
    tol, count = max(options.tolerance, finest), objective.layout.weights
    if objective.dtype != np.float64 and needs_float64(objective, tol):
        objective = objective.widened()
    theta = np.concatenate(
        [objective.without_shift(start.theta.copy())[:count], start.theta[count:]]
    )
    start = replace(start, objective=objective, theta=theta)
    stages = choose(objective, problem.placed.spare_bytes)
    for last in minimise(stages, start, tol, options.iterations):
        met = last.stop in (Stop.TOLERANCE, Stop.NEARBY_TOLERANCE)
        yield replace(last, stop=Stop.PRECISION) if met and options.tolerance < finest else last

    rows = objective.profile.rows
    tiny = rows * count <= TINY_WORK and (objective.loss.smooth or rows <= TINY_HINGE)
    wide = arithmetic_dtype(stored) == np.float64
    if last.stop is Stop.TOLERANCE and options.tol is None and tiny and wide and objective.l2:
        for further in _last_digits(stages, last, options.iterations):
            yield replace(further, gap=min(further.gap, last.gap), stop=Stop.TOLERANCE)


def _last_digits(stages: list[Stage], latest: Iterate, most_steps: int) -> Iterator[Iterate]:
    """The least gap that F can show leaves half of W's digits open. One Newton step sets those."""
    stages = stages[-1:] if latest.sigma or not latest.objective.loss.reaches_zero else stages[:1]
    for tol, more in ((LAST_DIGITS, LAST_DIGITS_STEPS), (0.0, int(not latest.sigma))):
        if (steps := min(latest.steps + more, most_steps)) > latest.steps:
            iterates = minimise(stages, latest, tol, steps)
            for latest in iterates:
                yield latest


def require_two_classes(examples: Examples) -> None:
    totals = examples.class_totals
    if not totals.any():
        raise ValueError("sample_weight, with any class_weight, is zero for every row")
    if np.count_nonzero(totals) < 2:
        label = examples.classes[totals > 0].tolist()[0]
        qualifier = " with any weight" if len(totals) > 1 else ""
        raise ValueError(f"y has only one class{qualifier}, {label!r}; at least two are needed")


def warn_if_unconverged(options: Options, outcome: Fit, where: str = "") -> None:
    if outcome.inert:
        message = (
            f"with C=inf, {outcome.inert} can have no effect on the fit, being constant or a "
            "combination of other columns, and got weight 0"
        )
        warnings.warn(message, stacklevel=3)
    fixed_count = options.tol == 0 and outcome.stop is Stop.MAX_ITER
    settled_perceptron = not options.row_loss.penalised and outcome.stop is Stop.NO_PROGRESS
    if outcome.runaway:
        message = (
            f"with C=inf, the weights of {outcome.runaway} have no finite optimum, since they "
            "split off some rows perfectly. Their size depends on tol; a finite C would fix it"
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    elif not (outcome.stop.converged or fixed_count or settled_perceptron):
        message = f"the fit{where} did not reach tol={options.tolerance:g} ({outcome.stop.value})"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)


def _outcome(
    problem: Problem, last: Iterate, progress: Progress, started: float, inert: str, runaway: str
) -> Fit:
    model, stop = problem.model(last.objective, last.theta), last.stop
    assert stop is not None
    report = Report(
        problem.placed.backend_name,
        stop.converged,
        stop.value,
        last.value,
        round(last.objective.meter.passes, 1),
        time.perf_counter() - started,
        last.steps,
        progress.history,
    )
    position = last.position and last.position.converted(problem.backend.get)
    if position and not isinstance(problem.columns, slice):
        position = position.spread_over(problem.columns, problem.features)
    return Fit(model, report, stop, position, inert, runaway)
