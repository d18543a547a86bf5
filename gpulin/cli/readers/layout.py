"""Where the table is in a delimited file, and how its numbers are spelt, from its first rows."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from gpulin.cli.readers.dataset import Request
from gpulin.cli.readers.header import MOST_JUDGED, are_row_names, is_header, is_more_names
from gpulin.cli.readers.text import Row, cell, is_number
from gpulin.inputs.cells import MISSING, folded, number_in

JUDGED_CELLS = 5000


@dataclass(frozen=True)
class TableLayout:
    header: list[str] | None
    rows: list[Row]  # the first rows of data
    columns: list[int]  # places in a row; empty margins are not among them
    text: set[int]  # places of those that have more words than numbers

    @property
    def names(self) -> list[str]:
        return [str(j + 1) if self.header is None else cell(self.header, j) for j in self.columns]


def find_layout(sample: list[Row], request: Request) -> TableLayout:
    if not sample:
        raise ValueError("it is empty")
    body = sample[len(sample) // 2 :]  # below any title
    width = max(len(row.cells) for row in body)
    body = body[-max(JUDGED_CELLS // width, 3) :]
    balances = [_balance(cell(row.cells, j) for row in body) for j in range(width)]
    numeric = [j for j in range(width) if balances[j] > 0][:MOST_JUDGED]
    start = next(
        (i for i, row in enumerate(sample) if _balance(cell(row.cells, j) for j in numeric) > 0),
        len(sample) // 2,
    )
    # A title fills fewer cells than the header below it does, or has more words than any row.
    most = max(row.width for row in sample[start:])
    filled = [_filled(row) * (len(row.cells) <= most) for row in sample[: start + 1]]
    fullest = max(filled[:-1], default=0)
    top = filled.index(fullest) if 2 * fullest > filled[-1] else start
    if (named := _row_with_known_names(sample[: start + 1], request, filled[-1])) is not None:
        top = named
    elif top and not numeric and filled[top - 1] == fullest - 1 > 1:  # beside row names
        top -= 1
    has_header = request.header
    if has_header is None:
        has_header = named is not None or is_header(sample[top], sample[top + 1 :], numeric)
    if has_header is None and (form := request.features and request.features.form):
        has_header = form.header
    if has_header is None:
        raise ValueError(
            f"line {sample[top].line} may be names or data; give --header or --no-header"
        )
    if not has_header:  # a row with cells missing must not pass for a title
        top = next((i for i in range(top) if not _is_title(sample[i], most, numeric)), top)
    header, rows = (sample[top].cells if has_header else None), sample[top + has_header :]
    if not rows:
        raise ValueError("it has a header but no rows")
    # Above numbers such a row would be a fault. Among words it would pass for data.
    if header and not (numeric or request.header) and is_more_names(rows[0], rows[1:]):
        raise ValueError(
            f"line {rows[0].line} looks like a second row of names; keep only one, or if it is "
            "data give --header"
        )
    if header and _lacks_a_name_for_row_names(sample[top], rows):
        header = ["", *header]
    usual = Counter(row.width for row in rows).most_common(1)[0][0]
    places = range(max(usual, len(header or ())))
    columns = [j for j in places if cell(header or [], j) or any(cell(r.cells, j) for r in rows)]
    columns = columns if header else list(range(columns[0], columns[-1] + 1))
    return TableLayout(header, rows, columns, {j for j in range(width) if balances[j] < 0})


def _balance(cells: Iterable[str]) -> int:
    """Numbers less words."""
    return sum(1 if is_number(text) else -1 for text in cells if text not in MISSING)


def _filled(row: Row) -> int:
    """The corner above row names counts, though it is empty."""
    return len(row.cells) if all(row.cells[1:]) else sum(map(bool, row.cells))


def _is_title(row: Row, width: int, numeric: list[int]) -> bool:
    words = row.cells[0] not in MISSING and not any(map(is_number, row.cells))
    return len(row.cells) > width or (words and (row.width < width or numeric[:1] == [0]))


def _lacks_a_name_for_row_names(header: Row, rows: list[Row]) -> bool:
    """As R writes a table."""
    short = header.cells[0] != "" and all(row.width == header.width + 1 for row in rows)
    return short and any(len(row.cells) > header.width for row in rows) and are_row_names(rows)


def _row_with_known_names(rows: list[Row], request: Request, width: int) -> int | None:
    target = [request.target] if request.target and not request.target.isdigit() else []
    known = set(map(folded, (request.features and request.features.column_names) or target))
    for i, row in enumerate(rows):
        if known and 2 * len(row.cells) > width and known <= set(map(folded, row.cells)):
            return i
    return None


def decimal_mark(
    rows: list[Row], columns: list[int], delimiter: str, usual: str | None
) -> str | None:
    """The mark that the numbers prove, or None if they may be read plainly.

    1.234 and 1,234 prove nothing. If they need a mark, it is the `usual` one.
    """
    proof: dict[str, str] = {}
    doubt = None
    for row in rows:
        for text in (cell(row.cells, j) for j in columns):
            if "," not in text and ("." not in text or "." in proof):
                continue
            marks = [mark for mark in ".," if number_in(text, mark) is not None]
            place = f"{text!r} in line {row.line}"
            if len(marks) == 1:
                proof.setdefault(marks[0], place)
            elif marks and ("," in text or delimiter == ";"):
                doubt = doubt or place
    if len(proof) == 2:
        raise ValueError(f"it has both decimal marks: {' and '.join(proof.values())}")
    if doubt and not (proof or usual):
        raise ValueError(f"{doubt} may have decimals or thousands; give --decimal . or --decimal ,")
    return next(iter(proof), usual if doubt else None)
