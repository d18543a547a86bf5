"""A table's column of labels."""

import re
import warnings

import numpy as np

from gpulin.inputs.cells import Distinct, loosely, number_in

WHOLE_NUMBER = re.compile("0|-?[1-9][0-9]{0,17}")
"""Spelt as Python prints it, so that nothing is lost by making it an integer."""

ANSWERS = {"yes": 1.0, "no": 0.0, "y": 1.0, "n": 0.0}


def typed_texts(cells: Distinct) -> list[str]:
    return ["" if value is None else value.strip() for value in cells.values]


def labels_of(texts: list[str], codes: np.ndarray) -> np.ndarray:
    """As typed. Plain whole numbers become integers, so that class 10 comes after class 9."""
    used = np.bincount(codes, minlength=len(texts)) > 0
    texts = [text if present else "0" for text, present in zip(texts, used, strict=True)]
    whole = all(map(WHOLE_NUMBER.fullmatch, texts))
    return np.array(texts, object).astype(np.int64 if whole else object)[codes]


def twin_labels(labels: set[str], decimal: str | None) -> list[str]:
    """Spellings of one number. Other labels that look alike, as 007 and 7 do, get a warning."""
    groups: dict[object, list[str]] = {}
    for label in sorted(labels):
        groups.setdefault(loosely(label, decimal), []).append(label)
    twins: list[str] = []
    alike: list[str] = []
    for key, group in groups.items():
        coded = isinstance(key, str) or all(label.isdecimal() for label in group)
        if len(group) > 1:
            (alike if coded else twins).append(" and ".join(map(repr, group)))
    if alike:
        warnings.warn(f"{alike[0]} are taken as two classes", stacklevel=1)
    return twins


def count_in(text: str, decimal: str | None) -> float | None:
    """Of a candidate's row: how often it was chosen."""
    return ANSWERS.get(text.lower(), number_in(text, decimal))
