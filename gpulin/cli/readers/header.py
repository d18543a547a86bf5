"""Whether a row holds names or data, judged by the rows below it."""

from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

from gpulin.cli.readers.columns import USUAL_TARGETS
from gpulin.cli.readers.text import Row, cell, is_number, value_of
from gpulin.inputs.cells import MISSING, folded

MOST_JUDGED = 200
"""Columns at the start of a row. A wide table's first ones tell as much as all."""


def is_header(row: Row, below: list[Row], numeric: list[int]) -> bool | None:
    """None if it could be either. `numeric` are the places of columns of numbers."""
    if not row.cells[0] and all(row.cells[1:]) and are_row_names(below):
        return True
    judged = [j for j in range(len(row.cells)) if not MOST_JUDGED <= j < len(row.cells) - 5]
    words = [j for j in judged if row.cells[j] not in MISSING and not is_number(row.cells[j])]
    seen = {j: Counter(cell(other.cells, j) for other in below) for j in words}
    new = [j for j in words if row.cells[j] not in seen[j]]
    # A new word is odd above numbers or a few words that recur. Above unique text it says nothing.
    odd = [j for j in new if j in numeric or 0 < 2 * len(seen[j]) <= len(below)]
    recurring, above_numbers = len(words) - len(new), any(j in numeric for j in new)
    numbers = {j: x for j in numeric if (x := value_of(cell(row.cells, j))) is not None}
    if any(folded(row.cells[j]) in USUAL_TARGETS for j in new):
        return True
    if not numbers and (above_numbers or len(odd) > recurring or (new and not recurring)):
        return True
    scale = _is_a_scale(numbers, below, named=bool(new), odd=bool(odd))
    return None if scale is False and (above_numbers or 0 < len(odd) >= recurring) else scale


def is_more_names(row: Row, below: list[Row]) -> bool:
    """Whether no cell of the row recurs, though the others in its column do."""
    columns = (Counter(cell(other.cells, j) for other in below) for j in range(len(row.cells)))
    pairs = zip(row.cells, columns, strict=True)
    return len(row.cells) > 1 and all(
        text not in MISSING and text not in seen and 0 < 4 * len(seen) <= len(below)
        for text, seen in pairs
    )


def are_row_names(rows: list[Row]) -> bool:
    """Whether the first cells could be."""
    names = [row.cells[0] for row in rows]
    whole = all(name.isdecimal() or (name and not is_number(name)) for name in names)
    return whole and len(set(names)) == len(names) > 0


def _is_a_scale(numbers: dict[int, float], below: list[Row], named: bool, odd: bool) -> bool | None:
    """Columns are often named 0, 1, 2, ..., by year or by wavelength, and then look like data.

    `named` if a word stands beside the numbers that is not below, and `odd` if it should be.
    """
    values = list(numbers.values())
    if len(values) < 2 or not all(a < b for a, b in pairwise(values)):
        return False
    rows = [[value_of(cell(other.cells, j)) for j in numbers] for other in below[:50]]
    regular = _evenly_spaced(values) and not any(map(_evenly_spaced, rows))
    apart = all(_far_from(x, [row[k] for row in rows]) for k, x in enumerate(values))
    counting = all(b == a + 1 for a, b in pairwise(values))
    usual = all(any(row[k] == x for row in rows) for k, x in enumerate(values))
    if (odd and counting and not usual) or named + regular + apart >= 2:
        return True
    from_zero = counting and len(values) > 2 and values[0] == 0
    return None if from_zero or apart or (regular and len(values) > 4) else False


def _evenly_spaced(values: Iterable[float | None]) -> bool:
    steps = [b - a for a, b in pairwise(x for x in values if x is not None)]
    return len(steps) > 1 and steps[0] > 0 and max(steps) - min(steps) <= 1e-3 * steps[0]


def _far_from(value: float, others: list[float | None]) -> bool:
    """By over twice their range."""
    found = [x for x in others if x is not None]
    if len(found) < 4:
        return False
    least, most = min(found), max(found)
    return not 3 * least - 2 * most <= value <= 3 * most - 2 * least
