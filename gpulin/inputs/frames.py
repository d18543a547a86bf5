"""Data frames of pandas, polars and pyarrow: their column names, and columns of vectors."""

import re
import warnings
from typing import Any

import numpy as np

from gpulin.arrays import on_host

NESTED = re.compile("object|list|array", re.IGNORECASE)
"""In the name of a column's type, in all three libraries, if a cell may hold a vector."""


def headings(X: Any) -> list[Any] | None:
    """A frame's column labels, of any type; None for anything else."""
    if hasattr(X, "iloc"):
        return list(X.columns) if X.ndim == 2 else None
    labels = getattr(X, "column_names", None)  # pyarrow's `columns` are the data
    labels = getattr(X, "columns", None) if labels is None else labels
    return None if labels is None else list(labels)


def feature_labels(X: Any) -> list[Any] | None:
    """As `headings`, with `name[0]`, `name[1]`, ... for a column of vectors."""
    labels = headings(X)
    if labels is None or not (widths := vector_widths(X)):
        return labels
    return [
        name
        for j, label in enumerate(labels)
        for name in ([f"{label}[{i}]" for i in range(widths[j])] if j in widths else [label])
    ]


def column_names(X: Any) -> np.ndarray | None:
    """The name of each feature of a frame, if all are text."""
    labels = feature_labels(X)
    if labels is None or not all(isinstance(label, str) for label in labels):
        return None
    return np.array(labels, dtype=object)


def check_names(fitted: np.ndarray | None, X: Any) -> None:
    """X must have the fit's names, in order. The words are scikit-learn's, which users filter."""
    if fitted is None:
        if column_names(X) is not None:
            message = "X has feature names, but Trainer was fitted without feature names"
            warnings.warn(message, stacklevel=2)
        return
    labels = feature_labels(X) or []
    if not any(isinstance(label, str) for label in labels):
        message = "X does not have valid feature names, but Trainer was fitted with feature names"
        warnings.warn(message, stacklevel=2)
        return
    if labels == list(fitted):
        return
    details = ""
    for title, names in (
        ("unseen at fit time", set(labels) - set(fitted)),
        ("seen at fit time, yet now missing", set(fitted) - set(labels)),
    ):
        if names:
            shown = sorted(map(str, names))[:5] + ["..."] * (len(names) > 5)
            details += f"Feature names {title}:\n" + "".join(f"- {name}\n" for name in shown)
    raise ValueError(
        "The feature names should match those that were passed during fit.\n"
        + (details or "Feature names must be in the same order as they were in fit.\n")
    )


def column_of(frame: Any, j: int) -> Any:
    if hasattr(frame, "iloc"):
        return frame.iloc[:, j]
    return frame.column(j) if hasattr(frame, "column_names") else frame[:, j]


def vector_widths(frame: Any) -> dict[int, int]:
    """The place and width of each column whose first cell is a vector."""
    schema = None if hasattr(frame, "dtypes") else getattr(frame, "schema", None)
    dtypes = list(getattr(frame, "dtypes", ()) if schema is None else schema.types)
    nested = {dtype for dtype in set(dtypes) if NESTED.search(str(dtype))}
    if not nested or not len(frame):
        return {}
    first = frame.head(1) if hasattr(frame, "head") else frame[:1]
    cells = {j: np.asarray(column_of(first, j))[0] for j, t in enumerate(dtypes) if t in nested}
    return {j: len(cell) for j, cell in cells.items() if np.ndim(cell) == 1}


def stacked(column: Any, name: str) -> np.ndarray:
    """A column of vectors as a matrix, and any other column as it is."""
    cells = np.asarray(column)
    if cells.dtype != object or cells.ndim != 1 or not any(map(np.ndim, cells)):
        return cells
    rows = [on_host(cell) for cell in cells]
    shape = next(row.shape for row in rows if row.ndim)
    for number, row in enumerate(rows):
        if row.shape != shape or row.ndim != 1:
            found = f"the shape {row.shape}" if row.ndim else repr(cells[number])
            raise ValueError(
                f"{name} must hold a vector of {shape[-1]} numbers in each row, but row {number} "
                f"has {found}"
            )
    return np.stack(rows)
