"""The chunked passes that dense and sparse rows share."""

from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from gpulin.arrays import arithmetic_dtype
from gpulin.backends.heads import PLAIN, Head
from gpulin.backends.numpy.threads import in_lanes, parallel_map, thread_count
from gpulin.losses import Array, Loss, Targets
from gpulin.losses.hinge import first_maximum
from gpulin.losses.targets import score_order

T = TypeVar("T")

CHUNK_SCORES = 1 << 17
"""Scores in a chunk: they stay in L2, yet each NumPy call outlasts a hand-over of the GIL."""


def slices(n: int, most: int) -> list[slice]:
    """Cut range(n) evenly into pieces of at most `most`, as many for each thread."""
    if n <= most:
        return [slice(0, n)]
    count = -(-n // max(most, 1))
    count = min(n, count + -count % thread_count())
    return [slice(i * n // count, (i + 1) * n // count) for i in range(count)]


class ChunkedMatrix:
    """A subclass gives the two products on a chunk of rows, and the size of a chunk."""

    def __init__(self, X: Any) -> None:
        self.X = X
        self.shape: tuple[int, int] = X.shape
        self.dtype: np.dtype = X.dtype
        self.stored: int = X.size

    def on_host(self) -> Any:
        return self.X

    def within(self, spare_bytes: int) -> Self:
        return self  # its chunks suit the cache

    def _chunk_rows(self, outputs: int, scores_per_row: int, dtype: np.dtype) -> int:
        raise NotImplementedError

    def _chunk(self, rows: slice, dtype: np.dtype) -> Any:
        raise NotImplementedError

    def _arrange(self, W: Array) -> Array:
        """W as `_product` wants it."""
        raise NotImplementedError

    def _product(self, chunk: Any, W: Array) -> Array:
        raise NotImplementedError

    def _adjoint(self, chunk: Any, slopes: Array) -> Array:
        raise NotImplementedError

    def _examples(self, outputs: int, dtype: np.dtype, head: Head) -> list[slice]:
        rows = self._chunk_rows(outputs, head.classes(outputs) // head.span, dtype)
        return slices(self.shape[0] // head.span, rows // head.span)

    def _scores(
        self, examples: slice, W: Array, b: Array | None, head: Head
    ) -> tuple[Any, np.ndarray]:
        chunk = self._chunk(slice(examples.start * head.span, examples.stop * head.span), W.dtype)
        outputs = self._product(chunk, W)
        if b is not None:
            outputs += b
        S = head.scores(outputs)
        return chunk, np.asarray(S, order=score_order(S.shape[1]))

    def loss_and_grad(
        self,
        loss: Loss,
        targets: Targets,
        W: Array,
        b: Array | None,
        head: Head = PLAIN,
        *,
        centring: bool = False,
    ) -> tuple[Array, Array, Array]:
        W = W.astype(arithmetic_dtype(W.dtype), copy=False)
        arranged = self._arrange(W)

        def terms(examples: slice) -> list[Array]:
            chunk, S = self._scores(examples, arranged, b, head)
            part = targets[examples]
            values = loss.evaluate(S, part)
            if part.weights is not None:
                values *= part.weights
                S *= part.score_weights(S.shape[1])
            slopes = head.adjoint(S)
            return [
                values.sum(dtype=np.float64),
                self._adjoint(chunk, slopes),
                _column_sums(slopes),
            ]

        value, dW, db = _sum_over(terms, self._examples(len(W), W.dtype, head))
        return value, dW.astype(W.dtype, copy=False), db.astype(W.dtype, copy=False)

    def map_scores(
        self, visit: Callable[[slice, Array], T], W: Array, b: Array | None, head: Head = PLAIN
    ) -> list[T]:
        arranged = self._arrange(W)
        return parallel_map(
            lambda examples: visit(examples, self._scores(examples, arranged, b, head)[1]),
            self._examples(len(W), W.dtype, head),
        )

    def predict(self, W: Array, b: Array | None) -> Array:
        def best(rows: slice, S: Array) -> Array:
            classes = first_maximum(S)[1]
            if not (finite := np.isfinite(S)).all():
                classes[~finite.all(axis=1)] = -1
            return classes

        return np.concatenate(self.map_scores(best, W, b))

    def adjoint(self, slopes: Array, *, squared: bool = False) -> Array:
        def terms(rows: slice) -> list[Array]:
            chunk = self._chunk(rows, slopes.dtype)
            return [self._adjoint(chunk**2 if squared else chunk, slopes[rows])]

        return _sum_over(terms, self._examples(slopes.shape[1], slopes.dtype, PLAIN))[0].astype(
            slopes.dtype
        )


def _column_sums(A: Array) -> Array:
    # Down a contiguous column NumPy sums pairwise; across rows it does not.
    return A.sum(axis=0, dtype=None if A.flags.f_contiguous else np.float64)


def _sum_over(terms: Callable[[slice], list[Array]], chunks: list[slice]) -> list[Array]:
    """Sum each term over the chunks in a fixed order."""
    if len(chunks) == 1:
        return terms(chunks[0])

    def add(parts: Any, widen: bool) -> list[Array]:
        totals = next(parts)
        if widen:
            totals = [total.astype(np.float64) for total in totals]
        for part in parts:
            for i, term in enumerate(part):
                totals[i] += term
        return totals

    def lane(run: Sequence[slice]) -> list[Array]:
        # float32 would drift over a long run of like terms.
        return add(map(terms, run), widen=len(run) > 64)

    return add(iter(in_lanes(lane, chunks)), widen=False)
