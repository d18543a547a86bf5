"""The second product of a pass, dW = slopesᵀX, by each method."""

from functools import cached_property
from typing import Any

import numpy as np

from gpulin.backends.cuda import blas, launch
from gpulin.backends.cuda.chunk import Chunk, copy_bytes, width_at
from gpulin.backends.cuda.launch import Parts
from gpulin.backends.cuda.plan import gather, products, tiles
from gpulin.backends.cuda.plan.job import Job, Method, Task
from gpulin.backends.cuda.plan.limits import Limits, ceil_div, round_up
from gpulin.losses import Array


class Adjoint:
    """Sums dW over the chunks, into `total`, which may be padded."""

    def __init__(self, matrix: Any, job: Job, parts: int) -> None:
        self.device, self.job, self.parts = matrix.device, job, parts
        self.limits: Limits = matrix.device.limits  # which a pass may widen
        self.written_parts = parts  # as the row kernel is to write the slopes
        self.row_bytes = 0  # of scratch, beside the slopes
        self.longest = 0  # rows in one float32 sum
        self.bias_sums: Array = None  # the last chunk's partial db, if the row kernel gives none
        self.shape = self.prepare(matrix)

    @cached_property
    def total(self) -> Array:
        return self.device.xp.empty(self.shape, self.job.dtype)

    def prepare(self, matrix: Any) -> tuple[int, int]:
        """Set the fields above, and return the shape of the total."""
        raise NotImplementedError

    def add(self, chunk: Chunk, slopes: Array, weights: Array | None) -> Array | None:
        """Partial sums of this chunk's dW, or None if they are in the total already.

        The slopes are as the row kernel wrote them, or plain with at least K columns.
        """
        raise NotImplementedError

    def operand(self, chunk: Chunk, slopes: Array) -> Array:
        """The slopes in a form that both `add` and the product for dX take."""
        return slopes

    def most_rows(self) -> int:
        """In a chunk: a slice for each partial sum that can be held."""
        total_bytes = self.shape[0] * self.shape[1] * self.job.dtype.itemsize
        held = self.limits.slices_of(total_bytes * max(self.parts, 1))
        return self.longest * min(held, products.MOST_BATCHES)

    def gradient(self) -> Array:
        return self.device.xp.ascontiguousarray(self.total[: self.job.K, : self.job.d])

    def _room(self, chunk: Chunk, slices: int) -> Array:
        if slices == 1 and not chunk.rows.start:
            return self.total
        return self.device.xp.empty((slices, *self.total.shape), self.total.dtype)

    def _parts(self, chunk: Chunk, slopes: Array, halves: bool) -> Parts:
        if isinstance(slopes, Parts):
            return slopes
        if slopes.ndim == 3:
            return Parts(slopes)
        plain, first = slopes[:, : self.job.K], chunk.rows.start
        return launch.split_values(self.device, plain, self.parts, halves, len(plain), first)

    def _by_cublas(
        self, chunk: Chunk, slopes: Array, X: Array, scale: Array | None
    ) -> Array | None:
        """Slopes twice as wide as the total is high are two parts, which are summed as slices."""
        (rows, outputs), total = slopes.shape, self.total
        step = products.slice_rows(
            self.limits, rows, outputs, X.shape[1], total.itemsize, self.longest
        )
        if step < rows or outputs > len(total):
            return blas.sliced_adjoint(self.device, slopes, X, scale, step)
        blas.multiply(self.device, slopes.T, X, total, scale, chunk.rows.start > 0)
        return None


class CublasAdjoint(Adjoint):
    """In the type of the arithmetic."""

    def prepare(self, matrix: Any) -> tuple[int, int]:
        job = self.job
        converts = matrix.dtype != job.dtype or not blas.is_readable(matrix.X)
        copies = converts + (job.task is Task.SQUARED_ADJOINT)
        self.row_bytes, self.longest = copies * job.d * job.dtype.itemsize, products.PLAIN_SLICE
        return job.K, job.d

    def add(self, chunk: Chunk, slopes: Array, weights: Array | None) -> Array | None:
        X = chunk.converted()
        X = X * X if self.job.task is Task.SQUARED_ADJOINT else X
        return self._by_cublas(chunk, slopes[:, : self.job.K], X, None)


