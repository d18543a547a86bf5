"""Examples that each offer their own candidates, with a feature row Ψ(x, y) for every one."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from gpulin.arrays import on_host
from gpulin.inputs.features import check_features, column_names
from gpulin.inputs.labels import numbers, without_missing


class Candidates:
    """One row of `features` for each offered candidate.

    Parameters
    ----------
    features : array or sparse matrix of shape (rows, p)
    groups : the example that each row belongs to: any sortable values, in any order
    cost : optional target margin of each row against its group's chosen one, for the hinge
    """

    def __init__(self, features: Any, groups: Any, cost: Any = None) -> None:
        self.feature_names = column_names(features)
        self.features = check_features(features, "features")
        self.shape: tuple[int, int] = tuple(self.features.shape)
        self.groups = self._one_a_row(without_missing(groups, "groups"), "groups")
        self.cost = None if cost is None else self._one_a_row(numbers(cost, "cost"), "cost")
        if self.cost is not None and (self.cost < 0).any():
            raise ValueError(f"cost is negative in row {int(np.argmax(self.cost < 0))}")
        self._order, self._starts = _sorted_runs(self.groups)

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def group_count(self) -> int:
        return len(self._starts)

    @classmethod
    def from_function(
        cls,
        psi: Callable[[Any, Any], Any],
        examples: Iterable[Any],
        labels: Iterable[Any] | Callable[[Any], Iterable[Any]],
        *,
        feature_names: Iterable[str] | None = None,
    ) -> "Candidates":
        """Call `psi(x, y)`, which returns a vector or a dict, for each example and label.

        `labels` is the same for all examples, or a function of one. Rows come in that order, with
        the example's position as their group. Dicts give sparse rows; pass a fitted trainer's
        `feature_names_in_` to get its columns, leaving out features that it never saw.
        """
        fixed = None if callable(labels) else list(labels)
        rows, groups = [], []
        for group, x in enumerate(examples):
            offered = [psi(x, y) for y in (labels(x) if callable(labels) else fixed or ())]
            if not offered:
                raise ValueError(f"labels offers no candidate for example {group}")
            rows += offered
            groups += [group] * len(offered)
        if not rows or not isinstance(rows[0], Mapping):
            return cls(rows, groups)

        from sklearn.feature_extraction import DictVectorizer

        named = [{str(key): value for key, value in row.items()} for row in rows]
        known = named if feature_names is None else [dict.fromkeys(feature_names, 1)]
        vectorizer = DictVectorizer(sort=feature_names is None).fit(known)
        candidates = cls(vectorizer.transform(named), groups)
        candidates.feature_names = np.array(vectorizer.feature_names_, dtype=object)
        return candidates

    def by_size(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each group size: the numbers of its groups, and their rows, (groups, size).

        Groups are numbered in the sorted order of their names. Groups of one size form an ordinary
        score matrix, so every loss applies to them unchanged.
        """
        sizes = np.diff(self._starts, append=len(self))
        order, starts = _sorted_runs(sizes)
        buckets = []
        for members in np.split(np.arange(len(sizes)) if order is None else order, starts[1:]):
            rows = self._starts[members, None] + np.arange(sizes[members[0]])
            buckets.append((members, rows if self._order is None else self._order[rows]))
        return buckets

    def group_numbers(self) -> np.ndarray:
        """Of each row."""
        return np.unique(self.groups, return_inverse=True)[1]

    def of_groups(self, numbers: np.ndarray) -> tuple["Candidates", np.ndarray]:
        """Only these groups, and which rows they have."""
        rows = np.flatnonzero(np.isin(self.group_numbers(), numbers))
        cost = None if self.cost is None else self.cost[rows]
        return Candidates(self.features[rows], self.groups[rows], cost), rows

    def name_of(self, row: int) -> Any:
        """Of its group."""
        return self.groups[row : row + 1].tolist()[0]

    def check_chosen(self, chosen: Any) -> np.ndarray:
        """A flag, count or share for each row."""
        counts = self._one_a_row(on_host(chosen), "chosen")
        if counts.dtype != bool and ((counts := numbers(counts, "chosen")) < 0).any():
            row = int(np.argmax(counts < 0))
            raise ValueError(f"chosen must hold flags or counts, but is negative in row {row}")
        return counts

    def _one_a_row(self, values: np.ndarray, name: str) -> np.ndarray:
        if values.shape != (len(self),):
            raise ValueError(
                f"{name} must have shape ({len(self)},), one for each row of features; "
                f"got {values.shape}"
            )
        return values


def _sorted_runs(values: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
    """The order that sorts them, or None if they are sorted, and where each run then starts."""
    if values.dtype.kind == "f" and (values != values).any():
        raise ValueError("groups contains NaN")
    try:
        order = None if (values[1:] >= values[:-1]).all() else np.argsort(values, kind="stable")
    except TypeError as error:
        raise ValueError(f"groups has values of mixed types: {error}") from error
    ordered = values if order is None else values[order]
    return order, np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]]))
