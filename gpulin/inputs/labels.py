"""Checks on labels, row weights, class weights and costs."""

import warnings
from typing import Any

import numpy as np

from gpulin.arrays import is_sparse, on_host
from gpulin.inputs.by_class import cost_in_order, row_labels
from gpulin.inputs.features import check_features


class ManyClassesWarning(UserWarning):
    """The labels look like identifiers or measurements."""


def check_labels(y: Any, n: int, name: str = "y") -> np.ndarray:
    """One label a row, or a row of class probabilities, on the host."""
    if y is None:
        raise ValueError("Trainer requires y to be passed, but the target y is None")
    if is_sparse(y):
        raise ValueError(f"{name} must be dense, with one label a row")
    labels = without_missing(y, name)
    if labels.ndim == 2 and labels.shape[1] == 1:
        from sklearn.exceptions import DataConversionWarning

        message = "A column-vector y was passed when a 1d array was expected; using y.ravel()."
        warnings.warn(message, DataConversionWarning, stacklevel=2)
        labels = labels.ravel()
    if labels.ndim not in (1, 2):
        raise ValueError(f"{name} must hold one label a row, but its shape is {labels.shape}")
    if len(labels) != n:
        raise ValueError(f"X and {name} have unequal lengths: {n} rows and {len(labels)} labels")
    if labels.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} has dtype {labels.dtype}")
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        raise ValueError(f"{name} contains NaN or infinity in row {_first(~np.isfinite(labels))}")
    return labels


def without_missing(values: Any, name: str) -> np.ndarray:
    """Labels on the host, of which none is None, NaN among text, NaT, pandas' NA or masked."""
    labels = on_host(values)
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has missing labels: row {_first(values.mask)} is masked")
    if labels.dtype.kind in "Mm" and np.isnat(labels).any():
        raise ValueError(f"{name} has missing labels: row {_first(np.isnat(labels))} is NaT")
    # In a list of text, NumPy has turned NaN into "nan".
    from_list = labels.dtype.kind in "US" and not isinstance(values, np.ndarray)
    if labels.ndim and (from_list or labels.dtype.kind in "OT"):
        cells = np.asarray(values if from_list else labels, object).ravel().tolist()
        for place, cell in enumerate(cells):
            if not isinstance(cell, str | np.ndarray) and _is_missing(cell):
                row = place * len(labels) // len(cells)
                raise ValueError(f"{name} has missing labels: row {row} is {cell}")
    return labels


def _is_missing(label: Any) -> bool:
    try:
        return label is None or bool(label != label)
    except TypeError:  # pandas' NA is neither equal to itself nor unequal
        return True


def warn_if_mostly_distinct(classes: int, rows: int, source: str = "y") -> None:
    """Such a fit is slow and large, and learns nothing. Up to 20 classes may be a toy example."""
    if classes > max(20, rows / 2):
        message = f"{classes:,} classes in {rows:,} rows: is {source} the right column?"
        warnings.warn(message, ManyClassesWarning, stacklevel=4)


