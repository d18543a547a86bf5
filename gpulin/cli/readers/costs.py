"""A cost matrix as text: a row for each true class, a column for each predicted one."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gpulin.cli.readers.formats import blaming
from gpulin.cli.readers.layout import decimal_mark
from gpulin.cli.readers.text import DELIMITERS, Row, Text, likeliest, sample_of
from gpulin.inputs.cells import number_in


def read_costs(path: Path, classes: Sequence[str]) -> np.ndarray:
    """K×K numbers in the order of `classes`, or in any order under and beside their labels."""
    with blaming(path):
        with Text(path, "utf-8").open() as file:
            lines = file.readlines()
        text = likeliest((Text(path, "utf-8", mark) for mark in DELIMITERS), lines[:20])
        rows, K = sample_of(text, lines), len(classes)
        row_order = column_order = list(range(K))
        if len(rows) == K + 1 and all(len(row.cells) == K + 1 for row in rows[1:]):
            header, *rows = rows
            column_order = _order(header.cells[-K:], classes, f"line {header.line}")
            row_order = _order([row.cells[0] for row in rows], classes, "the first column")
            rows = [row._replace(cells=row.cells[1:]) for row in rows]
        if len(rows) != K or any(len(row.cells) != K for row in rows):
            raise ValueError(
                f"it must have {K} rows of {K} costs, for the classes {', '.join(classes[:20])}, "
                "with labels above and to the left or with neither"
            )
        mark = decimal_mark(rows, list(range(K)), text.delimiter, None) or "."
        costs = np.array([[_cost(cell, mark, row) for cell in row.cells] for row in rows])
        return costs[np.ix_(row_order, column_order)]


def _order(labels: list[str], classes: Sequence[str], place: str) -> list[int]:
    places = {label: k for k, label in enumerate(labels)}
    if missing := [label for label in classes if label not in places]:
        raise ValueError(f"{place} lacks the class {missing[0]!r}")
    return [places[label] for label in classes]


def _cost(text: str, mark: str, row: Row) -> float:
    if (cost := number_in(text, mark)) is None or not 0 <= cost < math.inf:
        raise ValueError(f"line {row.line}: {text!r} is not a cost of 0 or more")
    return cost
