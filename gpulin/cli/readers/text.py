"""A look at a delimited file: its first rows, its delimiter, and the rows that a message names."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

from gpulin.cli.readers.dataset import open_data
from gpulin.inputs.cells import number_in

SAMPLE_ROWS, SAMPLE_CHARACTERS = 1000, 200_000
DELIMITERS = ("\t", ";", "|", ",", " ")
"""A space stands for any run of spaces and tabs."""

LOOSE_DELIMITER = re.compile(r"[,;|](\s|$)")


class Row(NamedTuple):
    line: int  # from 1
    before: int  # records above it, blank ones included
    cells: list[str]  # stripped, and without the empty ones at the end
    width: int  # with those


@dataclass(frozen=True)
class Text:
    path: Path
    encoding: str
    delimiter: str = ","

    def open(self) -> IO[str]:
        codec = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        return open_data(self.path, "rt", encoding=codec, newline="")

    def first_lines(self) -> list[str]:
        with self.open() as file:
            return (file.readlines(SAMPLE_CHARACTERS) + list(islice(file, 4)))[:SAMPLE_ROWS]

    def parsed(self, lines: Iterable[str], line: int = 1, *, strict: bool = False) -> Iterator[Row]:
        """Every record of these lines, of which the first has this number."""
        csv.field_size_limit(2**31 - 1)
        if self.delimiter == " ":
            lines = (text.replace("\t", " ").strip() + "\n" for text in lines)
        first, options = line, {"skipinitialspace": True, "strict": strict}
        reader = csv.reader(lines, delimiter=self.delimiter, **options)  # type: ignore[arg-type]
        try:
            for before, record in enumerate(reader):
                cells = [cell.strip() for cell in record]
                while cells and not cells[-1]:
                    cells.pop()
                yield Row(line, before, cells, len(record))
                line = first + reader.line_num
        except csv.Error as error:
            raise ValueError(f"line {line} has an unmatched quote ({error})") from error

    def rows_from(self, line: int) -> Iterator[Row]:
        with self.open() as file:
            yield from self.parsed(islice(file, line - 1, None), line, strict=True)

    def lines_at(self, numbers: Iterable[int]) -> Iterator[Row]:
        """Only these lines, which ascend, each as one record."""
        with self.open() as file:
            read = 0
            for number in numbers:
                yield from self.parsed(islice(file, number - read - 1, number - read), number)
                read = number


def sample_of(text: Text, lines: list[str]) -> list[Row]:
    return [row for row in text.parsed(lines) if row.cells]


def likeliest(candidates: Iterable[Text], lines: list[str]) -> Text:
    """The one that splits the most lines alike, and then finds the most numbers."""

    def fit(text: Text) -> tuple[int, int]:
        rows = sample_of(text, lines)
        if not rows:
            return 0, 0
        last = rows[-1].cells[:100]
        width = Counter(row.width for row in rows[len(rows) // 2 :]).most_common(1)[0][0]
        # In "1, 2, a" the spaces only follow the delimiter.
        if width == 1 or (text.delimiter == " " and all(map(LOOSE_DELIMITER.search, last[:-1]))):
            return 0, 0
        return sum(row.width == width for row in rows), sum(map(is_number, last))

    return max(candidates, key=fit)


def cell(cells: list[str], place: int) -> str:
    return cells[place] if place < len(cells) else ""


def value_of(text: str) -> float | None:
    """Under either decimal mark."""
    return number_in(text, ",") if (number := number_in(text, ".")) is None else number


def is_number(text: str) -> bool:
    return text.isdecimal() or value_of(text) is not None
