"""What train and predict share: asking for a file, and comparing its labels with the classes."""

import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gpulin.cli.readers.dataset import Dataset, Request
from gpulin.cli.writing import on_one_line
from gpulin.inputs.candidates import Candidates
from gpulin.inputs.cells import label_text
from gpulin.inputs.labels import places_among
from gpulin.saving.storage import require_writable
from gpulin.trainer import Trainer


def request_of(arguments: Namespace) -> Request:
    given = {k: v for k, v in vars(arguments).items() if k in Request.__dataclass_fields__}
    return Request(**given)


def require_output(output: Path | None, *inputs: Path | None) -> None:
    if output:
        require_writable(output)
        if output.exists() and any(path and output.samefile(path) for path in inputs):
            raise ValueError(f"-o would overwrite the input {output}")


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


def examples_in(
    data: Dataset, classes: np.ndarray, source: object, multi_label: bool
) -> tuple[Any, Any]:
    """X as a model takes it, and the truth, if there are labels.

    That is each row's place among the classes; its count, for candidates; or for a multi-label
    model its sparse row of flags, with a last column for the labels that training lacked.
    """
    if data.y is not None and data.label_sets is not None and not multi_label:
        raise ValueError(f"{source} has several labels in a row, but the model takes one")
    if data.candidates is not None:
        offers, names = Candidates(data.X, data.candidates), data.features.names
        offers.feature_names = None if names is None else np.array(names, object)
        if data.y is not None and (np.abs(data.y) == 1).all():
            return offers, data.y > 0
        return offers, data.y
    if data.y is None:
        return data.X, None
    places = class_places(classes, data.y, source) if len(data.y) else np.zeros(0, int)
    if not multi_label:
        return data.X, places
    n, width = data.X.shape[0], len(classes) + 1
    rows = np.arange(n).repeat(1 if data.label_sets is None else list(map(len, data.label_sets)))
    return data.X, csr_array((np.ones(len(rows), bool), (rows, places % width)), (n, width))


def accuracy_text(trainer: Trainer, X: Any, truth: Any) -> str:
    """A multi-label row is right if all its labels are."""
    if isinstance(X, Candidates):
        return f"{trainer.score(X, truth):.2%} of the choices in {X.group_count:,} groups"
    predicted, expected = _flags(trainer, X, truth)
    right = np.count_nonzero((predicted != expected).sum(axis=1) == 0)
    return f"{right / X.shape[0]:.2%} ({right:,} of {X.shape[0]:,})"


def class_report(trainer: Trainer, X: Any, truth: Any, names: list[str]) -> list[str]:
    """A share that has no rows to go by is a dash."""
    predicted, expected = _flags(trainer, X, truth)
    counts = (A.sum(axis=0)[:-1] for A in (predicted * expected, predicted, expected))
    names = [*map(on_one_line, names)]
    width = min(max(len("class"), *map(len, names)), 40)
    lines = [f"  {'class':{width}} precision    recall        F1      rows"]
    for name, right, claimed, rows in zip(names, *counts, strict=True):
        totals = claimed, rows, (claimed + rows) / 2
        shares = "".join(f"{right / total:10.2%}" if total else f"{'-':>10}" for total in totals)
        lines.append(f"  {name:{width}}{shares}{rows:10,}")
    return lines


def _flags(trainer: Trainer, X: Any, truth: Any) -> tuple[csr_array, csr_array]:
    """Of the predictions and of the truth, in the form of a multi-label truth."""
    predicted, shape = trainer.predict(X), (X.shape[0], len(trainer.classes_) + 1)
    if predicted.ndim == 2:
        return csr_array(np.pad(predicted > 0, ((0, 0), (0, 1)))), truth

    def flags(places: np.ndarray) -> csr_array:
        return csr_array((np.ones(len(places), bool), places, np.arange(len(places) + 1)), shape)

    return flags(places_among(trainer.classes_, predicted)), flags(truth % shape[1])
