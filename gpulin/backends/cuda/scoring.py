"""The first product of a pass, by each method, and the loss that follows it."""

from typing import Any

import numpy as np

from gpulin.backends.cuda import blas, launch
from gpulin.backends.cuda.chunk import Chunk, copy_bytes
from gpulin.backends.cuda.launch import Evaluated, Parts
from gpulin.backends.cuda.plan import tiles
from gpulin.backends.cuda.plan.job import Job, Method
from gpulin.backends.cuda.plan.limits import round_up
from gpulin.backends.cuda.plan.products import SHORT_SLICE
from gpulin.losses import Array


class Scoring:
    """Holds W in the form that its product reads."""

    def __init__(self, matrix: Any, job: Job, W: Array) -> None:
        self.device, self.job = matrix.device, job
        self.columns = round_up(job.K, 8)
        self.copy_bytes = 0  # for each row of X
        self.take_weights(matrix, W)

    def take_weights(self, matrix: Any, W: Array) -> None:
        raise NotImplementedError

    def scores(self, chunk: Chunk) -> Array:
        """XWᵀ in fresh memory, with `columns` columns of which the first K count."""
        raise NotImplementedError

    def row_bytes(self, parts: int) -> int:
        """Scratch for each row of a chunk."""
        return self.copy_bytes + self.columns * (self.job.dtype.itemsize + 2 * max(parts, 0)) + 8

    def evaluate(self, chunk: Chunk, b: Array | None, targets: np.ndarray, parts: int) -> Evaluated:
        S, job = self.scores(chunk), self.job
        return launch.score_rows(self.device, job, S, job.K, targets, b, parts, chunk.rows.start)

    def _room(self, chunk: Chunk) -> Array:
        return self.device.xp.empty((len(chunk), self.columns), self.job.dtype)

    def _parts(self, W: Array, halves: bool, rows: int) -> Parts:
        if W.itemsize == 2:
            return Parts(launch.padded(self.device, W, rows, round_up(W.shape[1], 8))[:, None])
        return launch.split_values(self.device, W, self.job.weight_parts, halves, rows)


class CublasScoring(Scoring):
    """In the type of the arithmetic."""

    def take_weights(self, matrix: Any, W: Array) -> None:
        dtype = self.job.dtype
        self.W = W if W.dtype == dtype and blas.is_readable(W) else W.astype(dtype, order="C")
        if matrix.dtype != dtype or not blas.is_readable(matrix.X):
            self.copy_bytes = self.job.d * dtype.itemsize

    def scores(self, chunk: Chunk) -> Array:
        S = self._room(chunk)
        blas.multiply(self.device, chunk.converted(), self.W.T, S[:, : self.job.K], None)
        return S


class ShortCublasScoring(Scoring):
    """In X's own 16 bits. K and d are padded, since cuBLAS is slow at odd sizes."""

    def take_weights(self, matrix: Any, W: Array) -> None:
        self.W = self._parts(W, matrix.dtype == np.float16, self.columns)
        self.copy_bytes = copy_bytes(self.job, 16)

    def scores(self, chunk: Chunk) -> Array:
        X, S, adds = chunk.aligned(16), self._room(chunk), False
        for part in reversed(range(self.job.weight_parts)):
            W = self.W.array.view(X.dtype)[:, part]
            for first in range(0, X.shape[1], SHORT_SLICE):
                inner = slice(first, first + SHORT_SLICE)
                blas.multiply(self.device, X[:, inner], W[:, inner].T, S, self.W.unscale, adds)
                adds = True
        return S


class TensorScoring(Scoring):
    fused = False

    def take_weights(self, matrix: Any, W: Array) -> None:
        self.W = self._parts(W, False, len(W)).array
        self.copy_bytes = copy_bytes(self.job, 4)
        shape = tiles.score_tiles(self.device.limits, self.job, self.fused)
        assert shape is not None
        self.tiles = shape

    def scores(self, chunk: Chunk) -> Array:
        X, S, K = chunk.aligned(4), self._room(chunk), self.job.K
        kernel = tiles.tensor_scores(self.device.limits, self.tiles, len(X), K)
        rows = (X, launch.row_stride(X), *X.shape, X.shape[1])
        self.device.launch(kernel, *rows, self.W, self.W.shape[2], K, S, self.columns)
        return S


class FusedScoring(TensorScoring):
    """No score reaches memory."""

    fused = True

    def row_bytes(self, parts: int) -> int:
        return self.copy_bytes + self.columns * (2 * max(parts, 0) if parts else 4) + 8

    def evaluate(self, chunk: Chunk, b: Array | None, targets: np.ndarray, parts: int) -> Evaluated:
        device, job, X = self.device, self.job, chunk.aligned(4)
        kernel = tiles.tensor_slopes(device.limits, self.tiles, job.struct, parts, len(X))
        out = launch.room_for_slopes(device, len(X), job.K, parts)
        results = Evaluated.of_pass(device, job, kernel, out, job.K)
        model = (self.W, self.W.shape[2], job.K, launch.or_null(b))
        rest = (targets, results.packed(chunk.rows.start))
        device.launch(kernel, X, launch.row_stride(X), *X.shape, *model, *rest)
        return results


class SegmentScoring(Scoring):
    """Sparse X. Weights are feature-major, so that a non-zero reads K adjacent ones."""

    multiple = 1  # bytes, to which those are padded

    def take_weights(self, matrix: Any, W: Array) -> None:
        dtype = self.job.dtype
        self.columns = round_up(len(W) * dtype.itemsize, self.multiple) // dtype.itemsize
        by_feature = W.T.astype(dtype, copy=False)
        self.by_feature = launch.padded(self.device, by_feature, self.job.d, self.columns)

    def scores(self, chunk: Chunk) -> Array:
        X, S, rows = chunk.matrix, self._room(chunk), chunk.rows
        part = X.rows._replace(offsets=X.rows.offsets[rows.start : rows.stop + 1])
        launch.segment_sums(
            self.device, part, self.by_feature, S, X.stored // X.shape[0], cut=False
        )
        return S


class PaddedSegmentScoring(SegmentScoring):
    multiple = 16


SCORINGS: dict[Method | None, type[Scoring]] = {
    Method.CUBLAS: CublasScoring,
    Method.SHORT_CUBLAS: ShortCublasScoring,
    Method.TENSOR_PRODUCT: TensorScoring,
    Method.TENSOR_SLOPES: FusedScoring,
    Method.SEGMENTS: SegmentScoring,
    Method.PADDED_SEGMENTS: PaddedSegmentScoring,
}