class ShortCublasAdjoint(Adjoint):
    def prepare(self, matrix: Any) -> tuple[int, int]:
        job, columns = self.job, round_up(self.job.K, 8)
        self.halves = matrix.dtype == np.float16
        if self.halves:  # their scale needs all the slopes first
            self.written_parts = 0
        self.row_bytes = copy_bytes(job, 16) + 2 * self.parts * columns * self.halves
        self.longest = products.longest_slice(self.limits, job)
        return columns, width_at(job, 16)

    def operand(self, chunk: Chunk, slopes: Array) -> Parts:
        return self._parts(chunk, slopes, self.halves)

    def add(self, chunk: Chunk, slopes: Array, weights: Array | None) -> Array | None:
        X, parts = chunk.aligned(16), self.operand(chunk, slopes)
        stacked = parts.array.view(X.dtype).reshape(len(X), -1)
        return self._by_cublas(chunk, stacked, X, parts.unscale)


class TensorAdjoint(Adjoint):
    def prepare(self, matrix: Any) -> tuple[int, int]:
        self.row_bytes, self.longest = copy_bytes(self.job, 4), tiles.MOST_SLICE
        if self.job.task is Task.BACKPROPAGATION:  # dX takes the slopes whole
            self.written_parts = 0
            self.row_bytes += 2 * self.parts * round_up(self.job.K, 8)
        return self.job.K, width_at(self.job, 4)

    def add(self, chunk: Chunk, slopes: Array, weights: Array | None) -> Array | None:
        X, parts, K = chunk.aligned(4), self._parts(chunk, slopes, False).array, self.job.K
        shape = tiles.adjoint_tiles(self.device.limits, self.job, self.parts)
        kernel, length = tiles.tensor_adjoint(self.limits, shape, *X.shape, K)
        out = self._room(chunk, ceil_div(len(X), length))
        rows = (X, launch.row_stride(X), X.shape[1], len(X), length)
        self.device.launch(kernel, *rows, parts, parts.shape[2], K, out, 0)
        return None if out is self.total else out


class GatherAdjoint(Adjoint):
    """From each row's choice of a rival, without a product."""

    def prepare(self, matrix: Any) -> tuple[int, int]:
        self.row_bytes, self.longest = copy_bytes(self.job, 1), gather.MOST_SLICE
        return self.job.K, width_at(self.job, 1)

    def add(self, chunk: Chunk, slopes: Array, weights: Array | None) -> Array | None:
        job, X = self.job, chunk.aligned(1)
        kernel, group, length = gather.gather_rows(
            self.limits, job.stored, job.dtype, *X.shape, job.K, job.alignment in (0, 16)
        )
        out = self._room(chunk, kernel.blocks[1])
        self.bias_sums = self.device.xp.empty((kernel.blocks[1], job.K), job.dtype)
        rows = (X, launch.row_stride(X), *X.shape, job.K, slopes, launch.or_null(weights))
        self.device.launch(kernel, *rows, group, length, out, self.bias_sums)
        return None if out is self.total else out


class SegmentAdjoint(Adjoint):
    """Sparse X, column by column. The total is feature-major."""

    multiple = 1  # bytes, to which its rows are padded

    def prepare(self, matrix: Any) -> tuple[int, int]:
        size = self.job.dtype.itemsize
        self.longest = 2**30
        return self.job.d, round_up(self.job.K * size, self.multiple) // size

    def add(self, chunk: Chunk, slopes: Array, weights: Array | None) -> None:
        if not chunk.rows.start:
            self.total.fill(0)
        slopes = launch.padded(self.device, slopes, len(slopes), self.total.shape[1])
        columns, squared = (
            chunk.matrix.transposed(chunk.rows),
            self.job.task is Task.SQUARED_ADJOINT,
        )
        if entries := len(columns.indices):
            usual = entries // (len(columns.offsets) - 1)
            launch.segment_sums(
                self.device, columns, slopes, self.total, usual, cut=True, squared=squared
            )

    def gradient(self) -> Array:
        return self.device.xp.ascontiguousarray(self.total[:, : self.job.K]).T


class PaddedSegmentAdjoint(SegmentAdjoint):
    multiple = 16


ADJOINTS: dict[Method | None, type[Adjoint]] = {
    Method.CUBLAS: CublasAdjoint,
    Method.SHORT_CUBLAS: ShortCublasAdjoint,
    Method.TENSOR_PRODUCT: TensorAdjoint,
    Method.GATHER: GatherAdjoint,
    Method.SEGMENTS: SegmentAdjoint,
    Method.PADDED_SEGMENTS: PaddedSegmentAdjoint,
}
