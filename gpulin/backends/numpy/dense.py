"""Dense rows: a chunk is read for its scores, and is still in cache for its gradient."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gpulin.backends.numpy.matrix import CHUNK_SCORES, ChunkedMatrix
from gpulin.losses import Array
from gpulin.losses.targets import score_order

CHUNK_BYTES = 1 << 22

SMALL_PRODUCT = 900_000
"""OpenBLAS does a product of up to a million multiply-adds without first repacking X. With few
classes the repacking is half the time, so a chunk is multiplied as a stack of such tiles."""

LEAST_TILE_ROWS = 32

SPARSE_SLOPES = 64
"""Classes. A hinge has a few slopes a row; from here on adding rows beats a dense product."""


class DenseMatrix(ChunkedMatrix):
    is_sparse = False

    def _chunk_rows(self, outputs: int, scores_per_row: int, dtype: np.dtype) -> int:
        d = self.shape[1]
        in_cache = min(CHUNK_SCORES // scores_per_row, CHUNK_BYTES // (d * dtype.itemsize))
        # Every chunk reads W and writes a dW, so it must not be much smaller than they are.
        return max(in_cache, min(512, 2 * d, 4 * scores_per_row, (1 << 23) // scores_per_row), 1)

    def _chunk(self, rows: slice, dtype: np.dtype) -> Any:
        chunk = self.X[rows]
        if chunk.dtype == dtype and chunk.flags.aligned:
            strides = chunk.strides
            if dtype.itemsize in strides and min(strides) > 0:
                return chunk
        if chunk.dtype == np.float16 and dtype == np.float32:
            return _widened_halves(chunk)
        return chunk.astype(dtype, order="K" if self.X.flags.f_contiguous else "C")

    def _arrange(self, W: Array) -> Array:
        # Small products are quickest on a feature-major W; large ones repack it anyway.
        return (
            np.ascontiguousarray(W.T)
            if W.size * LEAST_TILE_ROWS <= SMALL_PRODUCT
            else np.ascontiguousarray(W).T
        )

    def _product(self, chunk: Any, W: Array) -> Array:
        K = W.shape[1]
        tiles, rest = _tiles(chunk, K)
        if tiles is None:
            return (W.T @ chunk.T).T if score_order(K) == "F" else chunk @ W
        outputs = np.empty((len(chunk), K), W.dtype)
        np.matmul(tiles, W, out=outputs[:rest].reshape(len(tiles), -1, K))
        np.matmul(chunk[rest:], W, out=outputs[rest:])
        return np.asarray(outputs, order=score_order(K))

    def _adjoint(self, chunk: Any, slopes: Array) -> Array:
        K = slopes.shape[1]
        if K >= SPARSE_SLOPES and (few := _if_sparse(slopes)) is not None:
            return few @ chunk
        tiles, rest = _tiles(chunk, K)
        if tiles is None:
            return slopes.T @ chunk
        parts = slopes[:rest].reshape(len(tiles), -1, K).transpose(0, 2, 1) @ tiles
        return parts.sum(axis=0) + slopes[rest:].T @ chunk[rest:]

    def peaks(self) -> Array:
        top, bottom = (np.asarray(end(axis=0), np.float64) for end in (self.X.max, self.X.min))
        return np.maximum(top, -bottom)

    def take(self, rows: Array | slice) -> "DenseMatrix":
        return DenseMatrix(self.X[rows])

    def take_columns(self, columns: Array, dtype: Any) -> "DenseMatrix":
        return DenseMatrix(self.X.take(columns, axis=1).astype(dtype, copy=False))

    def compact(self) -> tuple[slice, "DenseMatrix"]:
        return slice(None), self

    def dense(self, dtype: Any) -> Array:
        return self._chunk(slice(None), np.dtype(dtype))


def _tiles(chunk: Array, outputs: int) -> tuple[Array | None, int]:
    """The chunk's first rows as a stack of small products, and how many rows that is."""
    n, d = chunk.shape
    rows = SMALL_PRODUCT // (d * outputs) // 8 * 8
    worthwhile = n > rows >= max(LEAST_TILE_ROWS, 4 * outputs) and 1 < outputs <= 2 * d
    if not (worthwhile and chunk.flags.c_contiguous):
        return None, 0
    return chunk[: n - n % rows].reshape(-1, rows, d), n - n % rows


def _if_sparse(slopes: Array) -> Any:
    """The transpose as CSR, if at most one entry in 20 is not zero."""
    (n, K), probe = slopes.shape, slopes[:: max(len(slopes) // 8, 1)]
    if 20 * np.count_nonzero(probe) > probe.size:
        return None
    by_class = slopes.strides[0] < slopes.strides[1]
    flat = slopes.ravel(order="F" if by_class else "C")
    at = np.flatnonzero(flat != 0)
    major, minor = np.divmod(at, n if by_class else K)
    return csr_array((flat[at], (major, minor) if by_class else (minor, major)), (K, n))


def _widened_halves(chunk: Array) -> Array:
    """float16 to float32 by moving the bits, several times quicker than NumPy's own cast."""
    bits = chunk.view(np.int16).astype(np.int32, order="C")
    bits <<= 13
    bits &= -0x70000001
    widened = bits.view(np.float32)
    widened *= 2.0**112
    # Only an infinity or a NaN lands this high.
    if max(widened.max(initial=0), -widened.min(initial=0)) >= 2.0**16:
        return chunk.astype(np.float32)
    return widened
