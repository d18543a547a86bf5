"""Options with an entry for each class. Where they carry labels, those give the order."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpulin.inputs.frames import headings


def cost_in_order(cost: Any, classes: np.ndarray) -> Any:
    """A frame as an array in the order of `classes`; anything else as it is."""
    if (labels := headings(cost)) is None:
        return cost
    matrix = np.asarray(cost)
    if hasattr(cost, "iloc"):
        rows = _order(cost.index, classes, "cost's rows")
        columns = _order(cost.columns, classes, "cost's columns")
    else:
        unnamed = labels == [f"column_{j}" for j in range(len(labels))]  # polars' default
        rows, columns = None, None if unnamed else _order(labels, classes, "cost's columns")
    # A side without labels is in the order of the other, as the zero diagonal will confirm.
    rows, columns = rows or columns, columns or rows
    if rows is None or matrix.shape != (len(classes),) * 2:
        return matrix
    return matrix[np.ix_(rows, columns or rows)]


def rows_in_order(label_features: Any, classes: np.ndarray) -> Any:
    """A frame that is indexed by class, with its rows in the order of `classes`."""
    if row_labels(label_features) is None:
        return label_features
    return label_features.iloc[_order(label_features.index, classes, "label_features' rows")]


def row_labels(frame: Any) -> np.ndarray | None:
    """A pandas index, unless it only counts the rows."""
    if not hasattr(frame, "iloc") or _only_counts(frame.index):
        return None
    return np.asarray(frame.index)


def weights_by_label(class_weight: Any) -> Any:
    """A Series or any mapping as a dict; anything else as it is."""
    if hasattr(class_weight, "iloc") and class_weight.ndim == 1:
        _require_distinct(list(class_weight.index), "class_weight's labels")
        return class_weight.to_dict()
    return dict(class_weight) if isinstance(class_weight, Mapping) else class_weight


def _order(axis: Any, classes: np.ndarray, name: str) -> list[int] | None:
    """Each class's place on the axis, or None if the axis has no labels of its own."""
    labels = list(axis)
    _require_distinct(labels, name)
    wanted = list(classes) if classes.dtype.kind in "Mm" else classes.tolist()
    # Then as text: a header that was read from a file is text even where the classes are numbers.
    for key in (lambda label: label, str):
        places = {key(label): place for place, label in enumerate(labels)}
        if len(labels) == len(wanted) and all(key(label) in places for label in wanted):
            return [places[key(label)] for label in wanted]
    if _only_counts(labels):
        return None
    own, theirs = set(labels), set(wanted)
    missing = [label for label in wanted if label not in own]
    extra = [label for label in labels if label not in theirs]
    faults = [f"lack {missing[:5]}"] * bool(missing) + [f"also have {extra[:5]}"] * bool(extra)
    raise ValueError(f"{name} must be labelled with the classes of y, but {' and '.join(faults)}")


def _only_counts(axis: Any) -> bool:
    return list(axis) == list(range(len(axis)))


def _require_distinct(labels: list[Any], name: str) -> None:
    seen = set()
    for label in labels:
        if label in seen:
            raise ValueError(f"{name} name {label!r} twice")
        seen.add(label)
