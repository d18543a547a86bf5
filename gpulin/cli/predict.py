"""`gpulin predict`: one line a row on standard output, with tabs between its fields."""

import re
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gpulin.cli.held_out import accuracy_text, request_of, truth_of
from gpulin.cli.readers.dataset import Features, label_text
from gpulin.cli.readers.formats import read_dataset
from gpulin.trainer import Trainer, load

FIELDS_IN_A_CHUNK = 1 << 20
CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")
FORMULA = re.compile(r'[ "]*(=.|[-+@](?![\d.]*$).)')
"""What a spreadsheet would evaluate. Signed numbers and lone signs are harmless."""


def run(arguments: Namespace) -> int:
    trainer = load(arguments.model).set_params(backend=arguments.backend)
    classes, k = trainer.classes_, arguments.top_k
    if trainer.coef_.ndim == 1:
        raise ValueError(f"{arguments.model} was fitted on Candidates, which only Python can give")
    if arguments.proba and not hasattr(trainer, "predict_proba"):
        raise ValueError(f"--proba needs softmax or ova_logistic, but the loss is {trainer._loss}")
    if k is not None and not 1 <= k <= len(classes):
        raise ValueError(f"--top-k must be from 1 to the {len(classes)} classes")
    # The reader matches the names, and hands over a plain array.
    names = vars(trainer).pop("feature_names_in_", None)
    features = Features(
        trainer.n_features_in_,
        None if names is None else tuple(names),
        getattr(trainer, "first_index_", None),
    )
    labelled, several = arguments.target is not None, trainer._multi_label
    request = replace(request_of(arguments), features=features, labelled=labelled)
    data = read_dataset(arguments.data, replace(request, multi_label=several))
    known = labelled and data.y is not None
    places = truth_of(classes, data, arguments.data, several) if known else None

    texts = _written(classes, arguments.verbatim)
    if arguments.proba and k is None:
        print("columns: the label, then the probability of", ", ".join(texts), file=sys.stderr)
    # With numbers for classes, every prediction is a place among the texts.
    trainer.classes_ = np.arange(len(classes))
    sys.stdout.writelines(_chunks(trainer, data.X, texts, k, arguments.proba))
    if places is not None:
        accuracy = accuracy_text(trainer.classes_, trainer.predict(data.X), places)
        print(f"accuracy: {accuracy}", file=sys.stderr)
    return 0


def _written(classes: np.ndarray, verbatim: bool) -> np.ndarray:
    """Each label as one field of one line, which a spreadsheet takes for text."""
    texts = [CONTROL.sub(lambda c: ascii(c[0])[1:-1], label_text(label)) for label in classes]
    if not verbatim and (formulas := set(filter(FORMULA.match, texts))):
        warnings.warn(
            f"labels that a spreadsheet would evaluate, such as {min(formulas)}, are written after "
            "an apostrophe; --verbatim leaves it out",
            stacklevel=1,
        )
        texts = ["'" * (text in formulas) + text for text in texts]
    return np.array(texts, object)


def _chunks(
    trainer: Trainer, X: Any, texts: np.ndarray, k: int | None, proba: bool
) -> Iterator[str]:
    step = max(FIELDS_IN_A_CHUNK // (len(texts) if proba or trainer._multi_label else k or 1), 1)
    for start in range(0, X.shape[0], step):
        rows = X[start : start + step]
        best = trainer.predict(rows) if k is None else trainer.predict_top_k(rows, k)
        if k is None and trainer._multi_label:
            fields = np.array([[",".join(texts[flags > 0])] for flags in best], object)
        else:
            fields = texts[best.reshape(len(best), -1)]
        labels = fields.shape[1]
        if proba:
            P = trainer.predict_proba(rows)
            fields = np.hstack([fields, P if k is None else np.take_along_axis(P, best, axis=1)])
        line = "\t".join(["%s"] * labels + ["%.6g"] * (fields.shape[1] - labels))
        yield (line + "\n") * len(fields) % tuple(fields.ravel())
