"""From a table's cells to X, labels and weights, or to a list of all that is wrong with them."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpulin.cli.readers.columns import Heading, Roles, assign_roles
from gpulin.cli.readers.dataset import MOST_FAULTS, Dataset, Faults, Features, Request
from gpulin.cli.readers.kinds import learn_encoding
from gpulin.cli.readers.labels import count_in, labels_of, twin_labels, typed_texts
from gpulin.inputs.cells import NO_LABEL, Column, Distinct, Numbers, Spelling, cell_at
from gpulin.inputs.encoding import Categories, FileForm, some_of

PLACES_IN_A_FAULT = 5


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


class _Fault(NamedTuple):
    column: int
    rows: np.ndarray
    cause: str


def read_table(table: Table, request: Request) -> Dataset:
    roles, names, features = (
        assign_roles(table.heading, request),
        table.heading.names,
        request.features,
    )
    cells = table.read(roles)
    if cells.faults and not len(Distinct.of(cells.columns[roles.columns[0]]).codes):
        raise Faults(cells.faults[:MOST_FAULTS])
    missing = [*request.missing, *(features.form.missing if features and features.form else ())]
    spelling = Spelling(cells.decimal, missing)
    notes: list[str] = []
    if features is None:
        encoding, parsed, notes = learn_encoding(names, cells.columns, roles, spelling)
    else:
        encoding, places = features.columns, enumerate(roles.columns)
        parsed = {j: encoding.parsed(k, cells.columns[j], spelling) for k, j in places}
    weights = None if roles.weights is None else Numbers.of(cells.columns[roles.weights], spelling)

    advice = "; see --missing, --categorical or --ignore" * (not features)
    faults = [
        _Fault(j, own.bad, f"is not a finite number{advice}")
        for j, own in parsed.items()
        if isinstance(own, Numbers) and own.bad is not None
    ]
    if roles.weights is not None and weights:
        rows = np.flatnonzero(~((weights.values >= 0) & (weights.values < np.inf)))
        faults.append(_Fault(roles.weights, rows, "is not a weight of 0 or more"))
    typed = {j: Distinct.of(cells.columns[j]) for j in roles.typed}
    texts = {j: np.array(typed_texts(own), object)[own.codes] for j, own in typed.items()}
    for j in [j for j in texts if j in (roles.groups, roles.candidates)]:
        faults.append(_Fault(j, np.flatnonzero(texts[j] == ""), "is no group"))
    y, labelled, messages = None, None, cells.faults
    if roles.target is not None:
        read_labels = _counts if request.candidates else _labels
        y, labelled, more = read_labels(roles.target, typed[roles.target], request, spelling)
        faults += [fault for fault in more if isinstance(fault, _Fault)]
        messages = messages + [fault for fault in more if isinstance(fault, str)]
    if messages := messages + _explained([f for f in faults if len(f.rows)], cells, names):
        raise Faults(messages)

    target = None if roles.target is None else names[roles.target]
    if features is None:
        assert target is not None
        offers = None if roles.candidates is None else names[roles.candidates]
        reading = table.heading.named, cells.delimiter, cells.decimal, cells.encoding, missing
        form = FileForm(np.array(names, object), target, offers, *reading)
        own_names = encoding.feature_names()
        named = tuple(own_names) if table.heading.named else None
        features = Features(len(own_names), named, encoding=encoding, form=form)
    else:
        _warn_of_novelties(parsed, cells, names, encoding.flagged)
    X = encoding.matrix([parsed[j] for j in roles.columns if j in parsed])
    by_row = [X, None if weights is None else weights.values]
    for k in (roles.groups, roles.candidates):
        by_row.append(None if k is None else labels_of(typed_texts(typed[k]), typed[k].codes))
    if labelled is not None:
        by_row = [A if A is None else A[labelled] for A in by_row]
        notes.append(f"left out: {np.count_nonzero(~labelled):,} rows that have no label")
    kept = [(names[j], texts[j]) for j in roles.kept]
    X, row_weights, groups, offered = by_row
    return Dataset(X, y, features, target, row_weights, None, groups, offered, None, kept, notes)


def _labels(
    column: int, cells: Distinct, request: Request, spelling: Spelling
) -> tuple[np.ndarray, np.ndarray | None, list[Any]]:
    """The labels, the rows that have one if some are dropped, and the faults."""
    texts, training = typed_texts(cells), request.features is None
    doubted = not request.verbatim and (training or request.drop_unlabelled)
    absent = {*NO_LABEL, *spelling.missing} if doubted else {""}
    unlabelled = np.array([text in absent for text in texts])[cells.codes]
    faults: list[Any] = []
    if unlabelled.any() and (unlabelled.all() or not request.drop_unlabelled):
        advice = "; --drop-unlabelled leaves such rows out, and --verbatim makes a word a class"
        faults.append(_Fault(column, np.flatnonzero(unlabelled), "is no label" + advice * training))
    present = {text for text, count in zip(texts, cells.counts(), strict=True) if count} - absent
    if training and not request.verbatim and (twins := twin_labels(present, spelling.decimal)):
        faults.append(
            f"the labels {some_of(twins)} are the same number; spell each one way, or give "
            "--verbatim to keep them apart"
        )
    labelled = ~unlabelled if unlabelled.any() else None
    return labels_of(texts, cells.codes[~unlabelled]), labelled, faults


def _counts(
    column: int, cells: Distinct, request: Request, spelling: Spelling
) -> tuple[np.ndarray, None, list[Any]]:
    """As `_labels`, for candidates."""
    counts = np.array([count_in(text, spelling.decimal) for text in typed_texts(cells)], float)
    counts = counts[cells.codes]
    return counts, None, [_Fault(column, np.flatnonzero(np.isnan(counts)), "is no flag or count")]


def _explained(faults: list[_Fault], cells: Cells, names: list[str]) -> list[str]:
    """A line for each column, in the order of their first faults."""
    shown = sorted(faults, key=lambda fault: fault.rows[0])[:MOST_FAULTS]
    rows = sorted({int(row) for fault in shown for row in fault.rows[:PLACES_IN_A_FAULT]})
    places, lines = dict(zip(rows, cells.places(rows) if rows else [], strict=True)), []
    for column, at, cause in shown:
        first, *others = (
            (places[row], _shown(cells.columns[column], row)) for row in at[:PLACES_IN_A_FAULT]
        )
        more = [f"{found} in {place}" for place, found in others]
        more += [f"{len(at) - PLACES_IN_A_FAULT:,} more"] * (len(at) > PLACES_IN_A_FAULT)
        also = f" (also {', '.join(more)})" * bool(more)
        what, _, advice = cause.partition(";")
        lines.append(f"{first[0]}, column {names[column]!r}: {first[1]} {what}{also}{_}{advice}")
    hidden = len(faults) - len(shown)
    return lines + [f"{hidden:,} more columns have faults"] * bool(hidden)


def _shown(cells: Column, row: int) -> str:
    value = cells.values[cells.codes[row]] if isinstance(cells, Distinct) else cells[row]
    if value is None or value != value:
        return "a missing value"
    return repr(text[:60]) if (text := cell_at(cells, row).strip()) else "an empty cell"


def _warn_of_novelties(
    parsed: dict[int, Numbers | Categories], cells: Cells, names: list[str], flagged: np.ndarray
) -> None:
    unseen = [
        f"{names[j]!r} ({len(own.unseen):,} rows, as {_shown(cells.columns[j], own.unseen[0])})"
        for j, own in parsed.items()
        if isinstance(own, Categories) and len(own.unseen)
    ]
    if unseen:
        warnings.warn(
            f"categories that training never saw count as none: {some_of(unseen)}", stacklevel=1
        )
    pairs = zip(parsed.items(), flagged, strict=True)
    if gaps := [
        repr(names[j]) for (j, own), known in pairs if own.missing is not None and not known
    ]:
        message = f"training had no missing value in {some_of(gaps)}; numbers get its mean"
        warnings.warn(message, stacklevel=1)
