"""The last path of every job, which needs none of our kernels: NumPy, a piece of X at a time."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from gpulin.backends.base import Backend, Matrix
from gpulin.backends.cuda.plan.job import Job, Task
from gpulin.backends.cuda.plan.products import chunk_rows
from gpulin.backends.heads import Head
from gpulin.backends.numpy import NUMPY
from gpulin.losses import Array, Loss, Targets

T = TypeVar("T")


class HostPasses:
    def __init__(self, matrix: Any, job: Job) -> None:
        self.matrix, self.backend, self.job = matrix, matrix.backend, job

    def loss_and_grad(
        self, loss: Loss, targets: Targets, W: Array, b: Array | None, head: Head, centring: bool
    ) -> tuple[Array, Array, Array]:
        model, job = self._model(W, b, head), self.job
        own, bad = _fetched(self.backend, loss, targets, job.head_classes or job.K)
        value, dW, db = np.nan if bad.any() else 0.0, np.zeros(W.shape), np.zeros(len(W))
        for examples, piece in self._pieces():
            terms = piece.loss_and_grad(loss, own[examples], *model)
            finite = np.isfinite(terms[1]).all()  # a hinge can pass over a score of -∞
            value, dW, db = value + (terms[0] if finite else np.nan), dW + terms[1], db + terms[2]
        put = self.backend.put
        return (
            put(np.array(value, np.float64)),
            put(dW.astype(job.dtype)),
            put(db.astype(job.dtype)),
        )

    def backpropagate(
        self, loss: Loss, targets: Targets, W: Array, b: Array | None, frozen: bool
    ) -> tuple[Array, Array, Array, Array]:
        value, dW, db = self.loss_and_grad(loss, targets, W, b, Head(), False)
        by_class = self.backend.get(W).astype(self.job.dtype)

        def of_rows(rows: slice, S: Array) -> np.ndarray:
            row_loss(self.backend, loss, S, own := targets[rows], S)
            weights = 1 if own.weights is None else self.backend.get(own.weights)[:, None]
            return self.backend.get(S) @ by_class * weights

        dX = self.backend.put(np.concatenate(self.map_scores(of_rows, W, b, Head())))
        return (value, dX, None, None) if frozen else (value, dX, dW, db)

    def predict(self, W: Array, b: Array | None) -> Array:
        model = self._model(W, b, Head())[:2]
        return self.backend.put(np.concatenate([X.predict(*model) for _, X in self._pieces()]))

    def map_scores(
        self, visit: Callable[[slice, Array], T], W: Array, b: Array | None, head: Head
    ) -> list[T]:
        model, results = self._model(W, b, head), []
        for examples, piece in self._pieces():
            S = np.concatenate(piece.map_scores(lambda _, S: S.copy(), *model))
            results.append(visit(examples, self.backend.put(S)))
        return results

    def adjoint(self, slopes: Array) -> Array:
        get, squared = self.backend.get, self.job.task is Task.SQUARED_ADJOINT
        terms = (X.adjoint(get(slopes[rows]), squared=squared) for rows, X in self._pieces())
        return self.backend.put(sum(terms))

    def _model(self, W: Array, b: Array | None, head: Head) -> tuple[Array, Array | None, Head]:
        get = self.backend.get
        return (
            get(W).astype(self.job.dtype, copy=False),
            None if b is None else get(b),
            head.converted(get),
        )

    def _pieces(self) -> Iterator[tuple[slice, Matrix]]:
        job, n = self.job, self.job.n // self.job.span
        values = self.matrix.stored // n + job.span * job.K + job.head_classes
        step = chunk_rows(self.matrix.device.limits, 8 * values, n)
        for first in range(0, n, step):
            last = min(first + step, n)
            piece = self.matrix.take(slice(first * job.span, last * job.span))
            yield slice(first, last), NUMPY.matrix(piece.on_host())


def row_loss(backend: Backend, loss: Loss, S: Array, targets: Targets, out: Array) -> Array:
    scores = backend.get(S)
    own, bad = _fetched(backend, loss, targets, S.shape[1])
    bad |= ~np.isfinite(scores).all(axis=1)
    values = NUMPY.row_loss(loss, scores, own, scores)
    values[bad] = np.nan
    out[...] = backend.put(scores)
    return backend.put(values)


def _fetched(backend: Backend, loss: Loss, targets: Targets, K: int) -> tuple[Targets, np.ndarray]:
    """With every label in range, and the rows that a kernel would mark as bad."""
    y, own = backend.get(targets.y), targets.converted(backend.get)
    bad = (y < 0) | (y >= (K if loss.coupled else max(K, 2)))
    if own.weights is not None:
        bad |= ~(np.isfinite(own.weights) & (own.signed_weights | (own.weights >= 0)))
    return replace(own, y=np.where(bad, 0, y)), bad
