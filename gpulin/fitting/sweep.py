"""A sweep over C in which each fit starts from the ones before."""

import math
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from gpulin.backends.base import Backend
from gpulin.backends.numpy import NUMPY
from gpulin.fitting.fit import Fit, require_two_classes, solve, warn_if_unconverged
from gpulin.fitting.formulation import Formulation
from gpulin.fitting.memory import budget_for, releasing_memory
from gpulin.fitting.options import Options, check_C
from gpulin.fitting.problem import Problem, opened
from gpulin.losses import Array, Loss, Targets
from gpulin.losses.base import float64_sum
from gpulin.objective.values import weighted_sum
from gpulin.prediction.model import Model
from gpulin.prediction.scoring import Scorer, best_class
from gpulin.shards import Shard
from gpulin.shards.budget import available, entry_bytes
from gpulin.shards.examples import LabelledRows, within_reach
from gpulin.shards.part import is_in_host_memory
from gpulin.solvers.iterate import Iterate, Stop
from gpulin.solvers.proximal_point import carried_over


@dataclass(frozen=True)
class Path:
    Cs: np.ndarray
    scores: np.ndarray
    """The accuracy at each C, averaged over the folds."""
    fold_scores: np.ndarray


@releasing_memory
def fit_path(
    options: Options, examples: LabelledRows, Cs: Any, validation: LabelledRows | None, cv: Any
) -> tuple[Fit, float, Path | None]:
    """The fit at the best C, that C, and the path; if interrupted, the fit then in hand."""
    started = time.perf_counter()
    grid = np.array([check_C(C, "each of Cs") for C in np.ravel(Cs).tolist()])
    if np.ndim(Cs) != 1 or not len(grid):
        raise ValueError("Cs must be a list of values of C, such as numpy.logspace(-2, 4, 20)")
    if not options.row_loss.penalised:
        raise ValueError(f"the loss {options.loss!r} has no penalty, so there is no C to choose")
    ascending, places = np.unique(grid, return_inverse=True)
    require_two_classes(examples.weighted(options.class_weight))
    with opened(options, examples) as (backend, examples):
        spent = 0
        if validation is None:
            examples, spent = _uploaded_if_small(options, examples, backend)
            y = examples.targets.y
            folds = check_cv(cv, y, classifier=True).split(np.empty((len(y), 0)), y)
            splits = ([examples.subset(np.asarray(rows)) for rows in fold] for fold in folds)
        else:
            splits = ([examples, within_reach(backend, other)] for other in [validation])

        def problem_of(training: LabelledRows) -> Problem:
            training = training.weighted(options.class_weight)
            require_two_classes(training)
            return Problem(options, training, backend, spent=spent)

        rows, passes = [], 0.0
        for training, held_out in splits:
            marks, work, C, leader = _scored_sweep(problem_of(training), held_out, ascending)
            if leader.stop is Stop.INTERRUPTED:
                return leader, C, None
            rows.append(marks)
            passes += work
        means = np.mean(rows, axis=0)
        best = _best(means.tolist())
        if validation is None:
            problem = problem_of(examples)
            start = Iterate(problem.objective(ascending[best]), problem.start(None))
            leader = solve(problem, start, started)[0]
            passes += leader.report.passes
            if leader.stop is not Stop.INTERRUPTED:
                warn_if_unconverged(options, leader, f" at C={ascending[best]:g}")
    _warn_at_edge(ascending, means[:, 0])
    report = replace(leader.report, passes=passes, seconds=time.perf_counter() - started)
    path = Path(grid, means[places, 0], np.array(rows)[:, places, 0])
    return replace(leader, report=report), float(ascending[best]), path


def _best(marks: list[list[float]]) -> int:
    """The most accurate. With a rare class every C may predict the same, and the loss decides."""
    return max(range(len(marks)), key=lambda place: (marks[place][0], -marks[place][1]))


