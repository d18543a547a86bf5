"""Parts of the training data, checked and put on a backend as shards."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpulin.arrays import arithmetic_dtype
from gpulin.backends.base import Backend, Matrix
from gpulin.backends.heads import PLAIN, Head, LabelFeatureHead
from gpulin.inputs.features import NotFinite
from gpulin.shards import Shards
from gpulin.shards.budget import Budget, plan
from gpulin.shards.local import LocalShards
from gpulin.shards.part import Part
from gpulin.shards.shard import Rows


@dataclass(frozen=True)
class Placement:
    """All that placing needs besides the examples. It can travel to a worker."""

    backend_name: str
    budget: Budget
    cost: np.ndarray | None = None
    label_features: np.ndarray | None = None

    def head(self, backend: Backend, dtype: np.dtype) -> Head:
        if self.label_features is None:
            return PLAIN
        return LabelFeatureHead(backend.put(self.label_features.astype(dtype, copy=False)))

    def after(self, spent: int) -> "Placement":
        """For more shards, beside some that take `spent` bytes."""
        return replace(self, budget=replace(self.budget, spent=self.budget.spent + spent))


@dataclass(frozen=True)
class Placed:
    shards: Shards
    head: Head  # of any one shard
    stored_dtype: np.dtype
    backend_name: str  # of the passes, which on a cluster is not the solver's
    resident_bytes: int = 0
    spare_bytes: int = 0  # beyond the budget


def place(backend: Backend, parts: Sequence[Part], placement: Placement, name: str = "X") -> Placed:
    """Keep what fits on the backend and stream the rest. Every entry is read once, as a check."""
    stored = parts[0].X.dtype
    dtype = arithmetic_dtype(stored)
    head = placement.head(backend, dtype)
    cost = None if placement.cost is None else backend.put(placement.cost.astype(dtype))

    def prepared(part: Part) -> Part:
        targets = part.targets.converted(lambda array: np.ascontiguousarray(array, dtype))
        targets = targets if cost is None else replace(targets, cost=cost)
        return replace(part, targets=targets, head=part.head if head is PLAIN else head)

    # A worker whose rows all have weight 0 keeps one, so as to have sums to give.
    parts = [kept for part in parts if len(kept := prepared(part).with_weight())] or [
        prepared(parts[0][0:1])
    ]
    resident, streamed, whole, size, spare = plan(backend, parts, placement.budget)
    loaded = tuple(part.load(backend, spare) for part in resident)
    shards = LocalShards(backend, loaded, tuple(streamed), () if whole else tuple(parts))
    pieces = resident + streamed
    for part, shard in zip(pieces, shards.in_turn(), strict=True):
        require_finite(backend, shard.matrix, name, part.first_row, part.rows)
    return Placed(shards, pieces[-1].head, stored, backend.name, size, spare)


def require_finite(
    backend: Backend, matrix: Matrix, name: str = "X", first_row: int = 0, rows: Rows | None = None
) -> None:
    """Name the first NaN or infinity in the matrix, if it has one. Costs one read.

    The matrix holds the caller's `rows`, or all of them, counted from `first_row`.
    """
    if matrix.dtype.kind in "iub":
        return
    dtype = np.float64 if matrix.dtype == np.float64 else np.float32
    # With weights this small, only an entry that is not finite gives a score that is not.
    with np.errstate(all="ignore"):
        marks = matrix.predict(backend.xp.full((1, matrix.shape[1]), 1e-12, dtype), None)
    if marks.min() < 0:
        row = int(marks.argmin())
        entries = backend.get(matrix.take(slice(row, row + 1)).dense(np.float64))[0]
        column = int(np.argmin(np.isfinite(entries)))
        cause = "NaN" if np.isnan(entries[column]) else "infinity"
        row = first_row + (row if rows is None else int(rows[row]))
        raise NotFinite(f"{name} contains {cause} in row {row}", column)
