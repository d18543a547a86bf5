"""What train and predict share: asking for a file, and comparing its labels with the classes."""

import warnings
from argparse import Namespace

import numpy as np

from gpulin.cli.readers.dataset import Request, label_text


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


def accuracy_text(classes: np.ndarray, predicted: np.ndarray, places: np.ndarray) -> str:
    right = np.count_nonzero((places >= 0) & (classes[places] == predicted))
    return f"{right / len(places):.2%} ({right:,} of {len(places):,})"
