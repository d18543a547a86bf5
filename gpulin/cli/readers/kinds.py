"""What each column of the training file is: numbers, categories, or no feature at all."""

import math
import re
import unicodedata
import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from gpulin.cli.readers.columns import Roles
from gpulin.inputs.cells import Column, Distinct, Numbers, Spelling, loosely
from gpulin.inputs.encoding import Categories, Encoding, some_of

IDENTIFIER = re.compile(r"(?i:(.*[\W_])?(id|no|nr|number)\.?|idx|index|row|key|#)|.*[a-z]I[dD]")

FEW_ROWS = 10
"""In fewer, a real feature may well count 1, 2, 3."""

SELDOM = "text that seldom repeats"

MOST_CODES = 30
"""Distinct numbers that may be codes among words, as chromosomes 1 to 22 are beside X and Y."""


def learn_encoding(
    names: Sequence[str], cells: Mapping[int, Column], roles: Roles, spelling: Spelling
) -> tuple[Encoding, dict[int, Numbers | Categories], list[str]]:
    """Also returns the columns that are features, parsed, and a few lines on what was done."""
    numbers: dict[int, Numbers] = {}
    categories: dict[int, np.ndarray] = {}
    left_out = dict.fromkeys(roles.row_names, "names the rows")
    for j in roles.columns:
        own, reason = cells[j], None
        if j not in roles.forced and isinstance(own, Distinct) and _is_free_text(own, spelling):
            reason = SELDOM
        elif j in roles.categorical or (
            isinstance(own, Distinct) and _has_categories(own, spelling)
        ):
            counts = _category_counts(Distinct.of(own), spelling)
            rows = sum(counts.values())
            if len(counts) == rows > 1 or len(counts) > max(2 * FEW_ROWS, rows / 2):
                reason = SELDOM
            if counts and (not reason or j in roles.forced):
                categories[j] = np.array(sorted(_one_spelling_each(counts, names[j])), object)
                continue
        elif not math.isnan((column := Numbers.of(own, spelling)).mean) or column.bad is not None:
            alone = len(roles.columns) == 1
            if j in roles.forced or not _counts_rows(column, names[j], j == 0, alone):
                numbers[j] = column
                continue
            reason = "numbers the rows"
        left_out[j] = reason or "empty"

    used = sorted(numbers.keys() | categories.keys())
    reasons = some_of(f"{names[j]!r} ({why})" for j, why in sorted(left_out.items()))
    if not used:
        raise ValueError(f"no column is a feature: {reasons}; --feature COLUMN makes it one")
    encoding = Encoding(
        np.array([names[j] for j in used], object),
        {k: categories[j] for k, j in enumerate(used) if j in categories},
        np.array([numbers[j].mean if j in numbers else 0 for j in used], float),
        np.zeros(len(used), bool),
    )
    parsed = {
        j: numbers.get(j) or encoding.parsed(k, cells[j], spelling) for k, j in enumerate(used)
    }
    gaps = {j: int(own.missing.sum()) for j, own in parsed.items() if own.missing is not None}
    encoding.flagged[:] = [j in gaps for j in used]

    notes = []
    if categories:
        listed = some_of(f"{names[j]!r} ({len(own):,})" for j, own in categories.items())
        notes.append(f"categories, one-hot encoded: {listed}")
    if gaps:
        listed = some_of(f"{names[j]!r} ({count:,})" for j, count in gaps.items())
        notes.append(f"missing values, flagged, and numbers filled with the mean: {listed}")
    if left_out:
        notes.append(f"left out: {reasons}; --feature COLUMN keeps one")
    return encoding, parsed, notes


def _is_free_text(cells: Distinct, spelling: Spelling) -> bool:
    """Settles a long column of names from a sample, where the rest would take seconds."""
    if len(cells.values) <= max(len(cells.codes) / 2, 10_000):
        return False
    sample = cells.values[:: len(cells.values) // 1000]
    return 2 * sum(spelling.number(value) is None for value in sample) > len(sample)


def _has_categories(cells: Distinct, spelling: Spelling) -> bool:
    """Otherwise it is a column of numbers, and any words in it are faults."""
    numbers: dict[float, int] = {}
    words = []
    for value, count in zip(cells.values, cells.counts().tolist(), strict=True):
        if count and (number := spelling.number(value)) is None:
            words.append(count)
        elif count and number is not None and not math.isnan(number):
            numbers[number] = numbers.get(number, 0) + count
    numeric, wordy = sum(numbers.values()), sum(words)
    rare = wordy < numeric and wordy <= max(2, numeric / 50)
    fractional = wordy < numeric and any(number % 1 for number in numbers)
    measured = len(numbers) > (2 * len(words) if fractional else max(MOST_CODES, 5 * len(words)))
    return bool(words) and not (rare or measured)


def _category_counts(cells: Distinct, spelling: Spelling) -> dict[str, int]:
    counts: dict[str, int] = {}
    for value, count in zip(cells.values, cells.counts().tolist(), strict=True):
        if count and (text := spelling.text(value)) is not None:
            counts[text] = counts.get(text, 0) + count
    return counts


def _one_spelling_each(counts: dict[str, int], name: str) -> list[str]:
    """Male and MALE become the commoner of the two. Codes such as Aa and AA, or 007 and 7, stay."""
    groups: dict[object, list[str]] = {}
    for text in sorted(counts, key=counts.__getitem__, reverse=True):
        groups.setdefault(loosely(text), []).append(text)
    categories, verdicts = [], {}
    for key, group in groups.items():
        same = len(group) == 1 or _are_one(group, key)
        categories += group[:1] if same else group
        if len(group) > 1:
            verdicts["one category" if same else "two categories"] = group
    for verdict, (first, second, *_) in verdicts.items():
        warnings.warn(f"in column {name!r}, {first!r} and {second!r} are {verdict}", stacklevel=1)
    return categories


def _are_one(spellings: list[str], key: object) -> bool:
    plain = {unicodedata.normalize("NFKC", text).rstrip(".") for text in spellings}
    if not isinstance(key, str):
        return not "".join(plain).isdecimal()
    recased = all(t in (t.lower(), t.upper(), t.title(), t.capitalize()) for t in plain)
    return len(plain) == 1 or (recased and len(set(key)) > 1)


def _counts_rows(column: Numbers, name: str, first: bool, alone: bool) -> bool:
    """Whether it counts the rows, or did before they were shuffled or sifted, or is named an id."""
    values, n = column.values, len(column.values)
    if n < 2 or column.bad is not None or column.missing is not None:
        return False
    named, ends = IDENTIFIER.fullmatch(name), abs(float(values[-1]) - float(values[0]))
    if not (named or (n >= FEW_ROWS and not alone and (first or ends == n - 1))):
        return False
    if ends % 1 or (values % 1).any():
        return False
    steps, distinct = np.diff(values := values.astype(np.float64)), len(np.unique(values))
    if distinct < n:
        return bool(named) and distinct > max(0.9 * n, FEW_ROWS)
    if (np.abs(steps) == 1).all() or (named and n >= FEW_ROWS):
        return True
    # Real measurements would repeat, or lie further apart.
    most_range = n if n < 2 * FEW_ROWS else 5 * n if (steps > 0).all() else 2 * n
    return name.lower() == "id" or bool((first or named) and np.ptp(values) < most_range)
