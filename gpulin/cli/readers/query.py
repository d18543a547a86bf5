"""One DuckDB query that turns a table's cells into X, labels and weights."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpulin.cli.readers.columns import Roles, folded
from gpulin.cli.readers.dataset import Dataset

try:
    import duckdb
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'CSV and Parquet files need DuckDB: in gpulin\'s folder, run pip install ".[tables]"'
    ) from error

DuckDBError = duckdb.Error
SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
WHOLE_NUMBER = re.compile("0|-?[1-9][0-9]{0,17}")
"""Spelt as Python prints it, so that nothing is lost by making it an integer."""

CACHED_ENTRIES = 1 << 17
"""Columns become rows in blocks that stay in the cache."""


@dataclass
class Fault(Exception):
    """The first bad cell. Its column is None if it lies outside the table."""

    row: int
    column: int | None
    all_rows: bool = False

    def cause(self, name: str, found: str | None) -> str:
        if not found or found.isspace():
            return f"column {name!r} is empty"
        advice = "; name it with --target, or leave it out with --ignore" * self.all_rows
        return f"column {name!r}: {found[:60]!r} is not a finite number{advice}"


@contextmanager
def connect() -> Iterator[Any]:
    offline: dict[str, Any] = {"autoinstall_known_extensions": False, "temp_directory": ""}
    try:
        with duckdb.connect(config=offline) as connection:
            connection.execute("SET enable_progress_bar = false")
            yield connection
    except duckdb.Error as error:
        raise ValueError(str(error).splitlines()[0]) from error
    except RuntimeError as error:
        if str(error) == "Query interrupted":  # how DuckDB reports Ctrl-C
            raise KeyboardInterrupt from None
        raise


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def trimmed(text: str) -> str:
    return f"trim({text}, '{SPACES}\t\r\n')"


def as_number(text: str, mark: str | None) -> str:
    """SQL for the number in a cell, or NULL. The other mark groups thousands if `mark` is known."""
    # Under decimal commas a point becomes ?, so that no cast takes it for a decimal point.
    plain = f"replace(replace({text}, '.', '?'), ',', '.')" if mark == "," else text
    group = "[" + SPACES + {",": "?", ".": ",", None: ""}[mark] + "]"
    spelling = rf"[-+−]?(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)(\.\d*)?([eE][-+]?\d+)?"
    digits = f"replace(regexp_replace({plain}, '{group}', '', 'g'), '−', '-')"
    return f"""coalesce(TRY_CAST({plain} AS DOUBLE), CASE
        WHEN regexp_full_match({text}, '(?i) *true *') THEN 1
        WHEN regexp_full_match({text}, '(?i) *false *') THEN 0
        WHEN regexp_full_match({trimmed(plain)}, '{spelling}') THEN CAST({digits} AS DOUBLE) END)"""


def fetch_dataset(
    connection: Any,
    table: str,
    roles: Roles,
    names: Sequence[str],
    number: Callable[[int], str],
    text: Callable[[int], str],
    stray: str = "false",
) -> Dataset:
    """`number` and `text` give a column's SQL; `stray` marks a row with a cell too many."""
    numeric = [*roles.columns, *([] if roles.weights is None else [roles.weights])]
    selected = [f"coalesce({number(k)}, 'nan') AS n{k}" for k in numeric] + [f"{stray} AS stray"]
    named = [k for k in (roles.target, roles.groups) if k is not None]
    selected += [f"coalesce({text(k)}, '') AS t{k}" for k in dict.fromkeys(named)]
    found = connection.execute(f"SELECT {', '.join(selected)} FROM {table}").fetchnumpy()

    bad = [(None, found["stray"])] + [(k, ~np.isfinite(found[f"n{k}"])) for k in numeric]
    texts = {k: _stripped(found[f"t{k}"]) for k in named}
    bad += [(k, cells == "") for k, (cells, distinct) in texts.items() if "" in distinct]
    if faults := [Fault(int(rows.argmax()), k, bool(rows.all())) for k, rows in bad if rows.any()]:
        raise min(faults, key=lambda fault: fault.row)

    X = _as_rows([found[f"n{k}"] for k in roles.columns])
    weights = None if roles.weights is None else found[f"n{roles.weights}"]
    if roles.target is None:
        return Dataset(X, None, roles.features)
    y, groups = (
        _labels(*texts[roles.target]),
        None if roles.groups is None else texts[roles.groups][0],
    )
    return Dataset(X, y, roles.features, names[roles.target], weights, groups=groups)


def _as_rows(columns: list[np.ndarray]) -> np.ndarray:
    X = np.empty((len(columns[0]), len(columns)), np.result_type(*{c.dtype for c in columns}))
    step = max(CACHED_ENTRIES // len(columns), 512)
    for start in range(0, len(X), step):
        X[start : start + step] = np.stack([c[start : start + step] for c in columns]).T
    return X


def _stripped(texts: np.ndarray) -> tuple[np.ndarray, set[str]]:
    """The texts and the distinct ones. Looking at only those spares a trim of every row."""
    distinct = set(texts.tolist())
    if all(text == text.strip() for text in distinct):
        return texts, distinct
    return np.frompyfunc(str.strip, 1, 1)(texts), {text.strip() for text in distinct}


def _labels(texts: np.ndarray, distinct: set[str]) -> np.ndarray:
    """As typed. Plain whole numbers become integers, so that class 10 comes after class 9."""
    if all(map(WHOLE_NUMBER.fullmatch, distinct)):
        return texts.astype(np.int64)
    spellings: dict[str, str] = {}
    for label in sorted(distinct):
        if (other := spellings.setdefault(folded(label).rstrip("."), label)) != label:
            warnings.warn(f"{other!r} and {label!r} are taken as two classes", stacklevel=1)
            break
    return texts
