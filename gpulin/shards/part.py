"""Examples that are not on a backend yet, or do not stay there."""

import mmap
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from gpulin.arrays import is_sparse
from gpulin.backends.base import Backend, Matrix
from gpulin.backends.heads import PLAIN, Head
from gpulin.losses import Array, Targets
from gpulin.shards.shard import Revision, Rows, Shard, rows_of


class Extent(NamedTuple):
    """The size of a matrix, which is all that planning needs of it."""

    rows: int
    features: int
    stored: int
    sparse: bool

    @classmethod
    def of(cls, X: Any) -> "Extent":
        """Of any library's array, or a backend's `Matrix`."""
        n, d = map(int, X.shape)
        if hasattr(X, "stored"):
            return cls(n, d, X.stored, X.is_sparse)
        return cls(n, d, int(X.nnz) if is_sparse(X) else n * d, is_sparse(X))


def is_in_host_memory(X: Any) -> bool:
    return isinstance(X, np.ndarray) or scipy.sparse.issparse(X)


def is_mapped(X: Any) -> bool:
    """Whether the entries are those of a file."""
    owner = X.data if scipy.sparse.issparse(X) else X
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return isinstance(owner, mmap.mmap)


def stored_in(X: Any, rows: Rows) -> int:
    """The entries in these rows: exact for host data, else at the average for a row."""
    if not scipy.sparse.issparse(X):
        return Extent.of(X).stored * len(rows) // X.shape[0]
    if isinstance(rows, range):
        return int(X.indptr[rows.stop] - X.indptr[rows.start])
    return int((X.indptr[rows + 1] - X.indptr[rows]).sum())


def matrix_of(backend: Backend, X: Any, rows: Rows) -> Matrix:
    """These rows of X, which is host data or a `Matrix` of the backend."""
    if not is_in_host_memory(X):
        return X.take(
            slice(rows.start, rows.stop) if isinstance(rows, range) else backend.put(rows)
        )
    if not isinstance(rows, range):
        return backend.matrix(X[rows])
    if len(rows) == X.shape[0]:
        return backend.matrix(X)
    if not scipy.sparse.issparse(X):
        return backend.matrix(X[rows.start : rows.stop])
    # SciPy's slices and its constructor would both copy.
    view = scipy.sparse.csr_array((len(rows), X.shape[1]), dtype=X.dtype)
    first, last = X.indptr[rows.start], X.indptr[rows.stop]
    view.data, view.indices = X.data[first:last], X.indices[first:last]
    view.indptr = X.indptr[rows.start : rows.stop + 1] - first
    return backend.matrix(view)


@dataclass(frozen=True)
class Part:
    """Some rows of X, with targets on the host. A head or a K×K cost is on the backend."""

    X: Any
    rows: Rows
    targets: Targets
    head: Head = PLAIN
    first_row: int = 0  # of X, where it is one block of the caller's

    def __len__(self) -> int:
        return len(self.targets.y)

    def __getitem__(self, examples: slice | np.ndarray) -> "Part":
        span, rows = self.head.span, self.rows
        if isinstance(examples, slice):
            rows = rows[examples.start * span : examples.stop * span]
        else:
            rows = self._rows_of(examples)
        return replace(self, rows=rows, targets=self.targets[examples])

    def _rows_of(self, examples: np.ndarray) -> np.ndarray:
        places = rows_of(examples, self.head.span)
        return places + self.rows.start if isinstance(self.rows, range) else self.rows[places]

    def with_weight(self) -> "Part":
        """Without the examples of weight 0, whose entries might still sway a solver."""
        if (weights := self.targets.weights) is None:
            return self
        used = weights if weights.ndim == 1 else weights.any(axis=1)
        return self if used.all() else self[np.flatnonzero(used)]

    def load(self, backend: Backend, spare_bytes: int = 0) -> Shard:
        targets = self.targets.converted(backend.put, indices=True)
        matrix = matrix_of(backend, self.X, self.rows).within(spare_bytes)
        return Shard(backend, matrix, targets, self.head, (self.first_row, self.rows))

    def revised(self, loaded: Shard, revision: Revision) -> "Part":
        """With the revision of its `loaded` form. Only what changed comes back from the card."""
        get, rows = loaded.backend.get, self.rows
        fields = {}
        for name, value in vars(revision.targets).items():
            unchanged = value is getattr(loaded.targets, name)
            fields[name] = getattr(self.targets, name) if unchanged else _fetched(get, value)
        if revision.examples is not None:
            rows = self._rows_of(get(revision.examples))
        return replace(self, rows=rows, targets=Targets(**fields))


def _fetched(get: Any, value: Array | None) -> Any:
    return get(value) if hasattr(value, "ndim") else value
