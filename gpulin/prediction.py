"""Running a model over X a chunk at a time, where X lives."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from gpulin.backends import cuda, select
from gpulin.backends.base import Backend, Matrix
from gpulin.backends.heads import PLAIN, Head, LabelFeatureHead
from gpulin.backends.numpy import NUMPY
from gpulin.data.arrays import arithmetic_dtype, is_on_device, is_sparse
from gpulin.data.candidates import Candidates
from gpulin.data.features import require_finite
from gpulin.losses import Array
from gpulin.losses.hinge import first_maximum
from gpulin.model import Model

UPLOAD_ENTRIES = 1 << 26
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
            return self.answers(matrix, _best_class, first_row)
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


def _best_class(scorer: Scorer, S: Array, rows: slice) -> Array:
    if S.shape[1] == 1 and scorer.cost is None:
        return (S[:, 0] > 0).astype(np.intp)
    return first_maximum(scorer.model.merits(S, scorer.cost))[1]


def answer_rows(model: Model, X: Any, backend_name: str, answer: Answer) -> Any:
    """`answer` for every row of the checked X."""
    with _backend_for(model, X, backend_name) as backend:
        answers = _over_matrices(model, X, backend, lambda s, m, row: s.answers(m, answer, row))
        return backend.like(answers, X) if is_on_device(X) else answers


def answer_labels(model: Model, X: Any, backend_name: str, answer: Answer | None = None) -> Any:
    """The labels of the class indices that `answer` gives; by default, each row's prediction."""

    def indices_of(scorer: Scorer, matrix: Matrix, first_row: int) -> Array:
        if answer is None:
            return scorer.best_classes(matrix, first_row)
        return scorer.answers(matrix, answer, first_row)

    with _backend_for(model, X, backend_name) as backend:
        indices = _over_matrices(model, X, backend, indices_of)
        if not is_on_device(X):
            return model.classes[indices]
        if model.classes.dtype.kind in "fiub":
            return backend.like(backend.put(model.classes)[indices], X)
        return model.classes[backend.get(indices)]  # a GPU holds no text


def answer_groups(
    model: Model, candidates: Candidates, backend_name: str, within: Callable[[Array], Array]
) -> Any:
    """Apply `within` to each group's scores, and return its entries in the rows' order."""
    X = candidates.features
    scores = answer_rows(model, X, backend_name, lambda scorer, S, rows: S[:, 0])
    with select.running(X, NUMPY) as backend:
        scores, answers = backend.put(scores), None
        for _, rows in candidates.by_size():
            at = backend.put(rows)
            part = within(scores[at])
            answers = backend.xp.empty(len(scores), part.dtype) if answers is None else answers
            answers[at] = part
        return backend.like(answers, X)


def _over_matrices(
    model: Model, X: Any, backend: Backend, work: Callable[[Scorer, Matrix, int], Array]
) -> Array:
    if backend is NUMPY or is_on_device(X):
        matrix = backend.matrix(X)
        return work(Scorer(model, backend, matrix.dtype), matrix, 0)
    n, scorer, whole = X.shape[0], Scorer(model, backend, X.dtype), None
    width = (X.nnz // n if is_sparse(X) else X.shape[1]) + len(model.classes)
    step = max(UPLOAD_ENTRIES // width, 1)
    for start in range(0, n, step):
        part = backend.get(work(scorer, backend.matrix(X[start : start + step]), start))
        whole = np.empty((n, *part.shape[1:]), part.dtype) if whole is None else whole
        whole[start : start + step] = part
    return whole


@contextmanager
def _backend_for(model: Model, X: Any, name: str) -> Iterator[Backend]:
    """A model that was fitted on a GPU predicts on the CPU where there is none."""
    backend: Backend = NUMPY
    name, K = select.requested(name), len(model.classes)
    large = K >= WORTH_UPLOADING and X.shape[0] * X.shape[1] * K >= 100 * select.WORTH_A_GPU
    if name == "cuda" or (name == "auto" and large):
        with suppress(cuda.CudaUnavailable):
            backend = cuda.open_backend()
    with select.running(X, backend) as backend, np.errstate(all="ignore"):
        yield backend
