"""A model's answers for each kind of X. A Dask array gets a lazy answer, a block at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gpulin.arrays import is_dask, on_host
from gpulin.backends import select
from gpulin.backends.numpy import NUMPY
from gpulin.cluster.blocks import map_blocks
from gpulin.inputs.candidates import Candidates
from gpulin.inputs.columns import Columns, flags_and_known
from gpulin.inputs.features import check_features
from gpulin.inputs.labels import check_labels, check_weights, indices_among
from gpulin.losses import Array
from gpulin.losses.softmax import log_softmax, softmax
from gpulin.prediction.model import Model, each_class, margins_of, top_classes
from gpulin.prediction.scoring import Answer, Runner, Scorer
from gpulin.shards.choices import Choices


@dataclass(frozen=True)
class Predictor:
    """X must be checked already, and have the model's columns."""

    model: Model
    backend: str
    memory_limit: int | None

    def scores(self, X: Any, *, lead_of_two: bool) -> Any:
        def scores(scorer: Scorer, S: Array, rows: slice) -> Array:
            return S if not lead_of_two else S[:, 0] if S.shape[1] == 1 else S[:, 1] - S[:, 0]

        return self._rows(X.features if isinstance(X, Candidates) else X, scores)

    def labels(self, X: Any) -> Any:
        if isinstance(X, Candidates):
            return self._groups(X, _flag_best)
        if self.model.multi_label:
            return self._rows(X, lambda scorer, S, rows: (S > 0).astype(np.int64))
        return self._each_block(Runner.labels, X)

    def probabilities(self, X: Any, *, log: bool) -> Any:
        if isinstance(X, Candidates):
            return self._groups(X, log_softmax if log else softmax)
        of_scores = Model.log_probabilities if log else Model.probabilities
        return self._rows(X, lambda scorer, S, rows: of_scores(scorer.model, S))

    def top_labels(self, X: Any, k: int) -> Any:
        def best(scorer: Scorer, S: Array, rows: slice) -> Array:
            return top_classes(scorer.model.merits(S, scorer.cost), k)

        return self._each_block(partial(Runner.labels, answer=best), X)

    def top_candidates(self, candidates: Candidates, k: int) -> Any:
        X, scores = candidates.features, self.scores(candidates, lead_of_two=True)
        with select.running(X, NUMPY) as backend:
            scores = backend.put(scores)
            best = backend.xp.full((candidates.group_count, k), -1, np.int64)
            for groups, rows in candidates.by_size():
                at, count = backend.put(rows), min(k, rows.shape[1])
                places = top_classes(scores[at], count)
                best[backend.put(groups), :count] = np.take_along_axis(at, places, axis=1)
            return backend.like(best, X)

    def margins(self, X: Any, y: Any) -> Any:
        if self.model.multi_label:
            raise ValueError("margins needs one label a row; for several use decision_function")
        return self._each_block(_margins, X, y=y)

    def accuracy(self, X: Any, y: Any, sample_weight: Any) -> float:
        if isinstance(X, Candidates):
            return Choices.checked(X, y, sample_weight).accuracy(on_host(self.labels(X)))
        if self.model.multi_label:
            marks = _subset_marks(on_host(self.labels(X)), y, sample_weight)
        else:
            marks = self._each_block(_marks, X, y=y, sample_weight=sample_weight)
        right, total = np.asarray(marks.sum(axis=0, dtype=np.float64))
        if not total:
            raise ValueError("sample_weight is zero for every row")
        return float(right / total)

    def _rows(self, X: Any, answer: Answer) -> Any:
        return self._each_block(partial(Runner.rows, answer=answer), X)

    def _groups(self, candidates: Candidates, within: Callable[[Array], Array]) -> Any:
        """Apply `within` to each group's scores, and return its entries in the rows' order."""
        X, scores = candidates.features, self.scores(candidates, lead_of_two=True)
        with select.running(X, NUMPY) as backend:
            scores, answers = backend.put(scores), None
            for _, rows in candidates.by_size():
                at = backend.put(rows)
                part = within(scores[at])
                answers = backend.xp.empty(len(scores), part.dtype) if answers is None else answers
                answers[at] = part
            return backend.like(answers, X)

    def _each_block(self, work: Callable[..., Any], X: Any, **beside: Any) -> Any:
        runner = Runner(self.model, self.backend, self.memory_limit)
        if not is_dask(X):
            return work(runner, X, **beside)
        if "y" in beside and beside["y"] is None:
            check_labels(None, 0)
        # One row shows the shape and type of every answer.
        labels = {"y": self.model.classes[:1]} if beside else {}
        on_cpu = Runner(self.model, "numpy", None)
        sample = work(on_cpu, np.zeros((1, X.shape[1]), X.dtype), **labels)
        # The answer is computed later, perhaps after the caller has changed the weights in place.
        model = replace(
            self.model, coef=self.model.coef.copy(), intercept=self.model.intercept.copy()
        )
        runner = Runner(model, select.requested(self.backend), self.memory_limit)
        answer = partial(_checked, work, runner)
        return map_blocks(answer, sample, X, stays_on_card=work is not _marks, **beside)


def _checked(work: Callable[..., Any], runner: Runner, block: Any, **beside: Any) -> Any:
    return work(runner, check_features(block), **beside)


def _margins(runner: Runner, X: Any, y: Any) -> Any:
    indices = indices_among(runner.model.classes, check_labels(y, X.shape[0]))

    def margins(scorer: Scorer, S: Array, rows: slice) -> Array:
        return margins_of(each_class(S), scorer.backend.put(indices[rows]))

    return runner.rows(X, margins)


def _marks(runner: Runner, X: Any, y: Any, sample_weight: Any = None) -> np.ndarray:
    """For each row: its weight if it is predicted right, and its weight."""
    classes, labels = runner.model.classes, check_labels(y, X.shape[0])
    if labels.ndim == 2:
        labels = classes[labels.argmax(axis=1)]
    if isinstance(labels[0], str) != isinstance(classes[0], str):
        raise ValueError(f"y has labels like {labels[0]!r}, the model like {classes[0]!r}")
    weights = check_weights(sample_weight, len(labels))
    marks = np.ones((2, len(labels)), bool)
    marks[0] = on_host(runner.labels(X)) == labels
    return (marks if weights is None else marks * weights).T


def _subset_marks(predicted: np.ndarray, y: Any, sample_weight: Any) -> np.ndarray:
    """As `_marks`, where a row is right if all its known labels are."""
    (n, count), labels = predicted.shape, Columns(y, "y", len(predicted))
    if labels.count != count:
        raise ValueError(f"y has {labels.count} columns, but the model has {count} labels")
    marks, weights = np.ones((2, n), bool), check_weights(sample_weight, n)
    for label in range(count):
        flags, known = flags_and_known(labels[label])
        marks[0] &= (flags == predicted[:, label]) | ~known
    return (marks if weights is None else marks * weights).T


def _flag_best(S: Array) -> Array:
    return S.argmax(axis=1)[:, None] == np.arange(S.shape[1], like=S)