def _uploaded_if_small(
    options: Options, examples: LabelledRows, backend: Backend
) -> tuple[LabelledRows, int]:
    """With X on the card, if there is room to cut each fold from it there; and its bytes."""
    if backend is NUMPY or not is_in_host_memory(X := examples.X):
        return examples, 0
    form = Formulation.of(options, examples)
    budget = budget_for(options, form, examples.extent, len(examples.classes))
    size = examples.extent.stored * entry_bytes(backend, X)
    room = available(backend, budget.limit) - sum(budget.state.values()) - budget.preconditioner
    return (examples, 0) if size > room // 4 else (examples.with_features(backend.matrix(X)), size)


def _scored_sweep(
    problem: Problem, held_out: LabelledRows, Cs: np.ndarray
) -> tuple[list[list[float]], float, float, Fit]:
    """The accuracy and the loss at each C; the passes; the best C and fit, or the interrupted."""
    placement = problem.placement.after(problem.placed.resident_bytes)
    placement = replace(placement, budget=replace(placement.budget, tables=0, most_copied=0))
    judged = held_out.place(problem.placed.shards.backend, replace(placement, cost=None)).shards
    marks: list[list[float]] = []
    passes = 0.0
    for C, outcome in _sweep(problem, Cs):
        if outcome.stop is Stop.INTERRUPTED:
            return marks, passes, C, outcome
        passes += outcome.report.passes
        right, losses, total = judged.sum(_marks, outcome.model, problem.options.row_loss)
        marks.append([float(right / total), float(losses / total)])
        if _best(marks) == len(marks) - 1:
            leader = C, outcome
    return marks, passes, *leader


def _marks(shard: Shard, model: Model, loss: Loss) -> tuple[Array, ...]:
    """The weights of the rows that are right, of their losses, and of all."""
    scorer, targets = Scorer(model, shard.backend, shard.matrix.dtype), shard.targets
    loss = (
        loss
        if len(model.classes) > 2 or model.label_features is not None
        else loss.for_two_classes() or loss
    )

    def merit_and_loss(scorer: Scorer, S: Array, rows: slice) -> Array:
        known = Targets(np.maximum(targets.y[rows], 0))  # -1 is a label that the fit never saw
        right = best_class(scorer, S.copy(order="K"), rows) == targets.y[rows]
        values = shard.backend.row_loss(loss, S, known, S) * (targets.y[rows] >= 0)
        return np.stack([right.astype(values.dtype), values], axis=1)

    right, values = scorer.answers(shard.matrix, merit_and_loss).T
    total = len(shard) if targets.weights is None else float64_sum(targets.weights)
    return weighted_sum(right, targets), weighted_sum(values, targets), total


def _sweep(problem: Problem, Cs: np.ndarray) -> Iterator[tuple[float, Fit]]:
    solved: list[tuple[float, Array]] = []
    last: Iterate | None = None
    for C in Cs.tolist():
        start = Iterate(problem.objective(C), problem.start(None))
        if last:
            start = carried_over(last, start.objective, _extrapolated(solved, C, problem.options))
        outcome, last = solve(problem, start, time.perf_counter())
        if outcome.stop is not Stop.INTERRUPTED:
            warn_if_unconverged(problem.options, outcome, f" at C={C:g}")
        solved = [*solved[-1:], (C, last.theta)]
        yield C, outcome


def _extrapolated(solved: list[tuple[float, Array]], C: float, options: Options) -> Array:
    """The solution is nearly straight in log C, unless an L1 penalty breaks it."""
    last_C, last = solved[-1]
    if len(solved) < 2 or math.isinf(C) or options.l1_ratio or options.method != "auto":
        return last
    first_C, first = solved[0]
    return last + (last - first) * min(math.log(C / last_C) / math.log(last_C / first_C), 1)


def _warn_at_edge(ascending: np.ndarray, scores: np.ndarray) -> None:
    best = int(np.argmax(scores))
    alone = np.count_nonzero(scores == scores[best]) == 1
    if len(scores) > 1 and alone and best in (0, len(scores) - 1) and ascending[best] < math.inf:
        side = "larger" if best else "smaller"
        message = f"the best C, {ascending[best]:g}, is at the edge of Cs; try {side} values"
        warnings.warn(message, stacklevel=5)
