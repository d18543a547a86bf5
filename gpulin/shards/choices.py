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
    """Candidates, and what was chosen in each group.

    A group's counts become a soft label, weighted by their total.
    """

    X: Any
    feature_names: np.ndarray | None
    buckets: list[tuple[np.ndarray, Targets]]  # for each group size: rows, and host targets
    numbers: list[np.ndarray]  # of each bucket's groups
    irregular: str = ""  # a group that has not exactly one flag, for a message

    @classmethod
    def checked(cls, candidates: Candidates, chosen: Any, sample_weight: Any) -> "Choices":
        counts, by_size = candidates.check_chosen(chosen), candidates.by_size()
        if by_size[-1][1].shape[1] == 1:
            raise ValueError("groups gives every row its own group, so there is no choice to learn")
        if not counts.any():
            raise ValueError("chosen is 0 in every row, so there is no choice to learn")
        by_group = np.shape(sample_weight) == (candidates.group_count,)
        weights = check_weights(sample_weight, candidates.group_count if by_group else len(counts))
        tables = [counts[rows] for _, rows in by_size]
        marked = [np.count_nonzero(table, axis=1) for table in tables]
        soft, buckets, irregular = any((marks > 1).any() for marks in marked), [], ""
        for (groups, rows), table, marks in zip(by_size, tables, marked, strict=True):
            if (odd := (marks != 1) | (table.sum(axis=1) != 1)).any():
                group = int(odd.argmax())
                held = marks[group] if marks[group] != 1 else f"{table[group].sum():g}"
                irregular = f"group {candidates.name_of(rows[group, 0])!r} has {held}"
            if weights is not None:
                table = table * (weights[groups, None] if by_group else weights[rows])
            totals, shares = table.sum(axis=1, dtype=np.float64), None
            if soft:
                shares = table / np.where(totals > 0, totals, 1)[:, None]
            cost = None if candidates.cost is None else candidates.cost[rows]
            own_weights = totals if weights is not None or odd.any() else None
            y = table.argmax(axis=1).astype(np.int32)
            buckets.append((rows, Targets(y, own_weights, shares, cost=cost, cost_by_row=True)))
        numbers = [groups for groups, _ in by_size]
        return cls(candidates.features, candidates.feature_names, buckets, numbers, irregular)

    def strata(self) -> np.ndarray:
        return np.zeros(sum(map(len, self.numbers)), np.int8)

    def with_a_choice(self) -> np.ndarray:
        """The numbers of the groups that have any weight."""
        weights = (targets.weights for _, targets in self.buckets)
        pairs = zip(self.numbers, weights, strict=True)
        return np.sort(np.concatenate([g if w is None else g[w > 0] for g, w in pairs]))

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
        """The weighted share of the choices that fell on a flagged row."""
        right = 0.0
        for rows, targets in self.buckets:
            hits = flags[rows[np.arange(len(rows)), targets.y]]
            if targets.soft_labels is not None:
                hits = (targets.soft_labels * flags[rows]).sum(axis=1)
            right += hits.sum() if targets.weights is None else targets.weights @ hits
        return float(right / self.class_totals[1])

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
        return self.buckets[0][1].soft_labels is not None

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
