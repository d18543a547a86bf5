"""Running a model over X a chunk at a time, where X lives."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpulin.arrays import arithmetic_dtype, is_on_device
from gpulin.backends import cuda, select
from gpulin.backends.base import Backend, Matrix
from gpulin.backends.cuda.prefetch import AHEAD, prefetched
from gpulin.backends.heads import PLAIN, Head, LabelFeatureHead
from gpulin.backends.numpy import NUMPY
from gpulin.losses import Array
from gpulin.losses.hinge import first_maximum
from gpulin.prediction.model import Model
from gpulin.shards.budget import MOST_STREAMING, cut, entry_bytes, room_beside
from gpulin.shards.part import matrix_of, stored_in
from gpulin.shards.placing import require_finite

WORTH_UPLOADING = 256
"""Classes. With fewer, a CPU scores a row in about the time that it takes to send it."""

Answer = Callable[["Scorer", Array, slice], Array]
"""Given a chunk's scores, which it may overwrite, and its rows, returns an entry for each row."""


class Scorer:
    """A model's arrays on one backend, in the dtype that suits one kind of X."""

    def __init__(self, model: Model, backend: Backend, stored: np.dtype) -> None:
        dtype = np.promote_types(arithmetic_dtype(stored), model.coef.dtype)

        def put(array: np.ndarray | None) -> Array:
            return None if array is None else backend.put(array.astype(dtype, copy=False))

        self.model, self.backend = model, backend
        self.W = put(model.coef.reshape(-1, model.coef.shape[-1]))
        self.b, self.cost = put(model.intercept), put(model.cost)
        self.head: Head = PLAIN
        if model.label_features is not None:
            self.head = LabelFeatureHead(put(model.label_features))

    def best_classes(self, matrix: Matrix, first_row: int = 0) -> Array:
        if self.head is not PLAIN or self.cost is not None or len(self.W) == 1:
            return self.answers(matrix, best_class, first_row)
        indices = matrix.predict(self.W, self.b)
        if indices.min() < 0:
            self._refuse(matrix, first_row)
        return indices

    def answers(self, matrix: Matrix, answer: Answer, first_row: int = 0) -> Array:
        n, xp = matrix.shape[0], self.backend.xp
        whole: dict[str, Array] = {}

        def visit(rows: slice, S: Array) -> Array:
            finite = np.isfinite(S).all()
            part = answer(self, S, slice(first_row + rows.start, first_row + rows.stop))
            if not whole:
                # `setdefault` is atomic, so that threads which start together share one array.
                whole.setdefault("answers", xp.empty((n, *part.shape[1:]), part.dtype))
            whole["answers"][rows] = part
            return finite

        if not all(matrix.map_scores(visit, self.W, self.b, self.head)):
            self._refuse(matrix, first_row)
        return whole["answers"]

    def _refuse(self, matrix: Matrix, first_row: int) -> None:
        require_finite(self.backend, matrix, first_row=first_row)
        raise ValueError(f"X is so large that its scores overflow {self.W.dtype}")


def best_class(scorer: Scorer, S: Array, rows: slice) -> Array:
    if S.shape[1] == 1 and scorer.cost is None:
        return (S[:, 0] > 0).astype(np.intp)
    return first_maximum(scorer.model.merits(S, scorer.cost))[1]


@dataclass(frozen=True)
class Runner:
    """Chooses the backend. Host data reach a card in pieces that fit within `limit` bytes."""

    model: Model
    backend_name: str
    limit: int | None

    def rows(self, X: Any, answer: Answer) -> Any:
        """`answer` for every row of the checked X."""
        with self._backend_for(X) as backend:
            answers = self._over_matrices(X, backend, answer)
            return backend.like(answers, X) if is_on_device(X) else answers

    def labels(self, X: Any, answer: Answer | None = None) -> Any:
        """The labels of the class indices that `answer` gives; by default, the predictions."""
        classes = self.model.classes
        with self._backend_for(X) as backend:
            indices = self._over_matrices(X, backend, answer)
            if not is_on_device(X):
                return classes[indices]
            if classes.dtype.kind in "fiub":
                return backend.like(backend.put(classes)[indices], X)
            return classes[backend.get(indices)]  # a GPU holds no text

    def _over_matrices(self, X: Any, backend: Backend, answer: Answer | None) -> Array:
        def work(scorer: Scorer, matrix: Matrix, first_row: int) -> Array:
            if answer is None:
                return scorer.best_classes(matrix, first_row)
            return scorer.answers(matrix, answer, first_row)

        if backend is NUMPY or is_on_device(X):
            matrix = backend.matrix(X)
            matrix = matrix if self.limit is None else matrix.within(0)
            return work(Scorer(self.model, backend, matrix.dtype), matrix, 0)
        pieces = self._pieces(X, backend)
        scorer, whole = Scorer(self.model, backend, X.dtype), None
        with prefetched(backend, lambda rows: matrix_of(backend, X, rows), pieces) as matrices:
            for rows, matrix in zip(pieces, matrices, strict=True):
                part = backend.get(work(scorer, matrix.within(0), rows.start))
                if whole is None:
                    whole = np.empty((X.shape[0], *part.shape[1:]), part.dtype)
                whole[rows.start : rows.stop] = part
        return whole

    def _pieces(self, X: Any, backend: Backend) -> list[range]:
        model, in_flight = self.model, (AHEAD + 1) * entry_bytes(backend, X)

        def need(rows: range) -> int:
            # Beside the uploads: a converted chunk, and scores, answers and their temporaries.
            return stored_in(X, rows) * (in_flight + 8) + len(rows) * 40 * (len(model.classes) + 1)

        arrays = (model.coef, model.coef, model.intercept, model.cost, model.label_features)
        weights = 8 * sum(array.size for array in arrays if array is not None)
        room = room_beside(backend, self.limit, {"the weights": weights, "one row": need(range(1))})
        return list(cut(range(X.shape[0]), need, min(room, MOST_STREAMING[backend.name])))

    @contextmanager
    def _backend_for(self, X: Any) -> Iterator[Backend]:
        """A model that was fitted on a GPU predicts on the CPU where there is none."""
        backend: Backend = NUMPY
        name, K = select.requested(self.backend_name), len(self.model.classes)
        large = K >= WORTH_UPLOADING and X.shape[0] * X.shape[1] * K >= 100 * select.WORTH_A_GPU
        if name == "cuda" or (name == "auto" and large):
            with suppress(cuda.CudaUnavailable):
                backend = cuda.open_backend()
        with select.running(X, backend) as backend, np.errstate(all="ignore"):
            yield backend
