"""How a table's columns become features, as learnt from the training file."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.lib.stride_tricks import as_strided

from gpulin.inputs.cells import Column, Distinct, Numbers, Spelling, cell_at, folded, loosely
from gpulin.inputs.frames import column_of, feature_labels, headings, stacked, vector_widths

LARGE_ENTRIES = 1 << 22
"""From here X stays column by column: to turn it costs a third of reading it, and gains nothing."""

SPARSE_WIDTH = 16
"""Features a column, from which X is kept sparse."""


@dataclass(frozen=True)
class FileForm:
    """How the training file was read. It settles whatever a later file leaves in doubt."""

    columns: np.ndarray  # the names of all; without a header, their numbers from 1
    target: str
    candidates: str | None
    header: bool
    delimiter: str | None
    decimal: str | None
    encoding: str | None
    missing: list[str]


class Categories(NamedTuple):
    flags: Any  # sparse, a column for each category
    missing: np.ndarray | None
    unseen: np.ndarray  # the rows whose category training never saw


@dataclass(frozen=True)
class Encoding:
    """The features are the columns of numbers, then each category, then the flags of gaps."""

    columns: np.ndarray  # names
    categories: dict[int, np.ndarray]  # of each column that has them, by its place
    fills: np.ndarray  # for each column's missing numbers; NaN if they are refused
    flagged: np.ndarray  # whether a column has a feature that says when it is missing

    @classmethod
    def of_numbers(cls, names: Sequence[str]) -> "Encoding":
        count = len(names)
        return cls(np.array(names, object), {}, np.full(count, np.nan), np.zeros(count, bool))

    def feature_names(self) -> list[str]:
        names = [name for j, name in enumerate(self.columns) if j not in self.categories]
        names += [f"{self.columns[j]}={c}" for j, own in self.categories.items() for c in own]
        return names + [f"{name} is missing" for name in self.columns[self.flagged]]

    def parsed(self, place: int, cells: Column, spelling: Spelling) -> Numbers | Categories:
        if place in self.categories:
            return _one_hot(Distinct.of(cells), self.categories[place], spelling)
        numbers = Numbers.of(cells, spelling)
        if numbers.missing is not None and np.isnan(self.fills[place]):
            return numbers._replace(bad=np.flatnonzero(~np.isfinite(numbers.values)))
        return numbers

    def matrix(self, columns: Sequence[Numbers | Categories]) -> Any:
        """X, from columns that have no bad cell."""
        numbers = [
            own.values if own.missing is None else np.where(own.missing, float(fill), own.values)
            for own, fill in zip(columns, self.fills, strict=True)
            if isinstance(own, Numbers)
        ]
        blocks = [own.flags for own in columns if isinstance(own, Categories)]
        n = len(numbers[0]) if numbers else blocks[0].shape[0]
        gaps = [columns[j].missing for j in np.flatnonzero(self.flagged).tolist()]
        flags = [np.zeros(n, bool) if own is None else own for own in gaps]
        if sum(block.shape[1] for block in blocks) < SPARSE_WIDTH * len(columns):
            categories = [own for block in blocks for own in block.toarray("F").T]
            return side_by_side(numbers + categories + flags)
        parts = [
            *([side_by_side(numbers)] if numbers else []),
            *blocks,
            *(f[:, None] for f in flags),
        ]
        return scipy.sparse.hstack([*map(scipy.sparse.csr_array, parts)], "csr", np.float64)

    def of_frame(self, frame: Any, form: FileForm) -> Any:
        """X for a data frame that has the training file's columns; anything else as it is."""
        if (names := feature_labels(frame)) is None:
            return frame
        if form.header and any(isinstance(name, str) for name in names):
            if names == self.feature_names() != list(self.columns):
                return frame
            try:
                places = places_by_name([str(name) for name in names], self.columns)
            except ValueError as error:
                raise ValueError(f"X does not match the feature names: {error}") from None
        else:
            known = [list(self.columns), list(form.columns)]
            known.append([name for name in form.columns if name != form.target])
            if (order := next((own for own in known if len(own) == len(names)), None)) is None:
                raise ValueError(f"X has {len(names)} columns, and the fit's file {len(known[1])}")
            places = places_by_name(order, self.columns)
        cells = _columns_at(frame, places)
        spelling = Spelling(form.decimal, form.missing)
        columns = [self.parsed(k, cells[j], spelling) for k, j in enumerate(places)]
        for own, j in zip(columns, places, strict=True):
            if isinstance(own, Numbers) and own.bad is not None:
                found = f"{cell_at(cells[j], own.bad[0])!r} in row {own.bad[0]}"
                raise ValueError(f"column {names[j]!r} must hold finite numbers, but has {found}")
        return self.matrix(columns)


