"""CSR rows. Weights are feature-major, so that a non-zero reads K adjacent weights."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gpulin.backends.numpy.matrix import CHUNK_SCORES, ChunkedMatrix
from gpulin.backends.numpy.threads import thread_count
from gpulin.losses import Array

MOST_HELD = 1 << 22
"""Scores in a chunk, and non-zeros, which may have to be converted."""
PEAK_ENTRIES = 1 << 16


class SparseMatrix(ChunkedMatrix):
    is_sparse = True

    def __init__(self, X: Any) -> None:
        super().__init__(X if isinstance(X, csr_array) else csr_array(X))

    def _chunk_rows(self, outputs: int, scores_per_row: int, dtype: np.dtype) -> int:
        n, d = self.shape
        rows_per_entry = n / max(self.stored, 1)
        # Every chunk writes a whole dW, so it needs several non-zeros for each column.
        worth_a_gradient = min(8 * d * rows_per_entry, n / thread_count() + 1)
        wanted = max(CHUNK_SCORES / scores_per_row, worth_a_gradient)
        return max(int(min(wanted, MOST_HELD / scores_per_row, MOST_HELD * rows_per_entry)), 1)

    def _chunk(self, rows: slice, dtype: np.dtype) -> Any:
        return self._view(rows).astype(dtype, copy=False)

    def _view(self, rows: Any) -> Any:
        start, stop, _ = rows.indices(self.shape[0])
        if stop - start == self.shape[0]:
            return self.X
        # Slicing and the constructor would both copy the entries.
        view, starts = csr_array((stop - start, self.shape[1])), self.X.indptr[start : stop + 1]
        entries = slice(starts[0], starts[-1])
        view.data, view.indices = self.X.data[entries], self.X.indices[entries]
        view.indptr = starts - starts[0]
        return view

    def _arrange(self, W: Array) -> Array:
        return np.ascontiguousarray(W.T)

    def _product(self, chunk: Any, W: Array) -> Array:
        return chunk @ W

    def _adjoint(self, chunk: Any, slopes: Array) -> Array:
        return (chunk.T @ slopes).T

    def peaks(self) -> Array:
        peaks = np.zeros(self.shape[1])
        for start in range(0, self.stored, PEAK_ENTRIES):
            run = slice(start, start + PEAK_ENTRIES)
            # `at` is 20 times slower on the dtype object of an unpickled array.
            sizes = np.abs(self.X.data[run], dtype=np.float64).view(peaks.dtype)
            np.maximum.at(peaks, self.X.indices[run], sizes)
        return peaks

    def take(self, rows: Array | slice) -> "SparseMatrix":
        adjacent = isinstance(rows, slice) and rows.step in (None, 1)
        return SparseMatrix(self._view(rows) if adjacent else self.X[rows])

    def take_columns(self, columns: Array, dtype: Any) -> "SparseMatrix":
        X = self.X[:, columns]
        X.data = X.data.astype(dtype, copy=False)
        return SparseMatrix(X)

    def compact(self) -> tuple[Array, "SparseMatrix"]:
        d, indices = self.shape[1], self.X.indices
        if d > 16 * self.stored:
            columns, indices = np.unique(indices, return_inverse=True)
        else:  # marking is quicker than sorting, and here costs no more than the non-zeros do
            used, places = np.zeros(d, bool), np.empty(d, indices.dtype)
            used[indices] = True
            columns = np.flatnonzero(used)
            places[columns] = np.arange(len(columns))
            indices = places[indices]
        shape = (self.shape[0], len(columns))
        return columns, SparseMatrix(csr_array((self.X.data, indices, self.X.indptr), shape))

    def dense(self, dtype: Any) -> Array:
        return self.X.astype(dtype, copy=False).toarray()