def classes_and_indices(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted distinct labels, and each row's place among them."""
    if labels.dtype.kind in "iub" and labels.min() >= 0 and labels.max() < 2 * len(labels):
        # Counting is several times quicker than sorting.
        whole = labels.astype(np.intp, copy=False)
        present = np.bincount(whole) > 0
        places = (np.cumsum(present) - 1).astype(np.int32)
        return np.flatnonzero(present).astype(labels.dtype), places[whole]
    try:
        classes = (
            np.array(sorted(set(labels)), object) if labels.dtype == object else np.unique(labels)
        )
    except TypeError as error:
        raise ValueError(f"y has missing labels, or labels of mixed types: {error}") from error
    if classes.dtype.kind in "fO":
        for label in classes:
            if isinstance(label, float | np.floating) and not float(label).is_integer():
                raise ValueError(
                    f"Unknown label type: continuous. y must hold classes, but it has {label}"
                )
    return classes, indices_among(classes, labels)


def places_among(classes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each label's place among the classes, or -1."""
    kinds = {classes.dtype.kind, labels.dtype.kind}
    if kinds == {"U"} or kinds <= set("fiub"):
        order = np.argsort(classes).astype(np.int32)  # `classes_` may have been renamed by hand
        places = order[np.minimum(np.searchsorted(classes[order], labels), len(classes) - 1)]
        return np.where(classes[places] == labels, places, -1)
    place = {label: k for k, label in enumerate(classes.tolist())}
    return np.array([place.get(label, -1) for label in labels.tolist()], np.int32)


def indices_among(classes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """As `places_among`, where every label must be a class."""
    indices = places_among(classes, labels)
    if (unknown := indices < 0).any():
        row = _first(unknown)
        label = labels[row : row + 1].tolist()[0]
        raise ValueError(f"y has the label {label!r} in row {row}, which is not one of the classes")
    return indices


def with_unseen_classes(seen: np.ndarray, label_features: Any) -> np.ndarray:
    """Labels that are row numbers of Φ, or in its index, make every row a class, seen or not."""
    if (labels := row_labels(label_features)) is not None:
        listed = classes_and_indices(without_missing(labels, "label_features' index"))[0]
    elif seen.dtype.kind in "iu":
        listed = np.arange(check_features(label_features, "label_features").shape[0])
    else:
        return seen
    return listed if len(listed) > len(seen) and places_among(listed, seen).min() >= 0 else seen


def check_soft_labels(labels: np.ndarray) -> np.ndarray:
    if labels.dtype.kind not in "fiub":
        raise ValueError(f"a 2-D y must hold class probabilities, but its dtype is {labels.dtype}")
    table = labels.astype(np.float64)
    totals = table.sum(axis=1)
    if (wrong := (table < 0).any(axis=1) | (np.abs(totals - 1) > 1e-2)).any():
        raise ValueError(
            f"a 2-D y must hold class probabilities, but row {_first(wrong)} has a negative entry "
            "or does not sum to 1. Several labels in a row need a one-vs-all loss"
        )
    table /= totals[:, None]
    return table


def check_weights(sample_weight: Any, n: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = numbers(sample_weight, "sample_weight")
    if weights.ndim == 0:
        weights = np.full(n, weights)
    if weights.shape != (n,):
        raise ValueError(f"sample_weight must have shape ({n},), one a row; got {weights.shape}")
    if (weights < 0).any():
        raise ValueError(f"sample_weight is negative in row {_first(weights < 0)}")
    return weights


def class_multipliers(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """The weight of each class, given the total row weight that each has."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        present = totals > 0
        return np.divide(totals.sum() / max(present.sum(), 1), np.where(present, totals, np.inf))
    if not isinstance(class_weight, dict):
        raise ValueError(f'class_weight must be a dict, "balanced" or None; got {class_weight!r}')
    labels = classes.tolist()
    unknown = class_weight.keys() - set(labels)
    # A fold may lack a class that is listed; a misspelt one also leaves a class unlisted.
    if unknown and set(labels) - class_weight.keys():
        raise ValueError(f"class_weight names {sorted(unknown, key=str)}, which y does not have")
    multipliers = numbers([class_weight.get(label, 1.0) for label in labels], "class_weight")
    if (multipliers < 0).any():
        raise ValueError(f"class_weight is negative for {labels[_first(multipliers < 0)]!r}")
    return multipliers


def check_cost(cost: Any, classes: int) -> np.ndarray | None:
    if cost is None:
        return None
    matrix = numbers(cost_in_order(cost, np.arange(classes)), "cost")
    if matrix.shape != (classes, classes):
        raise ValueError(f"cost must be {classes}×{classes}, a row a class; got {matrix.shape}")
    if (matrix < 0).any():
        raise ValueError(f"cost is negative in row {_first(matrix < 0)}")
    if matrix.diagonal().any():
        raise ValueError("cost must be zero on the diagonal: a right answer costs nothing")
    return matrix


def numbers(values: Any, name: str, dtype: Any = np.float64) -> np.ndarray:
    """A finite array on the host."""
    try:
        array = np.asarray(on_host(values), dtype)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold only numbers: {error}") from error
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity")
    return array


def _first(flags: np.ndarray) -> int:
    return int(np.nonzero(flags)[0][0])
