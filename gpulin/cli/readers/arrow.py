"""Parquet and JSON Lines, read by one call of pyarrow."""

from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import pyarrow.compute
import pyarrow.json
import pyarrow.parquet
from pyarrow import types

from gpulin.cli.readers.columns import Heading, Roles
from gpulin.cli.readers.dataset import open_data
from gpulin.cli.readers.tables import Cells
from gpulin.inputs.cells import Column, Distinct


class ArrowTable:
    def __init__(self, path: Path, kind: str) -> None:
        try:
            if kind == "Parquet":
                table = pyarrow.parquet.ParquetFile(path.absolute(), memory_map=True).read()
            else:
                with open_data(path) as file:
                    table = pyarrow.json.read_json(file)
        except pyarrow.ArrowException as error:
            raise ValueError(f"it cannot be read as {kind}: {error}") from error
        if not len(table):
            raise ValueError("it has no rows")
        pairs = zip(table.column_names, table.columns, strict=True)
        names, self.columns = zip(*(own for pair in pairs for own in _spread(*pair)), strict=True)
        index = (table.schema.pandas_metadata or {}).get("index_columns", ())
        self.heading = Heading(
            list(names),
            text={k for k, own in enumerate(self.columns) if not _is_numeric(own)},
            index={k for k, name in enumerate(names) if name in index},
            sample=lambda k: _distinct(self.columns[k][:1000]).values,
        )

    def read(self, roles: Roles) -> Cells:
        floats = [k for k in roles.numbers if _is_plain_float(self.columns[k])]
        columns = dict(zip(floats, _as_block([self.columns[k] for k in floats]), strict=True))
        columns |= {k: _cells(self.columns[k]) for k in roles.numbers if k not in columns}
        columns |= {k: _distinct(self.columns[k]) for k in roles.typed}
        return Cells(columns, lambda rows: [f"row {row + 1}" for row in rows], [])


def _is_plain_float(column: Any) -> bool:
    return not isinstance(column, np.ndarray) and types.is_floating(column.type)


def _as_block(columns: list[Any]) -> list[Column]:
    """Rows of one array, so that X needs no second copy."""
    pieces = [[part.to_numpy(zero_copy_only=False) for part in own.chunks] for own in columns]
    if not pieces:
        return []
    dtype = np.result_type(np.float32, *{own[0].dtype for own in pieces})
    return list(np.concatenate([*chain(*pieces)], dtype=dtype).reshape(len(pieces), -1))


def _is_numeric(column: Any) -> bool:
    return isinstance(column, np.ndarray) or _is_number(column.type)


def _is_number(kind: Any) -> bool:
    tests = types.is_integer, types.is_floating, types.is_boolean, types.is_decimal
    return any(test(kind) for test in tests)


def _spread(name: str, column: Any) -> list[tuple[str, Any]]:
    """A list of numbers, such as an embedding, is many columns."""
    listed = types.is_nested(column.type) and getattr(column.type, "value_type", None)
    if not listed or not _is_number(listed):
        return [(name, column)]
    lengths = pyarrow.compute.list_value_length(column).fill_null(0).to_numpy()
    if (short := lengths < (width := max(lengths.max(), 1))).any():
        row = int(short.argmax())
        raise ValueError(f"row {row + 1}, column {name!r} has {lengths[row]} of {width} numbers")
    values = _cells(pyarrow.compute.list_flatten(column))
    return [(f"{name}[{j}]", own) for j, own in enumerate(np.reshape(values, (-1, width)).T)]


def _cells(column: Any) -> Column:
    if isinstance(column, np.ndarray):
        return column
    if not _is_number(column.type):
        return _distinct(column)
    plain = not (types.is_decimal(column.type) or (column.null_count and column.type == "bool"))
    return (column if plain else column.cast(pyarrow.float64())).to_numpy()


def _distinct(column: Any) -> Distinct:
    column = pyarrow.chunked_array([column])
    if types.is_nested(column.type):
        return Distinct.of(np.array([_typed(value) for value in column.to_pylist()], object))
    if types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    values = column.unique()
    codes = pyarrow.compute.index_in(column, values).to_numpy()
    return Distinct(codes, [_typed(value) for value in values.to_pylist()])


def _typed(value: Any) -> str:
    """As it would stand in a CSV file."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
