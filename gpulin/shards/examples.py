"""Checked training data."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from gpulin.arrays import is_on_device, on_host
from gpulin.backends import select
from gpulin.backends.base import Backend
from gpulin.backends.numpy import NUMPY
from gpulin.inputs.features import check_features, column_names
from gpulin.inputs.labels import (
    check_labels,
    check_soft_labels,
    check_weights,
    class_multipliers,
    classes_and_indices,
    indices_among,
    places_among,
)
from gpulin.losses import Targets
from gpulin.shards.part import Extent, Part
from gpulin.shards.placing import Placed, Placement, place


class Examples(Protocol):
    """Checked training data of any kind."""

    @property
    def extent(self) -> Extent: ...

    @property
    def feature_names(self) -> np.ndarray | None: ...

    @property
    def classes(self) -> np.ndarray: ...

    @property
    def class_totals(self) -> np.ndarray:
        """The total row weight of each class, class weights included."""

    @property
    def soft(self) -> bool:
        """Whether each label is a row of probabilities."""

    def place(self, backend: Backend, placement: Placement) -> Placed: ...


class LocalExamples(Examples, Protocol):
    """Examples in this process. X is an array, or a `Matrix` once it is on a card."""

    @property
    def X(self) -> Any: ...

    def with_features(self, X: Any) -> Self:
        """The same examples, with X moved elsewhere."""


Local = TypeVar("Local", bound=LocalExamples)


@contextmanager
def on_backend(
    name: str, outputs: int, sets: Sequence[Local]
) -> Iterator[tuple[Backend, list[Local]]]:
    """The backend for these sets of examples, ready for a solver, and the sets as it takes them."""
    X = sets[0].X
    backend: Backend = NUMPY
    if not is_on_device(X):
        work = sum(s.extent.stored * max(outputs, 4) + s.extent.rows * len(s.classes) for s in sets)
        backend = select.choose(name, work)
    elif select.requested(name) == "numpy":
        X = None
    # A card's solver may run on the host.
    with select.running(X, backend) as backend, select.working(backend), NUMPY.working():
        yield backend, [within_reach(backend, examples) for examples in sets]


def within_reach(backend: Backend, examples: Local) -> Local:
    """Device data as the card's `Matrix`, or on the host for NumPy. Host data stay as they are."""
    if not is_on_device(X := examples.X):
        return examples
    return examples.with_features(on_host(X) if backend is NUMPY else backend.matrix(X))


@dataclass(frozen=True)
class LabelledRows:
    X: Any
    feature_names: np.ndarray | None
    classes: np.ndarray
    targets: Targets  # on the host
    rows: np.ndarray | None = None  # of X, if these are only some of them

    @classmethod
    def checked(
        cls, X: Any, y: Any, sample_weight: Any, classes: np.ndarray | None
    ) -> "LabelledRows":
        return cls.labelled(check_features(X), column_names(X), y, sample_weight, classes)

    @classmethod
    def labelled(
        cls, X: Any, names: Any, y: Any, sample_weight: Any, classes: np.ndarray | None
    ) -> "LabelledRows":
        """Of an X that is checked already."""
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

    def among(self, classes: np.ndarray) -> "LabelledRows":
        """With these classes, which include the present ones."""
        y = indices_among(classes, self.classes)[self.targets.y]
        return replace(self, classes=classes, targets=replace(self.targets, y=y))

    def subset(self, rows: np.ndarray) -> "LabelledRows":
        numbers = rows if self.rows is None else self.rows[rows]
        return replace(self, targets=self.targets[rows], rows=numbers)

    def with_weight(self) -> "LabelledRows":
        weights = self.targets.weights
        return self if weights is None or weights.all() else self.subset(np.flatnonzero(weights))

    def strata(self) -> np.ndarray:
        return self.targets.y

    def held_out(self, validation: Any) -> "LabelledRows":
        """Rows to score a model of these examples on. A label that they lack has no weight."""
        other = LabelledRows.checked(validation[0], validation[1], None, None)
        names, own_names = other.feature_names, self.feature_names
        renamed = not (names is None or own_names is None or np.array_equal(names, own_names))
        if renamed or other.X.shape[1] != self.X.shape[1]:
            raise ValueError(f"validation must have the same {self.X.shape[1]} features as X")
        places = places_among(self.classes, other.classes)
        if (places < 0).all():
            raise ValueError("validation has none of the labels of y")
        y = places[other.targets.y]
        return replace(other, classes=self.classes, targets=Targets(y.clip(0), (y >= 0) * 1.0))

    def with_features(self, X: Any) -> "LabelledRows":
        return replace(self, X=X)

    def weighted(self, class_weight: Any) -> "LabelledRows":
        if class_weight is None:
            return self
        return self.scaled(class_multipliers(class_weight, self.classes, self.class_totals))

    def scaled(self, multipliers: np.ndarray) -> "LabelledRows":
        """With each row's weight multiplied by its class's."""
        y, weights, table = self.targets.y, self.targets.weights, self.targets.soft_labels
        factors = multipliers[y] if table is None else table @ multipliers
        weights = factors if weights is None else weights * factors
        return replace(self, targets=replace(self.targets, weights=weights))

    @property
    def extent(self) -> Extent:
        return Extent.of(self.X)

    @property
    def soft(self) -> bool:
        return self.targets.soft_labels is not None

    @property
    def class_totals(self) -> np.ndarray:
        y, weights, table = self.targets.y, self.targets.weights, self.targets.soft_labels
        if table is None:
            return np.bincount(y, weights, len(self.classes)).astype(np.float64)
        return table.sum(axis=0) if weights is None else weights @ table

    def part(self) -> Part:
        return Part(
            self.X, range(self.X.shape[0]) if self.rows is None else self.rows, self.targets
        )

    def place(self, backend: Backend, placement: Placement) -> Placed:
        return place(backend, [self.part()], placement)
