"""A sweep over C in which each fit starts from the ones before."""

import math
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from gpulin.backends.numpy import NUMPY
from gpulin.fitting.fit import Fit, require_two_classes, solve, warn_if_unconverged
from gpulin.fitting.memory import releasing_memory
from gpulin.fitting.options import Options, check_C
from gpulin.fitting.problem import Problem, Setting, opened
from gpulin.losses import Array
from gpulin.objective.values import weighted_sum
from gpulin.prediction.model import Model
from gpulin.prediction.scoring import Scorer
from gpulin.shards import Shard
from gpulin.shards.budget import available, entry_bytes
from gpulin.shards.examples import LabelledRows, within_reach
from gpulin.shards.part import is_in_host_memory
from gpulin.solvers.auto import AutoSolver
from gpulin.solvers.progress import Stop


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
    if options.is_perceptron:
        raise ValueError(f"the loss {options.loss!r} has no penalty, so there is no C to choose")
    ascending, places = np.unique(grid, return_inverse=True)
    require_two_classes(examples.weighted(options.class_weight))
    with opened(options, examples) as (setting, examples):
        if validation is None:
            setting, examples = _uploaded_if_small(setting, examples)
            y = examples.targets.y
            folds = check_cv(cv, y, classifier=True).split(np.empty((len(y), 0)), y)
            splits = ([examples.subset(np.asarray(rows)) for rows in fold] for fold in folds)
        else:
            splits = ([examples, within_reach(setting.backend, other)] for other in [validation])
        rows, passes = [], 0.0
        for training, held_out in splits:
            scores, spent, C, leader = _scored_sweep(setting, training, held_out, ascending)
            if leader.stop is Stop.INTERRUPTED:
                return leader, C, None
            rows.append(scores)
            passes += spent
        means = np.mean(rows, axis=0)
        best = int(np.argmax(means))
        if validation is None:
            problem = Problem(setting, examples.weighted(options.class_weight))
            leader = solve(problem, ascending[best], problem.start(None), AutoSolver(), started)[0]
            passes += leader.report.passes
    _warn_at_edge(ascending, means)
    report = replace(leader.report, passes=passes, seconds=time.perf_counter() - started)
    path = Path(grid, means[places], np.array(rows)[:, places])
    return replace(leader, report=report), float(ascending[best]), path


def _uploaded_if_small(setting: Setting, examples: LabelledRows) -> tuple[Setting, LabelledRows]:
    """With X on the card, if there is room to cut each fold from it there."""
    backend, budget, X = setting.backend, setting.placement.budget, examples.X
    if backend is NUMPY or not is_in_host_memory(X):
        return setting, examples
    size = examples.extent.stored * entry_bytes(backend, X)
    room = available(backend, budget.limit) - sum(budget.state.values()) - budget.preconditioner
    if size > room // 4:
        return setting, examples
    setting = replace(setting, placement=setting.placement.after(size))
    return setting, examples.with_features(backend.matrix(X))


def _scored_sweep(
    setting: Setting, training: LabelledRows, held_out: LabelledRows, Cs: np.ndarray
) -> tuple[list[float], float, float, Fit]:
    """The accuracy at each C, the passes made, and the best C and fit, or the interrupted ones."""
    training = training.weighted(setting.options.class_weight)
    require_two_classes(training)
    problem = Problem(setting, training)
    placement = setting.placement.after(problem.placed.resident_bytes)
    placement = replace(placement, budget=replace(placement.budget, tables=0, most_copied=0))
    judged = held_out.place(setting.backend, replace(placement, cost=None)).shards
    scores: list[float] = []
    passes = 0.0
    for C, outcome in _sweep(problem, Cs):
        if outcome.stop is Stop.INTERRUPTED:
            return scores, passes, C, outcome
        passes += outcome.report.passes
        right, total = judged.sum(_right_and_total, outcome.model)
        scores.append(float(right / total))
        if scores[-1] > max(scores[:-1], default=-1) or len(scores) == 1:
            leader = C, outcome
    return scores, passes, *leader


def _right_and_total(shard: Shard, model: Model) -> tuple[Array, Array]:
    scorer, weights = Scorer(model, shard.backend, shard.matrix.dtype), shard.targets.weights
    right = scorer.best_classes(shard.matrix) == shard.targets.y
    total = len(shard) if weights is None else weights.sum(dtype=np.float64)
    return weighted_sum(right, shard.targets), total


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


def _warn_at_edge(ascending: np.ndarray, scores: np.ndarray) -> None:
    best = int(np.argmax(scores))
    alone = np.count_nonzero(scores == scores[best]) == 1
    if len(scores) > 1 and alone and best in (0, len(scores) - 1) and ascending[best] < math.inf:
        side = "larger" if best else "smaller"
        message = f"the best C, {ascending[best]:g}, is at the edge of Cs; try {side} values"
        warnings.warn(message, stacklevel=5)
