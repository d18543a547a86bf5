"""CSR rows. Weights are feature-major, so that a non-zero reads K adjacent weights."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gpulin.backends.numpy.matrix import CHUNK_SCORES, ChunkedMatrix
from gpulin.losses import Array


class SparseMatrix(ChunkedMatrix):
    is_sparse = True

    def __init__(self, X: Any) -> None:
        super().__init__(csr_array(X))

    def _chunk_rows(self, outputs: int, scores_per_row: int) -> int:
        return max(
            1, CHUNK_SCORES // scores_per_row, min(self.shape[1], (1 << 23) // scores_per_row)
        )

    def _chunk(self, rows: slice, dtype: np.dtype) -> Any:
        return self.take(rows).X.astype(dtype, copy=False)

    def _arrange(self, W: Array) -> Array:
        return np.ascontiguousarray(W.T)

    def _product(self, chunk: Any, W: Array) -> Array:
        return chunk @ W

    def _adjoint(self, chunk: Any, slopes: Array) -> Array:
        return (chunk.T @ slopes).T

    def peaks(self) -> Array:
        peaks = np.zeros(self.shape[1])
        np.maximum.at(peaks, self.X.indices, np.abs(self.X.data, dtype=np.float64))
        return peaks

    def take(self, rows: Array | slice) -> "SparseMatrix":
        return SparseMatrix(self.X[rows])

    def compact(self) -> tuple[Array, "SparseMatrix"]:
        columns, indices = np.unique(self.X.indices, return_inverse=True)
        shape = (self.shape[0], len(columns))
        return columns, SparseMatrix(csr_array((self.X.data, indices, self.X.indptr), shape))

    def dense(self, dtype: Any) -> Array:
        return self.X.astype(dtype, copy=False).toarray()
