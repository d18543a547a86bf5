"""CSV and Parquet, read by DuckDB."""

import glob
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from gpulin.cli.readers.columns import assign_roles
from gpulin.cli.readers.dataset import OPENERS, Dataset, Request
from gpulin.cli.readers.layout import (
    TableLayout,
    Text,
    cell,
    decimal_mark,
    find_layout,
    numeric_places,
)
from gpulin.cli.readers.query import (
    DuckDBError,
    Fault,
    as_number,
    connect,
    fetch_dataset,
    literal,
    trimmed,
)

NARROW_TYPES = re.compile("FLOAT|BOOLEAN|U?(TINY|SMALL)INT")
NUMBER_TYPES = re.compile(rf"{NARROW_TYPES.pattern}|DOUBLE|DECIMAL.*|U?(INTEGER|BIGINT|HUGEINT)")


def read_csv(path: Path, request: Request) -> Dataset:
    if path.suffix.lower() in OPENERS.keys() - {".gz"}:
        raise ValueError("a table may be compressed with gzip only")
    compression = "gzip" if path.suffix.lower() == ".gz" else "none"
    file = f"{_source(path)}, encoding={literal(request.encoding)}, compression='{compression}', "
    file += """header=false, quote='"', escape='"', comment=''"""
    with connect() as connection:
        delimiter = request.delimiter or _delimiter(connection, file, path, request.encoding)
        text = Text(path, request.encoding, delimiter)
        layout = find_layout(text.sample(), request)
        places, names = layout.columns, layout.names
        words = [k for k, j in enumerate(places) if j not in layout.numeric]
        roles = assign_roles(names, request, named=layout.header is not None, text=words)
        numbers = [*roles.columns, *([] if roles.weights is None else [roles.weights])]
        mark = request.decimal or decimal_mark(layout.rows, [places[k] for k in numbers], delimiter)

        # Every cell is read as text, and spare columns catch the rows that are too long.
        everything = [f"c{j}" for j in range(max(len(row.cells) for row in layout.rows) + 1)]
        everything += [f"c{j}" for j in range(len(everything), places[-1] + 2)]
        spare = sorted(set(everything) - {f"c{j}" for j in places})
        file += f", delim={literal(delimiter)}, skip={layout.rows[0].before}, auto_detect=false, "
        file += f"null_padding=true, columns={dict.fromkeys(everything, 'VARCHAR')}"
        filled = f"CASE WHEN c{places[0]} >= '!' THEN true ELSE {_any_text(everything)} END"
        fetch = partial(
            fetch_dataset,
            connection,
            roles=roles,
            names=names,
            number=lambda k: as_number(f"c{places[k]}", mark),
            text=lambda k: f"c{places[k]}",
            stray=_any_text(spare),
        )
        try:
            return _read_twice(fetch, file, filled, text, layout)
        except Fault as fault:
            raise ValueError(_explained(fault, text, layout)) from None


def _read_twice(
    fetch: Callable[[str], Dataset], file: str, filled: str, text: Text, layout: TableLayout
) -> Dataset:
    """DuckDB's quick reader stops at mixed line ends and at line breaks within quotes."""
    try:
        dataset = fetch(f"read_csv({file}) WHERE {filled}")
        if len(dataset.X) >= len(layout.rows):
            return dataset
    except DuckDBError:
        pass
    # Its lenient reader would let an unmatched quote swallow rows, so rule that out first.
    rows = sum(1 for _ in text.rows(layout.rows[0].line - 1, strict=True))
    dataset = fetch(f"read_csv({file}, strict_mode=false, parallel=false) WHERE {filled}")
    if len(dataset.X) != rows:
        raise ValueError(f"only {len(dataset.X)} of its {rows} rows can be read; check its quotes")
    return dataset


def _delimiter(connection: Any, file: str, path: Path, encoding: str) -> str:
    delimiter = ","
    for ragged in ("false", "true"):
        options = f"all_varchar=true, sample_size=200, strict_mode=false, ignore_errors={ragged}"
        query = f"SELECT Delimiter FROM sniff_csv({file}, {options}) WHERE len(Columns) > 1"
        with suppress(DuckDBError):
            if found := connection.execute(query).fetchone():
                delimiter = found[0]
                break
    # The sniffer splits 1,5;2,5;a at its commas. Numbers between the other marks prove it wrong.
    for rival in "\t;" if delimiter == "," else "":
        rows = Text(path, encoding, rival).sample()
        if len(rows[len(rows) // 2].cells) > 1 and numeric_places(rows):
            return rival
    return delimiter


def _explained(fault: Fault, text: Text, layout: TableLayout) -> str:
    row = next(islice(text.rows(layout.rows[0].line - 1), fault.row, None))
    width = layout.columns[-1] + 1
    if fault.column is None or len(row.cells) > width:
        return f"line {row.line} has a cell outside the table's {len(layout.columns)} columns"
    found = cell(row.cells, layout.columns[fault.column])
    return f"line {row.line}, " + fault.cause(layout.names[fault.column], found)


def _any_text(columns: list[str]) -> str:
    """Trimming is slow, so the CASE keeps it from the usual rows."""
    joined = f"concat({', '.join(columns)})"
    return f"CASE WHEN {joined} = '' THEN false ELSE {trimmed(joined)} <> '' END"


def read_parquet(path: Path, request: Request) -> Dataset:
    table = f"read_parquet({_source(path)})"
    with connect() as connection:
        names, cells, types = zip(*_parquet_columns(connection, table), strict=True)
        words = [k for k, kind in enumerate(types) if not NUMBER_TYPES.fullmatch(kind)]
        roles = assign_roles(names, request, text=words)
        narrow = all(NARROW_TYPES.fullmatch(types[k]) for k in roles.columns)

        def text(k: int) -> str:
            return f"CAST({cells[k]} AS VARCHAR)"

        def number(k: int) -> str:
            if not NUMBER_TYPES.fullmatch(types[k]):
                return as_number(text(k), None)
            return f"CAST({cells[k]} AS {'FLOAT' if narrow and k != roles.weights else 'DOUBLE'})"

        try:
            return fetch_dataset(connection, table, roles, names, number, text)
        except Fault as fault:
            assert fault.column is not None
            query = f"SELECT {text(fault.column)} FROM {table} LIMIT 1 OFFSET {fault.row}"
            cause = fault.cause(names[fault.column], connection.execute(query).fetchall()[0][0])
            raise ValueError(f"row {fault.row + 1}, {cause}") from None


def _parquet_columns(connection: Any, table: str) -> list[tuple[str, str, str]]:
    """Each column's name, SQL and type. A list of numbers, such as an embedding, is many."""
    columns = []
    for name, kind, *_ in connection.execute(f"DESCRIBE FROM {table}").fetchall():
        column, element = '"' + name.replace('"', '""') + '"', kind.removesuffix("[]")
        if element == kind or not NUMBER_TYPES.fullmatch(element):
            columns.append((name, column, kind))
            continue
        lengths = connection.execute(f"SELECT max(len({column})) FROM {table}").fetchall()
        columns += [
            (f"{name}[{j}]", f"{column}[{j + 1}]", element) for j in range(lengths[0][0] or 1)
        ]
    return columns


def _source(path: Path) -> str:
    """Just this file: DuckDB would take `[1]` in a path for a pattern and `a=b` for a column."""
    return f"{literal(glob.escape(str(path.absolute())))}, hive_partitioning=false"
