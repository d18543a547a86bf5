"""Bad cells, as messages that name their places."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gpulin.inputs.cells import Column, Distinct, cell_at

MOST_FAULTS, PLACES_IN_A_FAULT = 30, 5


class Faults(ValueError):
    """All that is wrong with a file, a line for each."""

    def __init__(self, lines: Sequence[str]) -> None:
        self.faults = lines
        super().__init__("\n".join(lines))


class BadCells(NamedTuple):
    column: int
    rows: np.ndarray  # perhaps none
    cause: str
    advice: str = ""


def explained(
    faults: Sequence[BadCells],
    columns: Mapping[int, Column],
    names: Sequence[str],
    places_of: Callable[[list[int]], list[str]],
) -> list[str]:
    """A line for each column, in the order of their first faults."""
    faults = sorted((fault for fault in faults if len(fault.rows)), key=lambda fault: fault.rows[0])
    if not faults:
        return []
    rows = sorted({int(row) for f in faults[:MOST_FAULTS] for row in f.rows[:PLACES_IN_A_FAULT]})
    places, lines = dict(zip(rows, places_of(rows), strict=True)), []
    for j, at, cause, advice in faults[:MOST_FAULTS]:
        more = [f"{shown(columns[j], row)} in {places[row]}" for row in at[1:PLACES_IN_A_FAULT]]
        more += [f"{len(at) - PLACES_IN_A_FAULT:,} more"] * (len(at) > PLACES_IN_A_FAULT)
        line = f"{places[at[0]]}, column {names[j]!r}: {shown(columns[j], at[0])} {cause}"
        lines.append(
            line + f" (also {', '.join(more)})" * bool(more) + f"; {advice}" * bool(advice)
        )
    hidden = len(faults) - MOST_FAULTS
    return lines + [f"{hidden:,} more columns have faults"] * (hidden > 0)


def shown(cells: Column, row: int) -> str:
    value = cells.values[cells.codes[row]] if isinstance(cells, Distinct) else cells[row]
    if value is None or value != value:
        return "a missing value"
    return repr(text[:60]) if (text := cell_at(cells, row).strip()) else "an empty cell"
