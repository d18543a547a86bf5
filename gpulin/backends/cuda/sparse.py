"""CSR rows."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse

from gpulin.backends.cuda.launch import Segments
from gpulin.backends.cuda.matrix import CudaMatrix
from gpulin.backends.cuda.plan.job import Job, Task
from gpulin.losses import Array


@dataclass(frozen=True, eq=False)
class SparseMatrix(CudaMatrix):
    """The offsets start at 0. A row's indices may be in any order, and may repeat."""

    rows: Segments
    d: int
    _transposes: dict[tuple[int, int], Segments] = field(default_factory=dict, init=False)
    is_sparse = True

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows.offsets) - 1, self.d

    @property
    def dtype(self) -> np.dtype:
        return self.rows.values.dtype

    @property
    def stored(self) -> int:
        return len(self.rows.values)

    def job(self, task: Task, K: int, weights: np.dtype, **fields: Any) -> Job:
        sparse = {"index_bytes": self.rows.indices.itemsize, "entries": self.stored}
        return Job(task, *self.shape, K, self.dtype, weights, **sparse | fields)

    def spare_bytes(self) -> int:
        return 0  # other chunks would have to be sorted anew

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
        if not rows.start:
            known.clear()
        known[rows.start, rows.stop] = found
        return found

    def peaks(self) -> Array:
        xp = self.device.xp
        # As integers, which order magnitudes alike: CuPy's `maximum.at` rounds float64 to float32.
        sizes = xp.abs(self.rows.values.astype(np.float64, copy=False)).view(np.uint64)
        peaks = xp.zeros(self.d, np.uint64)
        xp.maximum.at(peaks, self.rows.indices, sizes)
        return peaks.view(np.float64)

    def take(self, rows: Array | slice) -> "SparseMatrix":
        xp, (offsets, indices, values, _) = self.device.xp, self.rows
        n = self.shape[0]
        if isinstance(rows, slice):
            start, stop, step = rows.indices(n)
            if (start, stop, step) == (0, n, 1):
                return self
            if step == 1:
                offsets = offsets[start : max(start, stop) + 1]
                entries = slice(int(offsets[0]), int(offsets[-1]))
                kept = Segments(offsets - entries.start, indices[entries], values[entries])
                return replace(self, rows=kept)
            rows = xp.arange(start, stop, step)
        starts = offsets[:-1][rows]
        ends = xp.zeros(len(starts) + 1, np.int64)
        ends[1:] = xp.cumsum(offsets[1:][rows] - starts)
        stored = int(ends[-1])
        places = xp.arange(stored) + (starts - ends[:-1])[_owners(xp, ends, stored)]
        return replace(self, rows=csr_rows(ends, indices[places], values[places]))

    def take_columns(self, columns: Array, dtype: Any) -> "SparseMatrix":
        xp, (offsets, indices, values, _) = self.device.xp, self.rows
        places = xp.full(self.d, -1, indices.dtype)
        places[columns] = xp.arange(len(columns), dtype=indices.dtype)
        renumbered = places[indices]
        kept = xp.flatnonzero(renumbered >= 0)
        values = values[kept].astype(dtype, copy=False)
        rows = csr_rows(xp.searchsorted(kept, offsets), renumbered[kept], values)
        return replace(self, rows=rows, d=len(columns))

    def compact(self) -> tuple[Array, "SparseMatrix"]:
        xp, indices = self.device.xp, self.rows.indices
        columns = xp.unique(indices)
        renumbered = xp.searchsorted(columns, indices).astype(indices.dtype)
        return columns, replace(self, rows=self.rows._replace(indices=renumbered), d=len(columns))

    def dense(self, dtype: Any) -> Array:
        xp = self.device.xp
        dense = xp.zeros(self.shape, dtype)
        xp.add.at(
            dense, (self._row_of_each_entry(), self.rows.indices), self.rows.values.astype(dtype)
        )
        return dense

    def on_host(self) -> Any:
        offsets, indices, values = map(self.backend.get, self.rows[:3])
        return scipy.sparse.csr_array((values, indices, offsets), self.shape)


def csr_rows(offsets: Array, indices: Array, values: Array) -> Segments:
    """With one type for offsets and indices, wide enough to count the entries and the rows."""
    narrow = indices.itemsize <= 4 and max(len(indices), len(offsets)) < 2**31
    index = np.int32 if narrow else np.int64
    return Segments(offsets.astype(index, copy=False), indices.astype(index, copy=False), values)


def _owners(xp: Any, offsets: Array, entries: int) -> Array:
    """The segment that holds each entry."""
    return xp.searchsorted(offsets[1:], xp.arange(entries, dtype=offsets.dtype), side="right")