def _columns_at(frame: Any, places: list[int]) -> dict[int, np.ndarray]:
    """By their places among the `feature_labels`."""
    widths, wanted, first = vector_widths(frame), set(places), 0
    cells: dict[int, np.ndarray] = {}
    for j in range(len(headings(frame) or ())):
        if j in widths:
            cells.update(enumerate(stacked(column_of(frame, j), "X").T, first))
        elif first in wanted:
            cells[first] = np.asarray(column_of(frame, j))
        first += widths.get(j, 1)
    return cells


def _one_hot(cells: Distinct, categories: np.ndarray, spelling: Spelling) -> Categories:
    """A cell that is no category may be one in another letter case, or 7 for 007."""
    from sklearn.preprocessing import OneHotEncoder

    texts, known = [spelling.text(value) for value in cells.values], set(categories)
    if not known.issuperset(filter(None, texts)):
        keys = Counter(map(loosely, categories))
        alike = {key: own for own in categories if keys[key := loosely(own)] == 1}
        texts = [t if t is None or t in known else alike.get(loosely(t), t) for t in texts]
    encoder = OneHotEncoder(categories=[categories], handle_unknown="ignore", dtype=bool)
    flags = encoder.fit_transform(np.array([text or "" for text in texts], object)[:, None])
    missing = np.array([text is None for text in texts])
    unseen = np.flatnonzero((~missing & (np.diff(flags.indptr) == 0))[cells.codes])
    gaps = missing[cells.codes]
    return Categories(flags[cells.codes], gaps if gaps.any() else None, unseen)


def side_by_side(columns: list[np.ndarray]) -> np.ndarray:
    """In float32 if that holds every column exactly, and they are not all flags."""
    types, first = {column.dtype for column in columns}, columns[0]
    dtype = np.result_type(np.float32, *types) if types - {np.dtype(bool)} else np.dtype(float)
    if len(first) * len(columns) < LARGE_ENTRIES:
        return np.ascontiguousarray(np.array(columns, dtype).T)
    steps = np.diff([column.ctypes.data for column in columns])
    shared = all(c.base is first.base is not None and c.strides == first.strides for c in columns)
    if shared and types == {dtype} and len(set(steps)) == 1 and steps[0] > 0:
        # The reader has laid them out as a matrix already.
        return as_strided(first, (len(first), len(columns)), (*first.strides, steps[0]))
    return np.array(columns, dtype).T


def places_by_name(names: Sequence[str], wanted: Any) -> list[int]:
    """In any letter case, where that leaves no doubt."""
    exact, loose, own = Counter(names), Counter(map(folded, names)), set(wanted)
    places = {folded(name): j for j, name in enumerate(names)}
    places |= {name: j for j, name in enumerate(names)}
    found, missing = [], []
    for name in wanted:
        key, counts = (name, exact) if name in exact else (folded(name), loose)
        if counts[key] > 1:
            raise ValueError(f"{counts[key]} columns are named {name!r}")
        if counts[key] and (name in exact or names[places[key]] not in own):
            found.append(places[key])
        else:
            missing.append(name)
    if missing:
        raise ValueError(f"it lacks the training file's column {some_of(map(repr, missing))}")
    return found


def some_of(items: Any) -> str:
    """A list for a message, cut short if it is long."""
    shown = list(items)
    return ", ".join(shown if len(shown) <= 12 else [*shown[:8], "...", *shown[-3:]])
