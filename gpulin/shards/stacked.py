"""The training data of a stack of models."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpulin.backends.base import Backend
from gpulin.losses import Loss, Targets
from gpulin.shards.part import Extent, Part
from gpulin.shards.placing import Placed, Placement, place


@dataclass(frozen=True)
class StackedRows:
    """One X, with a column of labels and of weights for each model."""

    X: Any
    targets: Targets  # on the host
    loss: Loss  # of each model
    outputs: int  # of each model
    rows: np.ndarray | None = None  # of X, if these are only some of them
    feature_names = None
    soft = False

    @property
    def models(self) -> int:
        return self.targets.models

    @property
    def extent(self) -> Extent:
        return Extent.of(self.X)

    @property
    def classes(self) -> np.ndarray:
        return np.arange(self.models * self.outputs)

    @property
    def class_totals(self) -> np.ndarray:
        """A stack leaves out the classes that have no weight."""
        return np.ones(self.models * self.outputs)

    def with_features(self, X: Any) -> "StackedRows":
        return replace(self, X=X)

    def place(self, backend: Backend, placement: Placement) -> Placed:
        rows = range(self.X.shape[0]) if self.rows is None else self.rows
        return place(backend, [Part(self.X, rows, self.targets)], placement)
