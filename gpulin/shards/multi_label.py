"""Rows that each have any number of labels. Every label is a binary problem of its own."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpulin.inputs.columns import Columns, blaming, flags_and_known
from gpulin.inputs.features import check_features, column_names
from gpulin.inputs.labels import check_weights
from gpulin.losses import Targets
from gpulin.shards.examples import LabelledRows
from gpulin.shards.part import Extent


@dataclass(frozen=True)
class MultiLabelRows:
    X: Any
    feature_names: np.ndarray | None
    labels: Columns
    weights: np.ndarray | None
    rows: np.ndarray | None = None  # of X, if these are only some of them

    @classmethod
    def checked(cls, X: Any, y: Any, sample_weight: Any) -> "MultiLabelRows":
        names, X = column_names(X), check_features(X)
        n = X.shape[0]
        examples = cls(X, names, Columns(y, "y", n), check_weights(sample_weight, n))
        for label in range(examples.labels.count):
            with examples.blaming(label):
                if not examples.of_label(label).class_totals.any():
                    raise ValueError("it is unknown in every row that has weight")
        return examples

    @property
    def classes(self) -> np.ndarray:
        names = self.labels.names
        return np.arange(self.labels.count) if names is None else names

    @property
    def extent(self) -> Extent:
        return Extent.of(self.X)

    def blaming(self, label: int) -> Any:
        return blaming(f"column {self.labels.title(label)} of the multi-label y")

    def of_label(self, label: int) -> LabelledRows:
        flags, known = flags_and_known(self.labels[label])
        weights = self.weights
        if not known.all():
            weights = known * (1.0 if weights is None else weights)
        examples = LabelledRows(self.X, self.feature_names, np.arange(2), Targets(flags, weights))
        return examples if self.rows is None else examples.subset(self.rows)

    def held_out(self, validation: Any) -> "MultiLabelRows":
        other = MultiLabelRows.checked(validation[0], validation[1], None)
        if (other.X.shape[1], other.labels.count) != (self.X.shape[1], self.labels.count):
            raise ValueError("validation must have as many features as X, and labels as y")
        return other

    def strata(self) -> np.ndarray:
        return np.zeros(self.X.shape[0], np.int8)

    def subset(self, rows: np.ndarray) -> "MultiLabelRows":
        return replace(self, rows=rows)

    def with_features(self, X: Any) -> "MultiLabelRows":
        return replace(self, X=X)
