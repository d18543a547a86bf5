"""A table's column of labels, or of the counts of its candidates."""

import re
import warnings
from typing import NamedTuple

import numpy as np

from gpulin.cli.readers.dataset import Request
from gpulin.cli.readers.faults import BadCells
from gpulin.inputs.cells import NO_LABEL, Distinct, Spelling, loosely, number_in
from gpulin.inputs.encoding import some_of

WHOLE_NUMBER = re.compile("0|-?[1-9][0-9]{0,17}")
"""Spelt as Python prints it, so that nothing is lost by making it an integer."""

ANSWERS = {"yes": 1.0, "no": 0.0, "y": 1.0, "n": 0.0}


class Labels(NamedTuple):
    y: np.ndarray  # for every row, also one that is to be dropped
    dropped: np.ndarray
    bad: BadCells
    faults: list[str]


def typed_texts(cells: Distinct) -> np.ndarray:
    """Of its distinct values."""
    return np.array([v.strip() if isinstance(v, str) else "" for v in cells.values], object)


def as_typed(cells: Distinct, ignored: np.ndarray | bool = False) -> np.ndarray:
    """Plain whole numbers become integers, so that class 10 comes after class 9."""
    texts = np.where((cells.counts() == 0) | ignored, "0", typed_texts(cells))
    whole = all(map(WHOLE_NUMBER.fullmatch, texts))
    return texts.astype(np.int64 if whole else object)[cells.codes]


def read_labels(column: int, cells: Distinct, request: Request, spelling: Spelling) -> Labels:
    texts, training = typed_texts(cells), request.features is None
    doubted = not request.verbatim and (training or request.drop_unlabelled)
    words = {*NO_LABEL, *spelling.missing} if doubted else {""}
    absent = np.array([text in words for text in texts])
    rows = np.flatnonzero(absent[cells.codes])
    dropping = request.drop_unlabelled and len(rows) < len(cells.codes)
    advice = "--drop-unlabelled leaves such rows out, and --verbatim makes a word a class"
    bad = BadCells(column, rows[:0] if dropping else rows, "is no label", advice * training)
    present = set(texts[~absent & (cells.counts() > 0)])
    faults = _twins(present, spelling.decimal) if training and doubted else []
    return Labels(as_typed(cells, absent), rows, bad, faults)


def read_counts(column: int, cells: Distinct, request: Request, spelling: Spelling) -> Labels:
    numbers = [ANSWERS.get(t.lower(), number_in(t, spelling.decimal)) for t in typed_texts(cells)]
    counts = np.array(numbers, float)[cells.codes]
    rows = np.flatnonzero(np.isnan(counts))
    return Labels(counts, rows, BadCells(column, rows, "is no flag or count"), [])


def _twins(labels: set[str], decimal: str | None) -> list[str]:
    """Spellings of one number are a fault. Others that look alike, as 007 and 7, get a warning."""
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
    advice = "spell each one way, or give --verbatim to keep them apart"
    return [f"the labels {some_of(twins)} are the same number; {advice}"] * bool(twins)
