"""Choosing C: every value is fitted on every fold, and scored on the rows that were held out."""

import math
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gpulin.backends.numpy import NUMPY
from gpulin.fitting.fit import Fit, require_two_classes, warn_if_unconverged
from gpulin.fitting.formulation import Formulation
from gpulin.fitting.many.job import Job, suits_a_stack
from gpulin.fitting.many.labels import fit_labels_in, label_members
from gpulin.fitting.many.member import Member
from gpulin.fitting.many.opening import opened_job
from gpulin.fitting.memory import releasing_memory
from gpulin.fitting.options import Options, check_C
from gpulin.fitting.problem import Problem
from gpulin.fitting.sweep import grid
from gpulin.fitting.sweep.folds import Fold, held_out_losses, splits_of
from gpulin.fitting.sweep.path import path_of
from gpulin.fitting.sweep.scorers import Scoring
from gpulin.inputs.columns import blaming
from gpulin.shards.examples import LabelledRows, within_reach
from gpulin.shards.multi_label import MultiLabelRows
from gpulin.solvers.iterate import Stop

FOLD_TOL, LARGE_WORK = 1e-3, 1 << 24
"""By default, for folds whose passes take so many multiply-adds. On embeddings it saved a third of
the passes, and moved the held-out loss by under 0.5%."""


@dataclass(frozen=True)
class Path:
    Cs: np.ndarray
    scores: np.ndarray
    """At each C, averaged over the folds. More is better."""
    fold_scores: np.ndarray


@dataclass(frozen=True)
class Search:
    Cs: Any  # a list, or "auto"
    cv: Any
    groups: Any
    validation: Any  # examples that take the place of folds, or None
    scoring: Scoring | None  # None for the held-out loss


@releasing_memory
def fit_path(options: Options, examples: Any, search: Search) -> tuple[Fit, float, Path | None]:
    """The fit at the best C, that C, and the path; if interrupted, the last fit in hand."""
    started, given = time.perf_counter(), _checked_grid(search.Cs)
    if not options.row_loss.penalised:
        raise ValueError(f"the loss {options.loss!r} has no penalty, so there is no C to choose")
    first = examples.of_label(0) if isinstance(examples, MultiLabelRows) else examples
    if first is examples:
        require_two_classes(examples.weighted(options.class_weight))
    splits = [] if search.validation else splits_of(examples, search.cv, search.groups)
    fits = max(len(splits), 1) * len(grid.FIRST_STEPS if given is None else given)
    outputs, in_folds = Formulation.of(options, first).outputs, options
    large = first.extent.stored * max(outputs, 4) >= LARGE_WORK
    if splits and large and options.tol is None and search.scoring is None:
        in_folds = replace(options, tol=FOLD_TOL)
    with opened_job(options, first, fits * outputs) as job:
        sweep = _Sweep(in_folds, job, search, examples, splits)
        try:
            Cs = sweep.first_grid(first) if given is None else np.unique(given)
            marks = sweep.marks(Cs)
            while given is None and len(more := grid.further(Cs, *marks.mean(axis=0).T)):
                order = np.argsort(Cs := np.append(Cs, more))
                Cs, marks = Cs[order], np.hstack([marks, sweep.marks(more)])[:, order]
            means = marks.mean(axis=0)
            # With a rare class every C may be as accurate, and then the loss decides.
            best = float(Cs[max(range(len(Cs)), key=lambda place: means[place].tolist())])
            leader = sweep.kept[best] if search.validation else sweep.refit(options, best)
        except KeyboardInterrupt:
            if sweep.latest is None:
                raise
            return _interrupted(sweep.latest[1]), sweep.latest[0], None
    if given is not None:
        _warn_at_edge(Cs, means[:, 0])
    places = slice(None) if given is None else np.searchsorted(Cs, given)
    report = replace(leader.report, passes=sweep.passes, seconds=time.perf_counter() - started)
    path = Path(Cs[places], means[places, 0], marks[:, places, 0])
    return replace(leader, report=report), best, path


