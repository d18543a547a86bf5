"""Dense rows: a chunk is read for its scores, and is still in cache for its gradient."""

from typing import Any

import numpy as np

from gpulin.backends.numpy.matrix import CHUNK_SCORES, ChunkedMatrix, score_order
from gpulin.losses import Array

CHUNK_ENTRIES = 1 << 20


class DenseMatrix(ChunkedMatrix):
    is_sparse = False

    def _chunk_rows(self, outputs: int, scores_per_row: int) -> int:
        d = self.shape[1]
        in_cache = min(CHUNK_SCORES // scores_per_row, CHUNK_ENTRIES // d)
        # Every chunk reads W and writes a dW, so it must not be much smaller than they are.
        return max(in_cache, min(512, 2 * d, 2 * scores_per_row, (1 << 23) // scores_per_row), 1)

    def _chunk(self, rows: slice, dtype: np.dtype) -> Any:
        chunk = self.X[rows]
        blas_can_read = chunk.flags.aligned and chunk.itemsize in chunk.strides
        if chunk.dtype == dtype and blas_can_read and min(chunk.strides) > 0:
            return chunk
        return chunk.astype(dtype, order="C")

    def _arrange(self, W: Array) -> Array:
        return np.ascontiguousarray(W)

    def _product(self, chunk: Any, W: Array) -> Array:
        return (W @ chunk.T).T if score_order(len(W)) == "F" else chunk @ W.T

    def _adjoint(self, chunk: Any, slopes: Array) -> Array:
        return slopes.T @ chunk

    def peaks(self) -> Array:
        top, bottom = (np.asarray(end(axis=0), np.float64) for end in (self.X.max, self.X.min))
        return np.maximum(top, -bottom)

    def take(self, rows: Array | slice) -> "DenseMatrix":
        return DenseMatrix(self.X[rows])

    def compact(self) -> tuple[slice, "DenseMatrix"]:
        return slice(None), self

    def dense(self, dtype: Any) -> Array:
        return self.X.astype(dtype, copy=False)
