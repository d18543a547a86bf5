"""What train and predict share: asking for a file, and comparing its labels with the classes."""

import warnings
from argparse import Namespace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gpulin.cli.readers.dataset import Dataset, Request, label_text


def request_of(arguments: Namespace) -> Request:
    given = {k: v for k, v in vars(arguments).items() if k in Request.__dataclass_fields__}
    return Request(**given)


def class_places(classes: np.ndarray, labels: np.ndarray, source: object) -> np.ndarray:
    """Each label's place among the classes, or -1. They are compared as text: formats differ."""
    by_text = {label_text(label): k for k, label in enumerate(classes.tolist())}
    listed = labels.tolist()
    by_label = {label: by_text.get(label_text(label), -1) for label in set(listed)}
    places = np.array([by_label[label] for label in listed])
    if (unknown := places < 0).any():
        example = label_text(listed[unknown.argmax()])
        if unknown.all():
            raise ValueError(
                f"{source} has labels like {example!r}, but the classes are like "
                f"{next(iter(by_text))!r}"
            )
        message = (
            f"{source} has {unknown.sum():,} rows whose labels training lacked, as {example!r}"
        )
        warnings.warn(message, stacklevel=1)
    return places


def truth_of(classes: np.ndarray, data: Dataset, source: object, multi_label: bool) -> Any:
    """Each row's place among the classes; or for a multi-label model, its sparse row of flags."""
    assert data.y is not None
    if data.label_sets is not None and not multi_label:
        raise ValueError(f"{source} has several labels in a row, but training had one")
    places = class_places(classes, data.y, source) if len(data.y) else np.zeros(0, int)
    if not multi_label:
        return places
    n, known = data.X.shape[0], places >= 0
    rows = np.arange(n).repeat(1 if data.label_sets is None else list(map(len, data.label_sets)))
    return csr_array((known[known], (rows[known], places[known])), (n, len(classes)))


def accuracy_text(classes: np.ndarray, predicted: np.ndarray, truth: Any) -> str:
    """A multi-label row is right if all its labels are."""
    if predicted.ndim == 2:
        right = np.count_nonzero((predicted == truth.toarray()).all(axis=1))
    else:
        right = np.count_nonzero((truth >= 0) & (classes[truth] == predicted))
    return f"{right / len(predicted):.2%} ({right:,} of {len(predicted):,})"
