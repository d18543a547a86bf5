"""Checked training data, and its way onto a backend as shards."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from gpulin.backends.base import Backend
from gpulin.backends.heads import PLAIN, GroupHead, Head, LabelFeatureHead
from gpulin.data.arrays import arithmetic_dtype
from gpulin.data.candidates import Candidates
from gpulin.data.features import check_features, column_names, require_finite
from gpulin.data.labels import (
    check_labels,
    check_soft_labels,
    check_weights,
    class_multipliers,
    classes_and_indices,
    indices_among,
    places_among,
)
from gpulin.losses import Targets
from gpulin.shards import LocalShards, Shard, Shards


@dataclass(frozen=True)
class Placed:
    shards: Shards
    head: Head
    stored_dtype: np.dtype


class Examples(Protocol):
    """Checked training data of any kind."""

    @property
    def X(self) -> Any: ...

    @property
    def feature_names(self) -> np.ndarray | None: ...

    @property
    def classes(self) -> np.ndarray: ...

    @property
    def class_totals(self) -> np.ndarray:
        """The total row weight of each class, class weights included."""

    def with_features(self, X: Any) -> "Examples":
        """The same examples, with X moved elsewhere."""

    def place(
        self, backend: Backend, cost: np.ndarray | None, label_features: np.ndarray | None
    ) -> Placed: ...


@dataclass(frozen=True)
class LabelledRows:
    X: Any
    feature_names: np.ndarray | None
    classes: np.ndarray
    targets: Targets  # on the host

    @classmethod
    def checked(
        cls, X: Any, y: Any, sample_weight: Any, classes: np.ndarray | None
    ) -> "LabelledRows":
        names, X = column_names(X), check_features(X)
        labels, table = check_labels(y, X.shape[0]), None
        if labels.ndim == 2:
            table = check_soft_labels(labels)
            classes = np.arange(table.shape[1]) if classes is None else classes
            if len(classes) != table.shape[1]:
                raise ValueError(f"y has {table.shape[1]} columns for {len(classes)} classes")
            indices = table.argmax(axis=1).astype(np.int32)
        elif classes is None:
            classes, indices = classes_and_indices(labels)
        else:
            indices = indices_among(classes, labels)
        weights = check_weights(sample_weight, X.shape[0])
        return cls(X, names, classes, Targets(indices, weights, table))

    def among_numbered(self, count: int) -> "LabelledRows":
        """If the labels are some of 0..count-1, make all of those the classes."""
        classes = self.classes
        numbered = classes.dtype.kind in "iu" and classes[0] >= 0 and classes[-1] < count
        if not numbered or self.targets.table is not None:
            return self
        targets = replace(self.targets, y=classes[self.targets.y].astype(np.int32))
        return replace(self, classes=np.arange(count), targets=targets)

    def held_out(self, validation: Any) -> "LabelledRows":
        """Rows to score a model of these examples on. A label that they lack is never right."""
        if not isinstance(validation, tuple | list) or len(validation) != 2:
            raise ValueError("validation must be a pair (X, y)")
        other = LabelledRows.checked(*validation, None, None)
        names, own_names = other.feature_names, self.feature_names
        renamed = not (names is None or own_names is None or np.array_equal(names, own_names))
        if renamed or other.X.shape[1] != self.X.shape[1]:
            raise ValueError(f"validation must have the same {self.X.shape[1]} features as X")
        places = places_among(self.classes, other.classes)
        if (places < 0).all():
            raise ValueError("validation has none of the labels of y")
        return replace(other, classes=self.classes, targets=Targets(places[other.targets.y]))

    def with_features(self, X: Any) -> "LabelledRows":
        return replace(self, X=X)

    def weighted(self, class_weight: Any) -> "LabelledRows":
        if class_weight is None:
            return self
        y, weights, table = self.targets.y, self.targets.weights, self.targets.table
        multipliers = class_multipliers(class_weight, self.classes, self.class_totals)
        factors = multipliers[y] if table is None else table @ multipliers
        weights = factors if weights is None else weights * factors
        return replace(self, targets=replace(self.targets, weights=weights))

    @property
    def class_totals(self) -> np.ndarray:
        y, weights, table = self.targets.y, self.targets.weights, self.targets.table
        if table is None:
            return np.bincount(y, weights, len(self.classes)).astype(np.float64)
        return table.sum(axis=0) if weights is None else weights @ table

    def place(
        self, backend: Backend, cost: np.ndarray | None, label_features: np.ndarray | None
    ) -> Placed:
        matrix = backend.matrix(self.X)
        require_finite(backend, matrix)
        dtype = arithmetic_dtype(matrix.dtype)
        head = PLAIN
        if label_features is not None:
            head = LabelFeatureHead(backend.put(label_features.astype(dtype, copy=False)))
        targets = placed_targets(backend, replace(self.targets, cost=cost), dtype)
        shards = LocalShards(backend, (Shard(backend, matrix, targets, head),))
        return Placed(shards, head, matrix.dtype)


@dataclass(frozen=True)
class Choices:
    """Candidates, and the one chosen in each group."""

    X: Any
    feature_names: np.ndarray | None
    buckets: list[tuple[np.ndarray, Targets]]  # for each group size: rows, and host targets

    @classmethod
    def checked(cls, candidates: Candidates, chosen: Any, sample_weight: Any) -> "Choices":
        flags = candidates.check_chosen(chosen)
        by_group = np.shape(sample_weight) == (candidates.group_count,)
        weights = check_weights(sample_weight, candidates.group_count if by_group else len(flags))
        buckets = []
        for groups, rows in candidates.by_size():
            y = candidates.chosen_places(flags, rows)
            weighing = groups if by_group else rows[np.arange(len(y)), y]
            cost = None if candidates.cost is None else candidates.cost[rows]
            own_weights = None if weights is None else weights[weighing]
            buckets.append((rows, Targets(y, own_weights, cost=cost, cost_by_row=True)))
        if buckets[-1][0].shape[1] == 1:
            raise ValueError("groups gives every row its own group, so there is no choice to learn")
        return cls(candidates.features, candidates.feature_names, buckets)

    def accuracy(self, flags: np.ndarray) -> float:
        """The weighted share of groups whose chosen row is flagged."""
        right = total = 0.0
        for rows, targets in self.buckets:
            weights = np.ones(len(rows)) if targets.weights is None else targets.weights
            right += weights @ flags[rows[np.arange(len(rows)), targets.y]]
            total += weights.sum()
        return float(right / total)

    def with_features(self, X: Any) -> "Choices":
        return replace(self, X=X)

    @property
    def classes(self) -> np.ndarray:
        return np.array([False, True])

    @property
    def class_totals(self) -> np.ndarray:
        totals = np.zeros(2)
        for rows, targets in self.buckets:
            weight = len(rows) if targets.weights is None else targets.weights.sum()
            totals += weight * np.array([rows.shape[1] - 1, 1])
        return totals

    def place(
        self, backend: Backend, cost: np.ndarray | None, label_features: np.ndarray | None
    ) -> Placed:
        matrix = backend.matrix(self.X)
        require_finite(backend, matrix, "features")
        shards = []
        for rows, targets in self.buckets:
            if rows.shape[1] == 1:
                continue  # a lone candidate has no loss
            flat = rows.ravel()
            adjacent = (np.diff(flat) == 1).all()
            part = matrix.take(
                slice(int(flat[0]), int(flat[-1]) + 1) if adjacent else backend.put(flat)
            )
            placed = placed_targets(backend, targets, arithmetic_dtype(matrix.dtype))
            shards.append(Shard(backend, part, placed, GroupHead(rows.shape[1])))
        return Placed(LocalShards(backend, tuple(shards)), shards[-1].head, matrix.dtype)


def placed_targets(backend: Backend, targets: Targets, dtype: np.dtype) -> Targets:
    placed = targets.converted(lambda array: backend.put(np.ascontiguousarray(array, dtype)))
    return replace(placed, y=backend.put(targets.y))
