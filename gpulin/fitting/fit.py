"""One fit: run the solver that the options name, and report what happened."""

import time
import warnings
from dataclasses import dataclass, replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpulin.fitting.checkpoint import Checkpoint, read_checkpoint
from gpulin.fitting.feedback import feedback
from gpulin.fitting.memory import releasing_memory
from gpulin.fitting.options import Options
from gpulin.fitting.problem import Problem, opened
from gpulin.fitting.report import Report
from gpulin.losses import Array
from gpulin.objective.objective import Objective
from gpulin.prediction.model import Model
from gpulin.shards.examples import Examples
from gpulin.solvers.audit import Audit
from gpulin.solvers.auto import AutoSolver
from gpulin.solvers.gradient_descent import gradient_descent
from gpulin.solvers.progress import Progress, Stop
from gpulin.solvers.stochastic import Position, StochasticSolver

FINEST_TOL = {True: 1e-10, False: 1e-15}
"""By whether X is float32 or narrower. Such data do not define F any more closely."""

TINY_WORK = 4000
"""Multiply-adds in a pass under which a default fit goes on to the last digits, being cheap."""

TINY_HINGE = 64
"""Rows. A hinge's last digits take a step for about every row near the margin."""


@dataclass(frozen=True)
class Fit:
    model: Model
    report: Report
    stop: Stop
    position: Position | None = None  # on the host; where a stochastic solver would go on from


@releasing_memory
def fit(options: Options, examples: Examples, earlier: Model | None) -> Fit:
    """An interrupted fit returns too, with `Stop.INTERRUPTED`, if it has any model to show."""
    started, path, checkpoint = time.perf_counter(), options.checkpoint, None
    require_two_classes(examples)
    found = None if path is None else read_checkpoint(path)
    with opened(options, examples) as (setting, examples):
        problem = Problem(setting, examples)
        theta = problem.start(earlier)
        if path is not None:
            checkpoint = Checkpoint(path, problem)
            theta = checkpoint.resume(found, theta, warm=earlier is not None)
        return solve(problem, options.C, theta, AutoSolver(), started, checkpoint)[0]


def solve(
    problem: Problem,
    C: float,
    theta: Array,
    auto: AutoSolver,
    started: float,
    checkpoint: Checkpoint | None = None,
) -> tuple[Fit, Array]:
    options, objective, position = problem.options, problem.objective(C), None
    if options.method == "sgd":
        position = checkpoint.position if checkpoint else None
        position = position or Position.at(objective, theta, options.seed())
    with feedback(options.verbose, options.tolerance) as watch:
        progress = Progress(options.iterations, watch, *filter(None, [checkpoint]))
        if checkpoint:
            progress.iterations, checkpoint.position = checkpoint.iterations, position
            auto.proximal_point.last = checkpoint.rounds.replayed(objective)
        try:
            if position:
                stop = _stochastic(options, objective, position).run(options.tolerance, progress)
            elif options.method == "gd":
                stop = gradient_descent(objective, theta, options.tolerance, progress, options.rate)
            else:
                stop = _solve_auto(problem, objective, theta, auto, progress)
        except KeyboardInterrupt:
            if progress.best is None:
                raise
            stop, position = Stop.INTERRUPTED, None
    # In the middle of a pass, SGD's position is not one to go on from.
    if checkpoint and (stop is not Stop.INTERRUPTED or options.method == "auto"):
        checkpoint.write(progress, None if stop is Stop.INTERRUPTED else stop)
    assert progress.best is not None
    return _outcome(problem, progress, stop, started, position), progress.best[1]


@releasing_memory
def fit_one_pass(
    options: Options, examples: Examples, earlier: Model | None, position: Position | None
) -> Fit:
    """One pass of SGD, from `position` if an earlier pass left one."""
    started = time.perf_counter()
    if not examples.class_totals.any():
        raise ValueError("sample_weight is zero for every row")
    options = replace(options, solver="sgd", tol=0)
    with opened(options, examples) as (setting, examples):
        problem = Problem(setting, examples)
        objective, theta = problem.objective(options.C), problem.start(earlier)
        if position is None:
            position = Position.at(objective, theta, options.seed())
        else:
            position = position.converted(lambda array: problem.backend.put(array.copy()))
        solver, progress = _stochastic(options, objective, position), Progress(1)
        solver.one_pass()
        progress.iterations = 1
        stop = Audit(0.0, options.rate).review(objective, solver.theta(), progress)
        return _outcome(problem, progress, stop or Stop.MAX_ITER, started, position)


def require_two_classes(examples: Examples) -> None:
    totals = examples.class_totals
    if not totals.any():
        raise ValueError("sample_weight, with any class_weight, is zero for every row")
    if np.count_nonzero(totals) < 2:
        label = examples.classes[totals > 0].tolist()[0]
        qualifier = " with any weight" if len(totals) > 1 else ""
        raise ValueError(f"y has only one class{qualifier}, {label!r}; at least two are needed")


def warn_if_unconverged(options: Options, outcome: Fit, where: str = "") -> None:
    fixed_count = options.tol == 0 and outcome.stop is Stop.MAX_ITER
    settled_perceptron = options.is_perceptron and outcome.stop is Stop.NO_PROGRESS
    if not (outcome.stop.converged or fixed_count or settled_perceptron):
        message = f"the fit{where} did not reach tol={options.tolerance:g} ({outcome.stop.value})"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)


def _stochastic(options: Options, objective: Objective, position: Position) -> StochasticSolver:
    return StochasticSolver(objective, position, options.rate, options.batch_size, options.average)


def _solve_auto(
    problem: Problem, objective: Objective, theta: Array, auto: AutoSolver, progress: Progress
) -> Stop:
    options, stored = problem.options, problem.placed.stored_dtype
    finest = FINEST_TOL[stored.kind in "fV" and stored.itemsize < 8]
    stop = auto.solve(objective, theta, max(options.tolerance, finest), progress)
    if stop is not Stop.TOLERANCE:
        return stop
    work = objective.profile.rows * objective.layout.weights
    assert progress.best is not None
    tiny = work <= TINY_WORK and (options.tolerance < 1e-3 or objective.profile.rows <= TINY_HINGE)
    if options.tol is None and tiny and objective.l2 and stored.itemsize == 8:
        progress.max_iter = min(progress.max_iter, progress.iterations + 15)
        auto.solve(objective, progress.best[1], 1e-14, progress)
    return Stop.PRECISION if options.tolerance < finest else stop


def _outcome(
    problem: Problem, progress: Progress, stop: Stop, started: float, position: Position | None
) -> Fit:
    assert progress.best is not None
    model, backend = problem.model(*progress.best), problem.backend
    passes = round(progress.best[0].meter.passes, 1)
    report = Report(
        problem.placed.backend_name,
        stop.converged,
        stop.value,
        progress.value,
        passes,
        time.perf_counter() - started,
        progress.iterations,
        progress.history,
    )
    return Fit(model, report, stop, position and position.converted(backend.get))
