"""CSV and its kin, read by one call of pandas."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas

from gpulin.cli.readers.columns import Heading, Roles
from gpulin.cli.readers.dataset import Request
from gpulin.cli.readers.faults import MOST_FAULTS, Faults
from gpulin.cli.readers.layout import decimal_mark, find_layout
from gpulin.cli.readers.tables import Cells
from gpulin.cli.readers.text import DELIMITERS, Row, Text, cell, likeliest, sample_of
from gpulin.inputs.cells import MISSING, Column, Distinct

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz"}

WIDE = 1000
"""Columns. pandas' low-memory mode has work for each column in each of its chunks, and they are
shorter the more columns there are."""


class DelimitedTable:
    def __init__(self, path: Path, request: Request) -> None:
        self.request, self.form = request, request.features.form if request.features else None
        text = Text(path, request.encoding or (self.form and self.form.encoding) or "utf-8")
        lines, usual = text.first_lines(), self.form.delimiter if self.form else None
        marks = [request.delimiter] if request.delimiter else [*filter(None, (usual, *DELIMITERS))]
        self.text = likeliest((replace(text, delimiter=mark) for mark in marks), lines)
        # To skip spaces after a delimiter makes pandas a fifth slower.
        self.spaced = any(f"{self.text.delimiter} " in line for line in lines)
        self.layout = layout = find_layout(sample_of(self.text, lines), request)
        self.heading = Heading(
            layout.names,
            named=layout.header is not None,
            text={k for k, j in enumerate(layout.columns) if j in layout.text},
            sample=lambda k: [cell(row.cells, layout.columns[k]) for row in layout.rows],
        )

    def read(self, roles: Roles) -> Cells:
        layout, text, places = self.layout, self.text, self.layout.columns
        words = (self.heading.text | roles.categorical) & {*roles.columns}
        numbers = [places[k] for k in roles.numbers if k not in words]
        usual = self.form.decimal if self.form else None
        mark = self.request.decimal or decimal_mark(layout.rows, numbers, text.delimiter, usual)
        typed = {places[k] for k in roles.typed}
        textual = typed | {places[k] for k in words}
        columns = self._columns(mark, textual)
        last = places[max(*roles.numbers, *roles.typed, 0)]
        kept, faults = self._reviewed(columns, last, typed, textual)
        rows = np.flatnonzero(kept)
        if not len(rows) or len(rows) + len(faults) < len(layout.rows):
            raise Faults(
                faults[:MOST_FAULTS] or [f"only {len(rows)} rows can be read; check its quotes"]
            )
        taken = {k: columns[places[k]] for k in (*roles.numbers, *roles.typed)}
        if not kept.all():
            taken = {k: _taken(own, rows) for k, own in taken.items()}

        def lines(wanted: list[int]) -> list[str]:
            return [f"line {found.line}" for _, found in self._rows_at(rows[wanted])]

        return Cells(taken, lines, faults, text.delimiter, mark, text.encoding)

    def _columns(self, mark: str | None, textual: set[int]) -> list[Column]:
        """With a row for each record, blank or not, and a spare column for those too long."""
        text, layout = self.text, self.layout
        width = max(layout.columns[-1] + 1, *(row.width for row in layout.rows)) + 1
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", pandas.errors.DtypeWarning)
                warnings.simplefilter("error", pandas.errors.ParserWarning)
                frame = pandas.read_csv(
                    text.path.absolute(),
                    sep=r"\s+" if text.delimiter == " " else text.delimiter,
                    encoding=text.encoding,
                    compression=COMPRESSIONS.get(text.path.suffix.lower()),
                    skiprows=layout.rows[0].before,
                    header=None,
                    names=range(width),
                    index_col=False,
                    skip_blank_lines=False,
                    skipinitialspace=self.spaced,
                    decimal=mark or ".",
                    keep_default_na=False,
                    na_values=MISSING,
                    converters=dict.fromkeys(textual - layout.text, str),
                    low_memory=width <= WIDE,
                )
        except (pandas.errors.ParserError, pandas.errors.ParserWarning) as error:
            faults = (self._misshapen(row, 0) for row in text.rows_from(layout.rows[0].line))
            raise Faults([*filter(None, faults)][:MOST_FAULTS] or [str(error)]) from error
        self.multiline = False
        return [self._column(series, j in textual) for j, series in frame.items()]

    def _column(self, series: pandas.Series, textual: bool) -> Column:
        if series.dtype.kind in "fiub" and not textual:
            return series.to_numpy()
        codes, values = series.factorize()
        # A quote that is never closed would pair with the next, and swallow the rows between.
        if (broken := values.astype(str).str.contains("[\r\n]")).any():
            self.multiline = True
            if self.text.delimiter == "\t" and values[broken].str.startswith("\t").any():
                raise ValueError('a cell is a lone ", which swallows rows; write it as """"')
        return Distinct(codes % (len(values) + 1), [*values.tolist(), None])

    def _reviewed(
        self, columns: list[Column], last_used: int, typed: set[int], textual: set[int]
    ) -> tuple[np.ndarray, list[str]]:
        """Flags for the rows of data, and the faults of the others that are not blank.

        pandas reads NA, an empty cell and one that is not there alike, and a long run of 007 among
        words as 7. Such rows are looked up, and the `textual` columns get their words back.
        """
        doubtful = self._doubtful(columns, last_used, typed, textual)
        kept, faults, empty = np.ones(len(doubtful), bool), [], []
        words: dict[int, dict[str, int]] = {j: {} for j in textual}
        for row, found in self._rows_at(np.flatnonzero(doubtful)):
            if fault := self._misshapen(found, last_used):
                faults.append(fault)
            elif not found.cells and found.width > 1:
                empty.append(found.line)
            kept[row] = found.cells and not fault
            for j, known in words.items():
                codes, values = Distinct.of(columns[j])
                if not isinstance(values[codes[row]], str):
                    if (word := cell(found.cells, j)) not in known:
                        known[word] = len(values)
                        values.append(word)
                    codes[row] = known[word]
        if empty and not self.request.labelled:  # the answers will not line up with the file
            message = f"{len(empty):,} rows of empty cells, as line {empty[0]}, get no prediction"
            warnings.warn(f"{message}; write NA in a cell to have one", stacklevel=1)
        return kept, faults

    def _doubtful(
        self, columns: list[Column], last_used: int, typed: set[int], textual: set[int]
    ) -> np.ndarray:
        """Flags the rows that may be blank, short or long, or whose text has been lost."""
        blank = lacking = np.flatnonzero(~_filled(columns[last_used]))
        for column in columns:
            blank = blank[~_filled(column, blank)] if len(blank) else blank
        lacking = np.setdiff1d(lacking, blank, assume_unique=True)
        if not self.multiline:  # most only lack a value, as their length shows
            lines = self.text.lines_at(lacking + self.layout.rows[0].line)
            lacking = lacking[np.fromiter(map(len, self.text.records(lines)), int) <= last_used]
        spare = set(range(len(columns))) - set(self.layout.columns)
        flags = [~_filled(columns[j]) for j in typed] + [_filled(columns[j]) for j in spare]
        for codes, values in (Distinct.of(columns[j]) for j in textual):
            if {*map(type, values)} - {str, type(None)}:
                flags.append(np.array([not isinstance(v, str | None) for v in values])[codes])
        doubtful = np.logical_or.reduce(flags)
        doubtful[blank] = doubtful[lacking] = True
        return doubtful

    def _rows_at(self, rows: np.ndarray) -> Iterator[tuple[int, Row]]:
        first = self.layout.rows[0].line
        if self.multiline:
            wanted = set(rows.tolist())
            return ((row.before, row) for row in self.text.rows_from(first) if row.before in wanted)
        found = zip(rows.tolist(), self.text.parsed(self.text.lines_at(rows + first)), strict=True)
        return ((row, record._replace(line=row + first)) for row, record in found)

    def _misshapen(self, row: Row, last_used: int) -> str | None:
        places = self.layout.columns
        within = len(row.cells) <= len(places) == places[-1] + 1
        if not within and sum(map(bool, row.cells)) > sum(bool(cell(row.cells, j)) for j in places):
            return f"line {row.line} has a cell outside the table's {len(places)} columns"
        if row.cells and row.width <= last_used:
            return f"line {row.line} has {row.width} cells, where the table has {places[-1] + 1}"
        return None


def _filled(column: Column, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
    if not isinstance(column, Distinct):
        return ~np.isnan(column[rows])
    codes = column.codes[rows]
    filled = np.zeros(len(column.values), bool)
    for code in np.flatnonzero(np.bincount(codes)).tolist():
        filled[code] = (value := column.values[code]) is not None and bool(str(value).strip())
    return filled[codes]


def _taken(column: Column, rows: np.ndarray) -> Column:
    if not isinstance(column, Distinct):
        return column[: len(rows)] if len(rows) and rows[-1] < len(rows) else column[rows]
    return Distinct(column.codes[rows], column.values)
