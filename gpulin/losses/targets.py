"""What a loss knows of its examples besides their scores."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, cast

import numpy as np

Array = Any
"""A NumPy or a CuPy array. `np.` functions dispatch to the array's own library."""


TABLES = ("soft_labels", "duals", "curvature")
"""The fields of `Targets` that are n×K. A loss reads at most one."""


def score_order(classes: int) -> Literal["C", "F"]:
    """NumPy reduces short rows slowly, so few classes are stored class by class."""
    return "F" if classes <= 128 else "C"


@dataclass(frozen=True)
class Targets:
    """The floating-point arrays have the dtype of the scores, and may be None. For a `Stack` of M
    models, y and the weights are (n, M).
    """

    y: Array  # (n,) class indices, int32 or int64
    weights: Array | None = None  # (n,); the backend applies them, not the loss
    soft_labels: Array = None
    duals: Array = None
    curvature: Array = None
    cost: Array | None = None  # target margins: (K, K) by label, or (n, K) by row
    cost_by_row: bool = False
    leverage: Array = None  # (n,) how unusual each row is; guides sampling, not the loss
    dual_values: Array = None  # (n,) of the duals
    packed_classes: Array = None  # if the duals or curvature are of some classes only: which
    signed_weights: bool = False  # as the gradient of a later layer may be; else they are refused

    def __getitem__(self, rows: slice | Array) -> "Targets":
        shared = ("cost_by_row", "signed_weights") + ("cost",) * (not self.cost_by_row)
        return Targets(
            *(v if v is None or name in shared else v[rows] for name, v in vars(self).items())
        )

    @property
    def models(self) -> int:
        return self.y.shape[1] if self.y.ndim == 2 else 1

    def fold(self, table: Array) -> Array:
        """With a row for each example and model."""
        if self.y.ndim == 1 or table is None:
            return table
        table = table.reshape(self.y.size, table.shape[1] // self.models)
        on_host = isinstance(table, np.ndarray)
        return np.asarray(table, order=score_order(table.shape[1])) if on_host else table

    def unfold(self, folded: Array) -> Array:
        if self.y.ndim == 1:
            return folded
        return folded.reshape(len(self.y), self.models * math.prod(folded.shape[1:]))

    def store(self, table: Array, folded: Array) -> None:
        """Carry a change in the folded table over, if that is a copy."""
        if folded is not table and not (table.flags.c_contiguous and folded.flags.c_contiguous):
            table[...] = self.unfold(folded)

    def folded(self) -> "Targets":
        if self.y.ndim == 1:
            return self
        weights = None if self.weights is None else self.weights.reshape(-1)
        duals, curvature = self.fold(self.duals), self.fold(self.curvature)
        return Targets(self.y.reshape(-1), weights, duals=duals, curvature=curvature)

    def of_each_model(self) -> list["Targets"]:
        """Of targets that hold the curvature."""
        if self.y.ndim == 1:
            return [self]
        weights, tables = cast(Array, self.weights), np.split(self.curvature, self.models, axis=1)
        return [
            replace(self, y=self.y[:, m], weights=weights[:, m], curvature=table.copy())
            for m, table in enumerate(tables)
        ]

    def score_weights(self, outputs: int) -> Array:
        """The weights, shaped to multiply a table of so many columns."""
        weights: Array = self.weights
        if weights.ndim == 1:
            return weights[:, None]
        return weights if outputs == self.models else weights.repeat(outputs // self.models, axis=1)

    def with_table(self, name: str | None) -> "Targets":
        """With only what a loss of this `table` reads."""
        table: dict[str, Any] = {name: getattr(self, name)} if name else {}
        table |= {"cost_by_row": self.cost_by_row, "signed_weights": self.signed_weights}
        return Targets(self.y, self.weights, cost=self.cost, **table)

    def converted(self, convert: Any, *, indices: bool = False) -> "Targets":
        """Apply `convert` to each floating-point array, and with `indices` to the others too."""
        names = ("weights", *TABLES, "cost", "leverage", "dual_values")
        arrays = {name: getattr(self, name) for name in names + ("y", "packed_classes") * indices}
        return replace(self, **{k: convert(v) for k, v in arrays.items() if v is not None})
