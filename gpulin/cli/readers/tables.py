"""From a table's cells to X, labels and weights, or to a list of all that is wrong with them."""

import warnings
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from gpulin.cli.readers.columns import Heading, Roles, assign_roles
from gpulin.cli.readers.dataset import Dataset, Features, Request
from gpulin.cli.readers.faults import MOST_FAULTS, BadCells, Faults, explained, shown
from gpulin.cli.readers.kinds import learn_encoding
from gpulin.cli.readers.labels import as_typed, read_counts, read_labels, typed_texts
from gpulin.inputs.cells import Column, Distinct, Numbers, Spelling
from gpulin.inputs.encoding import Categories, Encoding, FileForm, some_of


class Cells(NamedTuple):
    columns: dict[int, Column]  # those that have a role; the `typed` ones are `Distinct`
    places: Callable[[list[int]], list[str]]  # of rows, which ascend, for a message
    faults: list[str]
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None


class Table(Protocol):
    @property
    def heading(self) -> Heading: ...

    def read(self, roles: Roles) -> Cells: ...


def read_table(table: Table, request: Request) -> Dataset:
    heading, features = table.heading, request.features
    roles, names = assign_roles(heading, request), heading.names
    cells = table.read(roles)
    missing = [*request.missing, *(features.form.missing if features and features.form else ())]
    spelling = Spelling(cells.decimal, missing)
    notes: list[str] = []
    if features is None:
        encoding, parsed, notes = learn_encoding(names, cells.columns, roles, spelling)
    else:
        encoding, places = features.columns, enumerate(roles.columns)
        parsed = {j: encoding.parsed(k, cells.columns[j], spelling) for k, j in places}
    typed = {j: Distinct.of(cells.columns[j]) for j in roles.typed}
    weights = None if roles.weights is None else Numbers.of(cells.columns[roles.weights], spelling)

    bad, faults, labels = (
        _bad_cells(roles, parsed, typed, weights, not features),
        cells.faults,
        None,
    )
    if (j := roles.target) is not None:
        labels = (read_counts if request.candidates else read_labels)(
            j, typed[j], request, spelling
        )
        bad, faults = [*bad, labels.bad], [*faults[:MOST_FAULTS], *labels.faults]
    if faults := faults + explained(bad, cells.columns, names, cells.places):
        raise Faults(faults)

    if features is None:
        features = _features(encoding, heading, roles, cells, missing)
    else:
        _warn_of_novelties(parsed, cells, names, encoding.flagged)
    by_row = [
        encoding.matrix(list(parsed.values())),
        labels and labels.y,
        weights and weights.values,
    ]
    by_row += [None if j is None else as_typed(typed[j]) for j in (roles.groups, roles.candidates)]
    if labels and len(labels.dropped):
        rows = np.delete(np.arange(len(labels.y)), labels.dropped)
        by_row = [A if A is None else A[rows] for A in by_row]
        notes.append(f"left out: {len(labels.dropped):,} rows that have no label")
    X, y, row_weights, groups, offers = by_row
    target = None if roles.target is None else names[roles.target]
    kept = [(names[j], typed_texts(typed[j])[typed[j].codes]) for j in roles.kept]
    return Dataset(
        X,
        y,
        features,
        target,
        row_weights,
        groups=groups,
        candidates=offers,
        kept=kept,
        notes=notes,
    )


def _bad_cells(
    roles: Roles,
    parsed: dict[int, Numbers | Categories],
    typed: dict[int, Distinct],
    weights: Numbers | None,
    training: bool,
) -> list[BadCells]:
    advice = "see --missing, --categorical or --ignore" * training
    bad = [
        BadCells(j, own.bad, "is not a finite number", advice)
        for j, own in parsed.items()
        if isinstance(own, Numbers) and own.bad is not None
    ]
    if roles.weights is not None and weights:
        rows = np.flatnonzero(~((weights.values >= 0) & (weights.values < np.inf)))
        bad.append(BadCells(roles.weights, rows, "is not a weight of 0 or more"))
    for j, own in typed.items():
        if j in (roles.groups, roles.candidates):
            bad.append(
                BadCells(j, np.flatnonzero((typed_texts(own) == "")[own.codes]), "is no group")
            )
    return bad


def _features(
    encoding: Encoding, heading: Heading, roles: Roles, cells: Cells, missing: list[str]
) -> Features:
    assert roles.target is not None
    names, own_names = heading.names, encoding.feature_names()
    offers = None if roles.candidates is None else names[roles.candidates]
    reading = heading.named, cells.delimiter, cells.decimal, cells.encoding, missing
    form = FileForm(np.array(names, object), names[roles.target], offers, *reading)
    named = tuple(own_names) if heading.named else None
    return Features(len(own_names), named, encoding=encoding, form=form)


def _warn_of_novelties(
    parsed: dict[int, Numbers | Categories], cells: Cells, names: list[str], flagged: np.ndarray
) -> None:
    unseen, gaps = [], []
    for (j, own), expects_gaps in zip(parsed.items(), flagged, strict=True):
        if isinstance(own, Categories) and len(rows := own.unseen):
            unseen.append(
                f"{names[j]!r} ({len(rows):,} rows, as {shown(cells.columns[j], rows[0])})"
            )
        if own.missing is not None and not expects_gaps:
            gaps.append(repr(names[j]))
    if unseen:
        message = f"categories that training never saw count as none: {some_of(unseen)}"
        warnings.warn(message, stacklevel=1)
    if gaps:
        message = f"training had no missing value in {some_of(gaps)}; numbers get its mean"
        warnings.warn(message, stacklevel=1)