class _Sweep:
    def __init__(
        self, options: Options, job: Job, search: Search, examples: Any, splits: list[Any]
    ) -> None:
        self.options, self.job, self.search = options, job, search
        self.examples = examples = job.at_hand(examples)
        self.folds = [Fold(examples.subset(a), examples.subset(b), b) for a, b in splits]
        if search.validation:
            self.folds = [Fold(examples, within_reach(job.backend, search.validation), None)]
        self.labels = len(examples.classes) if isinstance(examples, MultiLabelRows) else 0
        for number, fold in enumerate(() if self.labels else self.folds):
            with blaming(f"in the training rows of fold {number}"):
                require_two_classes(fold.training.weighted(options.class_weight))
        self.passes = 0.0
        self.latest: tuple[float, Fit] | None = None
        self.kept: dict[float, Fit] = {}  # with a validation set, which needs no refit

    def first_grid(self, examples: Any) -> np.ndarray:
        problem = self._problem(self.job.at_hand(examples), replace(self.options, solver="auto"))
        profile = problem.objective(1.0).profile
        return grid.first_grid(profile, problem.backend.get(profile.spread), self.options.l1_ratio)

    def marks(self, Cs: np.ndarray) -> np.ndarray:
        """For each fold and C: the score, and the loss negated."""
        job, scoring, marks = self.job, self.search.scoring, []
        job.bar.total += len(self.folds) * len(Cs) * (self.labels or 1)
        for fold, fits in zip(self.folds, self._fits(Cs), strict=True):
            models = [fit.model for fit in fits]
            losses = -np.array(held_out_losses(self.options, fold, models, job.backend, job.spent))
            marks.append(
                np.transpose([scoring.scores(fits, fold.places) if scoring else losses, losses])
            )
            if self.search.validation:
                self.kept |= zip(Cs.tolist(), fits, strict=True)
        return np.array(marks)

    def refit(self, options: Options, C: float) -> Fit:
        self.job.bar.total += self.labels or 1
        return self._path(options, self.examples, np.array([C]))[0]

    def _fits(self, Cs: np.ndarray) -> Iterator[list[Fit]]:
        if members := self._members(Cs):
            done: dict[int, Fit] = {}

            def deliver(place: int, fit: Fit) -> None:
                done[place] = self._noted(self.options, Cs[place % len(Cs)], fit, 1 / len(members))

            self.job.run(members, deliver)
            for first in range(0, len(members), len(Cs)):
                yield [done[first + place] for place in range(len(Cs))]
            return
        yield from (self._path(self.options, fold.training, Cs) for fold in self.folds)

    def _members(self, Cs: np.ndarray) -> list[Member]:
        """Each fold at each C, if they are quicker together."""
        options, examples = self.options, self.examples
        if not isinstance(examples, LabelledRows):
            return []
        outputs = Formulation.of(options, examples).outputs
        # Such a pass is mostly arithmetic, and warm starts need less of that.
        if self.job.backend is NUMPY and (examples.extent.sparse or outputs > 1):
            return []
        members = [
            Member.of(replace(options, C=C), partial(fold.training.weighted, options.class_weight))
            for fold in self.folds
            for C in Cs.tolist()
        ]
        return members if suits_a_stack(members[0]) else []

    def _path(self, options: Options, examples: Any, Cs: np.ndarray) -> list[Fit]:
        job = self.job
        fits: Iterator[Fit]
        if self.labels:
            each = (label_members(replace(options, C=C), examples) for C in Cs.tolist())
            fits = (fit_labels_in(job, members, examples.classes) for members in each)
        else:
            fits = path_of(self._problem(examples, options), Cs, job.bar)
        return [self._noted(options, C, fit) for C, fit in zip(Cs, fits, strict=True)]

    def _problem(self, examples: Any, options: Options) -> Problem:
        examples = examples.weighted(options.class_weight)
        return Problem(options, examples, self.job.backend, spent=self.job.spent)

    def _noted(self, options: Options, C: float, fit: Fit, share: float = 1.0) -> Fit:
        self.latest = float(C), fit
        if fit.stop is Stop.INTERRUPTED:
            raise KeyboardInterrupt
        self.passes += share * fit.report.passes
        warn_if_unconverged(options, fit, f" at C={C:g}")
        return fit


def _checked_grid(Cs: Any) -> np.ndarray | None:
    if isinstance(Cs, str) and Cs == "auto":
        return None
    if np.ndim(Cs) != 1 or not len(Cs):
        raise ValueError(
            f'values of C must be "auto" or a list, such as numpy.logspace(-2, 4, 20); got {Cs!r}'
        )
    return np.array([check_C(C, "each of Cs") for C in np.ravel(Cs).tolist()])


def _interrupted(fit: Fit) -> Fit:
    report = replace(fit.report, converged=False, stop_reason=Stop.INTERRUPTED.value)
    return replace(fit, report=report, stop=Stop.INTERRUPTED)


def _warn_at_edge(ascending: np.ndarray, scores: np.ndarray) -> None:
    best = int(np.argmax(scores))
    alone = np.count_nonzero(scores == scores[best]) == 1
    if len(scores) > 1 and alone and best in (0, len(scores) - 1) and ascending[best] < math.inf:
        side = "larger" if best else "smaller"
        message = f"the best C, {ascending[best]:g}, is at the edge of Cs; try {side} values"
        warnings.warn(message, stacklevel=6)
