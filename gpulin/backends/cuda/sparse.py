"""CSR rows. Weights are feature-major, so that a non-zero reads K adjacent weights."""

from typing import Any

import numpy as np

from gpulin.backends.cuda.device import Device
from gpulin.backends.cuda.launch import Segments, segment_sums
from gpulin.backends.cuda.matrix import ChunkedMatrix, Products
from gpulin.backends.cuda.plan.rows import sparse_columns
from gpulin.data.arrays import arithmetic_dtype
from gpulin.losses import Array


class SparseMatrix(ChunkedMatrix):
    """The offsets start at 0. A row's indices may be in any order, and may repeat."""

    is_sparse = True

    def __init__(self, device: Device, rows: Segments, d: int) -> None:
        self.device, self.rows = device, rows
        self.shape = (len(rows.offsets) - 1, d)
        self.dtype: np.dtype = rows.values.dtype
        self.stored = len(rows.values)
        self._transposes: dict[tuple[int, int], Segments] = {}

    def _products(self, outputs: int, dtype: np.dtype, squared: bool = False) -> Products:
        return SparseProducts(self, outputs, dtype, squared)

    def _row_of_each_entry(self) -> Array:
        return _owners(self.device.xp, self.rows.offsets, self.stored)

    def transposed(self, rows: slice) -> Segments:
        """These rows column by column, which makes their adjoint a sum in a fixed order.

        It is sorted once and kept, for one way of cutting the matrix into chunks.
        """
        known = self._transposes
        if (found := known.get((rows.start, rows.stop))) is not None:
            return found
        xp, part = self.device.xp, self.take(rows)
        _, indices, values, _ = part.rows
        order = xp.argsort(indices)  # stable
        by_column = indices[order]
        entries = (part._row_of_each_entry()[order].astype(indices.dtype), values[order])
        changes = xp.ones(part.stored + 1, bool)
        changes[1:-1] = by_column[1:] != by_column[:-1]
        offsets = xp.flatnonzero(changes).astype(indices.dtype)
        found = Segments(offsets, *entries, places=by_column[offsets[:-1]])
        int(offsets[-1])  # waits, so that the result is ready for a pass on any other stream
        self._transposes = {**(known if rows.start else {}), (rows.start, rows.stop): found}
        return found

    def peaks(self) -> Array:
        xp = self.device.xp
        peaks = xp.zeros(self.shape[1], arithmetic_dtype(self.dtype))
        xp.maximum.at(
            peaks, self.rows.indices, xp.abs(self.rows.values.astype(peaks.dtype, copy=False))
        )
        return peaks.astype(np.float64, copy=False)

    def take(self, rows: Array | slice) -> "SparseMatrix":
        xp, (offsets, indices, values, _) = self.device.xp, self.rows
        n, d = self.shape
        if isinstance(rows, slice):
            start, stop, step = rows.indices(n)
            if (start, stop, step) == (0, n, 1):
                return self
            if step == 1:
                offsets = offsets[start : max(start, stop) + 1]
                entries = slice(int(offsets[0]), int(offsets[-1]))
                kept = Segments(offsets - entries.start, indices[entries], values[entries])
                return SparseMatrix(self.device, kept, d)
            rows = xp.arange(start, stop, step)
        starts = offsets[:-1][rows]
        ends = xp.zeros(len(starts) + 1, np.int64)
        ends[1:] = xp.cumsum(offsets[1:][rows] - starts)
        stored = int(ends[-1])
        places = xp.arange(stored) + (starts - ends[:-1])[_owners(xp, ends, stored)]
        return SparseMatrix(self.device, csr_rows(ends, indices[places], values[places]), d)

    def compact(self) -> tuple[Array, "SparseMatrix"]:
        xp, indices = self.device.xp, self.rows.indices
        columns = xp.unique(indices)
        renumbered = xp.searchsorted(columns, indices).astype(indices.dtype)
        return columns, SparseMatrix(
            self.device, self.rows._replace(indices=renumbered), len(columns)
        )

    def dense(self, dtype: Any) -> Array:
        xp = self.device.xp
        dense = xp.zeros(self.shape, dtype)
        xp.add.at(
            dense, (self._row_of_each_entry(), self.rows.indices), self.rows.values.astype(dtype)
        )
        return dense


def csr_rows(offsets: Array, indices: Array, values: Array) -> Segments:
    """With one type for offsets and indices, wide enough to count the entries and the rows."""
    narrow = indices.itemsize <= 4 and max(len(indices), len(offsets)) < 2**31
    index = np.int32 if narrow else np.int64
    return Segments(offsets.astype(index, copy=False), indices.astype(index, copy=False), values)


def _owners(xp: Any, offsets: Array, entries: int) -> Array:
    """The segment that holds each entry."""
    return xp.searchsorted(offsets[1:], xp.arange(entries, dtype=offsets.dtype), side="right")


class SparseProducts(Products):
    """K may be padded, so that each lane gathers 16 bytes."""

    adjoint_rows = 2**30

    def __init__(self, matrix: SparseMatrix, K: int, dtype: np.dtype, squared: bool) -> None:
        self.matrix, self.device, self.squared = matrix, matrix.device, squared
        self.K, self.dtype = K, dtype
        self.columns = sparse_columns(K, dtype, matrix.stored, matrix.shape[1])
        self.row_bytes = self.columns * dtype.itemsize
        self.total: Array = None
        self.latest: tuple[Array, Array] = (None, None)  # outputs, and the same with their padding

    def _padded(self, A: Array) -> Array:
        if self.columns == self.K:
            return self.device.xp.ascontiguousarray(A)
        padded = self.device.xp.zeros((len(A), self.columns), self.dtype)
        padded[:, : self.K] = A
        return padded

    def set_weights(self, W: Array) -> None:
        self.by_feature = self._padded(W.T)

    def chunk(self, rows: slice) -> slice:
        self.latest = (None, None)
        return rows

    def outputs(self, rows: slice) -> Array:
        X = self.matrix
        part = X.rows._replace(offsets=X.rows.offsets[rows.start : rows.stop + 1])
        padded = self.device.xp.empty((rows.stop - rows.start, self.columns), self.dtype)
        segment_sums(self.device, part, self.by_feature, padded, X.stored // X.shape[0], cut=False)
        self.latest = (padded[:, : self.K], padded)
        return self.latest[0]

    def add_adjoint(self, rows: slice, slopes: Array) -> None:
        if self.total is None:
            self.total = self.device.xp.zeros((self.matrix.shape[1], self.columns), self.dtype)
        padded = self.latest[1] if slopes is self.latest[0] else self._padded(slopes)
        columns = self.matrix.transposed(rows)
        if entries := len(columns.indices):
            usual = entries // (len(columns.offsets) - 1)
            segment_sums(
                self.device, columns, padded, self.total, usual, cut=True, squared=self.squared
            )

    def gradient(self) -> Array:
        return self.device.xp.ascontiguousarray(self.total[:, : self.K]).T
