"""What the cells of a table's column mean: a number, a category, or nothing."""

import math
import re
import unicodedata
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

NO_LABEL = frozenset(("", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"))
MISSING = NO_LABEL | {".", "None", "na", "Na", "NAN", "Null", "#NA", "-nan", "-NaN", "NaT"}
"""With pandas' own, so that a file and its DataFrame agree. The others are often real labels."""

_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}'’"
_AMOUNT = re.compile(r"(\(?)([-+−]?)[$€£¥₹]?\s?([-+−]?)([\d.,].*?)\s?([%$€£¥₹]?)(\)?)")
_DIGITS = {
    mark: re.compile(
        rf"(?=.?\d)(\d*|[1-9]\d{{0,2}}(?:[{_SPACES}{group}]\d{{3}})+)"
        rf"(?:[{mark or '.'}](\d*))?([eE][-+]?\d+)?"
    )
    for mark, group in ((".", ","), (",", "."), (None, ""))
}


class Distinct(NamedTuple):
    """A column that is not plainly numbers: row i holds `values[codes[i]]`."""

    codes: np.ndarray
    values: list[Any]  # text, numbers or None

    @classmethod
    def of(cls, cells: "Column") -> "Distinct":
        if isinstance(cells, Distinct):
            return cells
        if cells.dtype.kind in "fiub":
            values, codes = np.unique(cells, return_inverse=True)
            return cls(codes, values.tolist())
        places: dict[Any, int] = {}
        listed = (
            cells.astype(f"{kind}8[us]") if (kind := cells.dtype.kind) in "Mm" else cells
        ).tolist()
        numbered = [places.setdefault(cell, len(places)) for cell in listed]
        return cls(np.array(numbered, np.intp), list(places))

    def counts(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.values))


Column = np.ndarray | Distinct


class Spelling(NamedTuple):
    """How one file writes its cells."""

    decimal: str | None = None  # if it is known, the other mark groups thousands
    missing: Collection[str] = ()  # beside the usual

    def text(self, cell: Any) -> str | None:
        """None if the cell is missing."""
        text = label_text(cell).strip()
        return None if text in MISSING or text in self.missing else text

    def number(self, cell: Any) -> float | None:
        """NaN if the cell is missing, and None if it is no number."""
        if (text := self.text(cell)) is None:
            return math.nan
        return number_in(text, self.decimal if isinstance(cell, str) else None)


def number_in(text: str, decimal: str | None) -> float | None:
    """As a spreadsheet shows one: perhaps grouped, in a currency, in brackets, or a percentage."""
    if not (amount := _AMOUNT.fullmatch(text)):
        return {"true": 1.0, "false": 0.0}.get(text.lower())
    opening, sign, later_sign, body, unit, closing = amount.groups()
    digits = _DIGITS[decimal].fullmatch(body)
    if not digits or len(opening) != len(closing) or len(opening + sign + later_sign) > 1:
        return None
    whole, fraction, exponent = digits.groups("")
    value = float("".join(filter(str.isdecimal, whole)) + f".{fraction}0{exponent}")
    value = value / 100 if unit == "%" else value
    return value if opening + sign + later_sign in "+" else -value


class Numbers(NamedTuple):
    values: np.ndarray
    mean: float  # of those that are there; NaN if none is
    missing: np.ndarray | None = None  # flags, if any is
    bad: np.ndarray | None = None  # the rows that hold a word or an infinity, if any does

    @classmethod
    def of(cls, cells: Column, spelling: Spelling) -> "Numbers":
        if isinstance(cells, Distinct) or cells.dtype.kind not in "fiub":
            codes, distinct = Distinct.of(cells)
            found = map(spelling.number, distinct)
            values = np.array([math.inf if x is None else x for x in found], float)[codes]
        else:
            values = cells
            if markers := [x for m in spelling.missing if (x := number_in(m, None)) is not None]:
                values = np.where(np.isin(values, markers), np.nan, values)
        if math.isfinite(total := np.add.reduce(values, dtype=np.float64)):
            return cls(values, total / max(len(values), 1))
        missing, bad, present = np.isnan(values), np.isinf(values), values[np.isfinite(values)]
        mean = float(present.mean(dtype=np.float64)) if len(present) else math.nan
        rows = np.flatnonzero(bad) if bad.any() else None
        return cls(values, mean, missing if missing.any() else None, rows)


def cell_at(cells: Column, row: int) -> str:
    return label_text(cells.values[cells.codes[row]] if isinstance(cells, Distinct) else cells[row])


def label_text(label: Any) -> str:
    """A label as a user would type it, so that labels from any two formats can be compared."""
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace")
    if isinstance(label, float | np.floating) and float(label).is_integer():
        return str(int(label))
    return str(label)


def folded(name: str) -> str:
    """Without the differences that a reader cannot see or would not mind."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def loosely(text: str, decimal: str | None = None) -> str | float:
    """The same for labels or categories that may be one: Cat and cat., or 007 and 7.0."""
    number = number_in(text, decimal) if text[-1:].isdecimal() else None
    return folded(text).removesuffix(" 00:00:00").rstrip(".") if number is None else number
