"""Candidates as training data."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpulin.backends.base import Backend
from gpulin.backends.heads import GroupHead
from gpulin.inputs.candidates import Candidates
from gpulin.inputs.labels import check_weights
from gpulin.losses import Targets
from gpulin.shards.part import Extent, Part
from gpulin.shards.placing import Placed, Placement, place


@dataclass(frozen=True)
class Choices:
    """Candidates, and the one chosen in each group."""

    X: Any
    feature_names: np.ndarray | None
    buckets: list[tuple[np.ndarray, Targets]]  # for each group size: rows, and host targets
    numbers: list[np.ndarray]  # of each bucket's groups

    @classmethod
    def checked(cls, candidates: Candidates, chosen: Any, sample_weight: Any) -> "Choices":
        flags = candidates.check_chosen(chosen)
        by_group = np.shape(sample_weight) == (candidates.group_count,)
        weights = check_weights(sample_weight, candidates.group_count if by_group else len(flags))
        buckets, by_size = [], candidates.by_size()
        for groups, rows in by_size:
            y = candidates.chosen_places(flags, rows)
            weighing = groups if by_group else rows[np.arange(len(y)), y]
            cost = None if candidates.cost is None else candidates.cost[rows]
            own_weights = None if weights is None else weights[weighing]
            buckets.append((rows, Targets(y, own_weights, cost=cost, cost_by_row=True)))
        if buckets[-1][0].shape[1] == 1:
            raise ValueError("groups gives every row its own group, so there is no choice to learn")
        return cls(candidates.features, candidates.feature_names, buckets, [g for g, _ in by_size])

    def strata(self) -> np.ndarray:
        return np.zeros(sum(map(len, self.numbers)), np.int8)

    def one_a_group(self, values: np.ndarray) -> np.ndarray:
        """From one a row, each group's first."""
        if values.shape != (self.X.shape[0],):
            return values
        first = np.empty(len(self.strata()), np.intp)
        for numbers, (rows, _) in zip(self.numbers, self.buckets, strict=True):
            first[numbers] = rows[:, 0]
        return values[first]

    def subset(self, groups: np.ndarray) -> "Choices":
        buckets, kept_numbers = [], []
        for numbers, (rows, targets) in zip(self.numbers, self.buckets, strict=True):
            if len(kept := np.flatnonzero(np.isin(numbers, groups))):
                buckets.append((rows[kept], targets[kept]))
                kept_numbers.append(numbers[kept])
        return replace(self, buckets=buckets, numbers=kept_numbers)

    def weighted(self, class_weight: Any) -> "Choices":
        """There are no classes, and a `Formulation` refuses weights for them."""
        return self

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

    @property
    def extent(self) -> Extent:
        return Extent.of(self.X)

    @property
    def soft(self) -> bool:
        return False

    def place(self, backend: Backend, placement: Placement) -> Placed:
        parts = []
        for rows, targets in self.buckets:
            flat = rows.ravel()
            adjacent = (np.diff(flat) == 1).all()
            taken = range(int(flat[0]), int(flat[-1]) + 1) if adjacent else flat
            parts.append(Part(self.X, taken, targets, GroupHead(rows.shape[1])))
        if (
            parts[0].head.span == 1 < len(parts)
        ):  # a lone candidate has no loss, so it is only checked
            place(backend, [parts.pop(0)], placement, "features")
        return place(backend, parts, placement, "features")
