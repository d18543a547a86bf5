"""A look at a delimited file: its first rows, its delimiter, and the rows that a message names."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import compress, islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from gpulin.cli.readers.dataset import open_data
from gpulin.inputs.cells import number_in

SAMPLE_ROWS, SAMPLE_CHARACTERS = 1000, 200_000
DELIMITERS = ("\t", ";", "|", ",", " ")
"""A space stands for any run of spaces and tabs."""

QUOTED, SPACES_ALONE = re.compile('"[^"]*"'), re.compile(r"[^\s,;|]( |\s\s)\s*[^\s,;|]")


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

    def records(self, lines: Iterable[str], *, strict: bool = False) -> Any:
        csv.field_size_limit(2**31 - 1)
        if self.delimiter == " ":
            lines = (text.replace("\t", " ").strip() + "\n" for text in lines)
        return csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=strict)

    def parsed(self, lines: Iterable[str], line: int = 1, *, strict: bool = False) -> Iterator[Row]:
        """Every record of these lines, of which the first has this number."""
        first, reader = line, self.records(lines, strict=strict)
        try:
            for before, record in enumerate(reader):
                cells = list(map(str.strip, record))
                while cells and not cells[-1]:
                    cells.pop()
                yield Row(line, before, cells, len(record))
                line = first + reader.line_num
        except csv.Error as error:
            raise ValueError(f"line {line} has an unmatched quote ({error})") from error

    def rows_from(self, line: int) -> Iterator[Row]:
        with self.open() as file:
            yield from self.parsed(islice(file, line - 1, None), line, strict=True)

    def lines_at(self, numbers: np.ndarray) -> Iterator[str]:
        """These lines, which ascend from 1."""
        wanted = np.zeros(numbers.max(initial=0), bool)
        wanted[numbers - 1] = True
        with self.open() as file:
            yield from compress(file, wanted.tobytes())


def sample_of(text: Text, lines: list[str]) -> list[Row]:
    return [row for row in text.parsed(lines) if row.cells]


def likeliest(candidates: Iterable[Text], lines: list[str]) -> Text:
    """The one that splits the most lines alike, and then finds the most numbers."""

    def fit(text: Text) -> tuple[int, int]:
        rows = sample_of(text, lines)
        if not rows:
            return 0, 0
        body = rows[len(rows) // 2 :]
        width = Counter(row.width for row in body).most_common(1)[0][0]
        possible = text.delimiter != " " or any(map(_is_spaced, lines[body[0].line - 1 :]))
        if width == 1 or not possible:
            return 0, 0
        return sum(row.width == width for row in rows), sum(map(is_number, rows[-1].cells[:100]))

    return max(candidates, key=fit)


def _is_spaced(line: str) -> bool:
    """Whether spaces part its cells, and do not only follow a delimiter, as in "1, 2, a"."""
    return bool(SPACES_ALONE.search(QUOTED.sub("x", line)))


def cell(cells: list[str], place: int) -> str:
    return cells[place] if place < len(cells) else ""


def value_of(text: str) -> float | None:
    """Under either decimal mark."""
    return number_in(text, ",") if (number := number_in(text, ".")) is None else number


def is_number(text: str) -> bool:
    return text.isdecimal() or value_of(text) is not None
