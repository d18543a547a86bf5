"""Where the table is in a delimited file, and how its numbers are spelt.

DuckDB's sniffer would skip any rows above a ragged one and take types from a sample, both silently.
So it is trusted with the delimiter alone, and every row from the first one here must be good.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from gpulin.cli.readers.columns import folded
from gpulin.cli.readers.dataset import Request, open_data

SAMPLE_ROWS, SAMPLE_CELLS = 1000, 50_000
NUMBER = re.compile(r"[-+−]?[.,]?\d([\d.,]|\s\d{3})*(e[-+]?\d+)?|true|false", re.IGNORECASE)
THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
"""1.234 and 1,234 are one number or a thousand times it."""


class Row(NamedTuple):
    line: int  # from 1
    before: int  # records above it, blank ones included
    cells: list[str]  # stripped, and without the empty ones at the end


@dataclass(frozen=True)
class Text:
    path: Path
    encoding: str
    delimiter: str

    def rows(self, after_line: int = 0, *, strict: bool = False) -> Iterator[Row]:
        """The rows that are not blank."""
        csv.field_size_limit(2**31 - 1)
        codec = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        with open_data(self.path, "rt", encoding=codec, newline="") as file:
            lines, line = islice(file, after_line, None), after_line + 1
            reader = csv.reader(
                lines,
                delimiter=self.delimiter,
                strict=strict,
                skipinitialspace=self.delimiter != " ",
            )
            try:
                for before, record in enumerate(reader):
                    cells = [cell.strip() for cell in record]
                    while cells and not cells[-1]:
                        cells.pop()
                    if cells:
                        yield Row(line, before, cells)
                    line = after_line + reader.line_num + 1
            except csv.Error as error:
                raise ValueError(f"line {line} has an unmatched quote ({error})") from error

    def sample(self) -> list[Row]:
        rows, cells = [], 0
        for row in islice(self.rows(), SAMPLE_ROWS):
            rows.append(row)
            if (cells := cells + len(row.cells)) > SAMPLE_CELLS and len(rows) >= 50:
                break
        if not rows:
            raise ValueError("it is empty")
        return rows


@dataclass(frozen=True)
class TableLayout:
    header: list[str] | None
    rows: list[Row]  # the first rows of data
    columns: list[int]  # places in a row; empty margins are not among them
    numeric: set[int]

    @property
    def names(self) -> list[str]:
        return [str(j + 1) if self.header is None else cell(self.header, j) for j in self.columns]


def cell(cells: list[str], place: int) -> str:
    return cells[place] if place < len(cells) else ""


def numeric_places(sample: list[Row]) -> set[int]:
    """Judged by the lower half, which is below any title."""
    body = [row.cells for row in sample[len(sample) // 2 :]]
    width = max(map(len, body))
    return {j for j in range(width) if _mostly_numbers(cell(cells, j) for cells in body)}


def find_layout(sample: list[Row], request: Request) -> TableLayout:
    numeric = numeric_places(sample)
    start = next(
        (i for i, row in enumerate(sample) if _mostly_numbers(cell(row.cells, j) for j in numeric)),
        len(sample) - 1,
    )
    # A title fills fewer cells than the header below it does.
    filled = [sum(map(bool, row.cells)) for row in sample[: start + 1]]
    fullest = max(filled[:-1], default=0)
    top = filled.index(fullest) if 2 * fullest > filled[-1] else start
    if request.header is not None:
        has_header = request.header
    elif (named := _row_with_known_names(sample[: start + 1], request, filled[-1])) is not None:
        top, has_header = named, True
    else:
        has_header = _is_header(sample[top], sample[top + 1 :], numeric, top < start or not numeric)
    if not has_header:  # a row with cells missing must not pass for a title
        top = next((i for i in range(top) if not _is_title(sample[i].cells)), top)
    header, rows = (sample[top].cells if has_header else None), sample[top + has_header :]
    if not rows:
        raise ValueError("it has a header but no rows")
    width = Counter(len(row.cells) for row in rows).most_common(1)[0][0]
    places = range(max(width, len(header or ())))
    columns = [j for j in places if any(cell(row.cells, j) for row in sample[top:])]
    return TableLayout(header, rows, columns, numeric)


def _mostly_numbers(cells: Iterable[str]) -> bool:
    flags = [NUMBER.fullmatch(text) is not None for text in cells]
    return 2 * sum(flags) > len(flags)


def _is_title(cells: list[str]) -> bool:
    return bool(cells[0]) and not any(map(NUMBER.fullmatch, cells))


def _row_with_known_names(rows: list[Row], request: Request, width: int) -> int | None:
    target = [request.target] if request.target and not request.target.isdigit() else []
    known = set(map(folded, (request.features and request.features.names) or target))
    for i, row in enumerate(rows):
        if known and known <= set(map(folded, row.cells)) and 2 * len(row.cells) > width:
            return i
    return None


def _is_header(row: Row, below: list[Row], numeric: set[int], mostly_text: bool) -> bool:
    numbers = [text for j in sorted(numeric) if NUMBER.fullmatch(text := cell(row.cells, j))]
    if mostly_text and not numbers:
        return True
    # Columns are often named 0, 1, 2, ... or by year, and then look like data.
    counts = len(numbers) > 1 and all(text.isdecimal() for text in numbers)
    counts = counts and all(int(b) == int(a) + 1 for a, b in pairwise(numbers))
    stands_out = any(
        text and not NUMBER.fullmatch(text) and (j in numeric or _only_singleton(text, j, below))
        for j, text in enumerate(row.cells)
    )
    if counts and stands_out:
        return True
    if stands_out or (counts and len(numbers) > 2 and numbers[0] == "0"):
        raise ValueError(f"line {row.line} may be names or data; give --header or --no-header")
    return False


def _only_singleton(text: str, place: int, below: list[Row]) -> bool:
    """Whether the column holds a few labels that recur, and `text` is none of them."""
    counts = Counter(cell(row.cells, place) for row in below)
    return text not in counts and 0 < 2 * len(counts) <= len(below)


def decimal_mark(rows: list[Row], columns: list[int], delimiter: str) -> str | None:
    """The mark that the numbers prove, or None if they may be read plainly."""
    proof: dict[str, str] = {}
    doubt = None
    for row in rows:
        for text in (cell(row.cells, j) for j in columns):
            marks = re.findall("[.,]", text)
            if not marks or not NUMBER.fullmatch(text):
                continue
            place = f"{text!r} in line {row.line}"
            if THOUSANDS.fullmatch(text):
                doubt = doubt or (place if marks == [","] or delimiter == ";" else None)
            elif marks.count(marks[-1]) == 1:
                proof.setdefault(marks[-1], place)
    if len(proof) == 2:
        raise ValueError(f"it has both decimal marks: {' and '.join(proof.values())}")
    if doubt and not proof:
        raise ValueError(f"{doubt} may have decimals or thousands; give --decimal . or --decimal ,")
    return next(iter(proof), None)
