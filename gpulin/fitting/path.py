"""A sweep over C in which each fit starts from the ones before."""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from gpulin.data.examples import LabelledRows, placed_targets
from gpulin.fitting.fit import Fit, require_two_classes, solve, warn_if_unconverged
from gpulin.fitting.options import Options, check_C
from gpulin.fitting.problem import Problem, opened
from gpulin.losses import Array
from gpulin.model import Model
from gpulin.prediction import Scorer
from gpulin.shards import LocalShards, Shard
from gpulin.solvers.auto import AutoSolver
from gpulin.solvers.progress import Stop


@dataclass(frozen=True)
class Path:
    Cs: np.ndarray
    scores: np.ndarray
    """The accuracy at each C, averaged over the folds."""
    fold_scores: np.ndarray


def fit_path(
    options: Options, examples: LabelledRows, Cs: Any, validation: LabelledRows | None, cv: Any
) -> tuple[Fit, float, Path | None]:
    """The fit at the best C, that C, and the path; if interrupted, the fit then in hand."""
    started = time.perf_counter()
    grid = np.array([check_C(C, "each of Cs") for C in np.ravel(Cs).tolist()])
    if np.ndim(Cs) != 1 or not len(grid):
        raise ValueError("Cs must be a list of values of C, such as numpy.logspace(-2, 4, 20)")
    if options.is_perceptron:
        raise ValueError(f"the loss {options.loss!r} has no penalty, so there is no C to choose")
    ascending, places = np.unique(grid, return_inverse=True)
    weighted = examples.weighted(options.class_weight)
    require_two_classes(weighted)
    with opened(options, weighted, centred=options.method == "auto") as problem:
        if validation is None:
            splits = _folds(problem, examples, cv)
        else:
            held_out = validation.place(problem.backend, None, None).shards
            splits = iter([(problem, _accuracy_on(*held_out.in_turn()))])
        rows, passes, leader = [], 0.0, None
        for training, accuracy in splits:
            scores: list[float] = []
            for C, outcome in _sweep(training, ascending):
                if outcome.stop is Stop.INTERRUPTED:
                    return outcome, C, None
                passes += outcome.report.passes
                scores.append(accuracy(outcome.model))
                if scores[-1] > max(scores[:-1], default=-1):
                    leader = outcome
            rows.append(scores)
        means = np.mean(rows, axis=0)
        best = int(np.argmax(means))
        assert leader is not None
        if validation is None:
            leader = solve(problem, ascending[best], problem.start(None), AutoSolver(), started)[0]
            passes += leader.report.passes
    _warn_at_edge(ascending, means)
    report = replace(leader.report, passes=passes, seconds=time.perf_counter() - started)
    path = Path(grid, means[places], np.array(rows)[:, places])
    return replace(leader, report=report), float(ascending[best]), path


def _sweep(problem: Problem, Cs: np.ndarray) -> Iterator[tuple[float, Fit]]:
    auto = AutoSolver()
    solved: list[tuple[float, Array]] = []
    for C in Cs.tolist():
        theta = _extrapolated(solved, C, problem.options) if solved else problem.start(None)
        outcome, theta = solve(problem, C, theta, auto, time.perf_counter())
        if outcome.stop is not Stop.INTERRUPTED:
            warn_if_unconverged(problem.options, outcome, f" at C={C:g}")
        solved = [*solved[-1:], (C, theta)]
        yield C, outcome


def _extrapolated(solved: list[tuple[float, Array]], C: float, options: Options) -> Array:
    """The solution is nearly straight in log C, unless an L1 penalty breaks it."""
    last_C, last = solved[-1]
    if len(solved) < 2 or math.isinf(C) or options.l1_ratio or options.method != "auto":
        return last
    first_C, first = solved[0]
    return last + (last - first) * min(math.log(C / last_C) / math.log(last_C / first_C), 1)


def _folds(
    problem: Problem, examples: LabelledRows, cv: Any
) -> Iterator[tuple[Problem, Callable[[Model], float]]]:
    """Each fold is cut from the rows that are on the backend already."""
    y, backend, options = examples.targets.y, problem.backend, problem.options
    (whole,) = problem.placed.shards.in_turn()

    def part(rows: np.ndarray, class_weight: Any) -> tuple[LabelledRows, Shard]:
        subset = replace(examples, targets=examples.targets[rows]).weighted(class_weight)
        targets = placed_targets(backend, subset.targets, problem.dtype)
        targets = replace(targets, cost=whole.targets.cost)
        return subset, Shard(backend, whole.rows(backend.put(rows)), targets, whole.head)

    for train, test in check_cv(cv, y, classifier=True).split(np.empty((len(y), 0)), y):
        subset, shard = part(np.asarray(train), options.class_weight)
        require_two_classes(subset)
        placed = replace(problem.placed, shards=LocalShards(backend, (shard,)))
        training = Problem(options, subset, problem.form, placed, options.method == "auto")
        yield training, _accuracy_on(part(np.asarray(test), None)[1])


def _accuracy_on(shard: Shard) -> Callable[[Model], float]:
    def accuracy(model: Model) -> float:
        scorer, weights = Scorer(model, shard.backend, shard.matrix.dtype), shard.targets.weights
        right = scorer.best_classes(shard.matrix) == shard.targets.y
        return float(right.mean() if weights is None else (right * weights).sum() / weights.sum())

    return accuracy


def _warn_at_edge(ascending: np.ndarray, scores: np.ndarray) -> None:
    best = int(np.argmax(scores))
    alone = np.count_nonzero(scores == scores[best]) == 1
    if len(scores) > 1 and alone and best in (0, len(scores) - 1) and ascending[best] < math.inf:
        side = "larger" if best else "smaller"
        message = f"the best C, {ascending[best]:g}, is at the edge of Cs; try {side} values"
        warnings.warn(message, stacklevel=4)
