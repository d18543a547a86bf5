"""Users' text as the fields of a line or of a CSV file, where a spreadsheet takes it for text."""

import csv
import re
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from gpulin.saving.storage import draft_of

CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")
FORMULA = re.compile(r'[\s"]*(=.|[-+@](?![\d.]*\Z|\.?\d[\d.,]*([eE][-+]?\d+)?%?\Z).)', re.DOTALL)
"""What a spreadsheet would evaluate. Signed numbers and lone signs are harmless."""


def on_one_line(text: str) -> str:
    return CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def as_fields(texts: Iterable[str], *, verbatim: bool, escaped: bool) -> np.ndarray:
    """If `escaped`, each is fit for a line whose fields lie between tabs."""
    fields = [*map(on_one_line, texts)] if escaped else list(texts)
    if not verbatim and (formulas := set(filter(FORMULA.match, fields))):
        warnings.warn(
            f"text that a spreadsheet would evaluate, such as {on_one_line(min(formulas))}, is "
            "written after an apostrophe; --verbatim leaves it out",
            stacklevel=1,
        )
        fields = ["'" * (text in formulas) + text for text in fields]
    return np.array(fields, object)


def write_lines(chunks: Iterable[np.ndarray]) -> None:
    """Each chunk is a table of text and floats."""
    for fields in chunks:
        line = "\t".join("%s" if isinstance(field, str) else "%.6g" for field in fields[0])
        sys.stdout.write((line + "\n") * len(fields) % tuple(fields.ravel()))


def write_csv(path: Path, header: np.ndarray, chunks: Iterable[np.ndarray]) -> None:
    """Whole, or not at all."""
    with draft_of(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        for fields in chunks:
            numeric = [not isinstance(field, str) for field in fields[0]]
            numbers = fields[:, numeric]
            texts = ("%.6g " * numbers.size % tuple(numbers.ravel())).split()
            fields[:, numeric] = np.array(texts, object).reshape(numbers.shape)
            writer.writerows(fields.tolist())
