"""The sparse text format of SVMlight, LIBSVM and LIBLINEAR: `label index:value ...`.

A multi-label file has `label,label` instead, or no label at all. `qid:N` after the label groups
the rows into choices.
"""

import codecs
import re
import warnings
from io import BytesIO
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import numpy as np
from scipy.sparse import csr_array

from gpulin.cli.readers.dataset import Dataset, Features, Request, open_data

LINES_IN_A_BATCH = 2000
QUERY, QUERY_OPTIONS = "qid", ("groups", "candidates", "ignore", "keep")
"""The one column that options can name, and those options."""

QUERY_FIELD = re.compile(rb"\s*[^\s#]*\s+qid:([-+]?\d+)")


class _NoLabel(ValueError):
    pass


def read_svmlight(path: Path, request: Request) -> Dataset:
    with open_data(path) as file:
        start = len(codecs.BOM_UTF8) * (file.read(3) == codecs.BOM_UTF8)
        file.seek(start)
        try:
            X, sets, y = _parse(file)
            several = request.multi_label or max(map(len, sets), default=0) > 1
            if request.labelled and not several:
                _require_labels(sets)
        except ValueError as error:
            file.seek(start)
            raise ValueError(_first_fault(file, error) or str(error)) from error
        queries = _queries(file)
    if not sets:
        raise ValueError("it has no rows")
    first = _first_index(X, request)
    features = request.features or Features(X.shape[1] - first, first_index=first)
    # Features that training never saw have no weight, so they are left out.
    if X.shape[1] > first + features.count or (first and (X.indices == 0).any()):
        X = X[:, first : first + features.count]
    else:
        X.indices -= first
    X = csr_array((X.data, X.indices, X.indptr), shape=(len(sets), features.count))
    whole = (np.abs(y) < 2**53).all() and (y == np.floor(y)).all()
    y = y.astype(np.int64) if whole else y
    label_sets = sets if several else None
    asked = request.candidates or request.keep or (request.groups and not request.features)
    if not (asked or (len(queries) and not request.features and not request.ignore)):
        return Dataset(X, y, features, label_sets=label_sets)
    if not asked and 2 * len(queries) < len(sets):
        warnings.warn("most rows have no qid, so those of the others are ignored", stacklevel=1)
        return Dataset(X, y, features, label_sets=label_sets)
    if len(queries) != len(sets):
        raise ValueError(
            f"{len(queries):,} of its {len(sets):,} rows have a qid; give each one"
            + ", or --ignore qid" * (not asked)
        )
    kept = [(QUERY, queries.astype(str).astype(object))] * bool(request.keep)
    choosing = request.candidates or not (request.features or request.groups)
    role: dict[str, Any] = {"groups": queries if request.groups else None, "kept": kept}
    return Dataset(
        X, y, features, candidates=queries if choosing else None, label_sets=label_sets, **role
    )


def _parse(file: IO[bytes]) -> tuple[Any, list[tuple[float, ...]], np.ndarray]:
    """Column j is index j. scikit-learn's own guess at the first index varies from file to file."""
    from sklearn.datasets import load_svmlight_file

    try:
        X, sets = load_svmlight_file(file, zero_based=True, multilabel=True)
    except OverflowError as error:
        raise ValueError("a feature index is too large") from error
    y = np.fromiter(chain.from_iterable(sets), float)
    if not (np.isfinite(X.data).all() and np.isfinite(y).all()):
        raise ValueError("a value is NaN or infinite")
    return X, sets, y


def _queries(file: IO[bytes]) -> np.ndarray:
    """Of the rows that have one. scikit-learn's own list of them takes quadratic time."""
    file.seek(0)
    if b"qid:" not in file.read(1 << 20):
        return np.zeros(0, int)
    file.seek(0)
    return np.array([int(found[1]) for found in map(QUERY_FIELD.match, file) if found])


def _require_labels(sets: list[tuple[float, ...]]) -> None:
    if not all(sets):
        raise _NoLabel("it has no label")


def _first_index(X: Any, request: Request) -> int:
    features, has_zero = request.features, bool((X.indices == 0).any())
    if request.first_index == 1 and has_zero:
        raise ValueError("it has the feature index 0, but --first-index is 1")
    if request.first_index is not None:
        return request.first_index
    if features is not None and features.first_index is not None:
        if features.first_index and has_zero:
            raise ValueError(
                "it has the feature index 0, but the training file's started at 1. If this file "
                "counts differently, predict with --first-index 0; if feature 0 was merely absent "
                "from training, train with --first-index 0"
            )
        return features.first_index
    if has_zero:
        return 0
    if features is None or X.shape[1] == features.count + 1:
        return 1
    raise ValueError("its feature indices may start at 0 or at 1; give --first-index")


def _first_fault(file: IO[bytes], error: ValueError) -> str | None:
    """scikit-learn's errors name no line, so look for the batch, and then the line, that fails."""
    done, labelled = 0, isinstance(error, _NoLabel)
    while lines := list(islice(file, LINES_IN_A_BATCH)):
        if _fault(b"".join(lines), labelled):
            for number, line in enumerate(lines, done + 1):
                if fault := _fault(line, labelled):
                    return f"line {number} is not `label index:value ...`: {fault}"
        done += len(lines)
    return None


def _fault(text: bytes, labelled: bool) -> str | None:
    try:
        sets = _parse(BytesIO(text))[1]
        if labelled:
            _require_labels(sets)
    except ValueError as error:
        return str(error)
    return None
