"""`gpulin predict`: a line on standard output, or a row of a CSV file, for each row of data."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gpulin.cli.held_out import accuracy_text, examples_in, request_of, require_output
from gpulin.cli.models import features_of
from gpulin.cli.readers.formats import read_dataset
from gpulin.cli.readers.svmlight import QUERY
from gpulin.cli.writing import as_fields, write_csv, write_lines
from gpulin.inputs.candidates import Candidates
from gpulin.inputs.cells import label_text
from gpulin.trainer import Trainer, load

FIELDS_IN_A_CHUNK = 1 << 20


def run(arguments: Namespace) -> int:
    require_output(arguments.output, arguments.model, arguments.data)
    trainer = load(arguments.model).set_params(backend=arguments.backend)
    classes, k, proba = trainer.classes_, arguments.top_k, arguments.proba
    choosing, several = trainer.coef_.ndim == 1, trainer._multi_label
    if proba and not hasattr(trainer, "predict_proba"):
        raise ValueError(f"--proba needs softmax or ova_logistic, but the loss is {trainer._loss}")
    if k is not None and (k < 1 or (k > len(classes) and not choosing)):
        most = "up" if choosing else f"to the {len(classes)} classes"
        raise ValueError(f"--top-k must be from 1 {most}")
    if arguments.candidates and not choosing:
        raise ValueError(f"--candidates needs a choice model, and {arguments.model} has classes")
    features, labelled = features_of(trainer), arguments.target is not None
    request = replace(request_of(arguments), features=features, labelled=labelled)
    if choosing and not request.candidates:
        request = replace(request, candidates=(features.form and features.form.candidates) or QUERY)
    data = read_dataset(arguments.data, replace(request, multi_label=several))
    known = replace(data, y=data.y if labelled else None)
    X, truth = examples_in(known, classes, arguments.data, several)

    # The reader has matched the names. With numbers for classes, a prediction is a place.
    vars(trainer).pop("feature_names_in_", None)
    trainer.classes_ = np.arange(len(classes))
    style = {"verbatim": arguments.verbatim, "escaped": not arguments.output}
    labels = [label_text(label) for label in classes]
    texts, kept = as_fields(labels, **style), [as_fields(cells, **style) for _, cells in data.kept]
    answers = _choices(trainer, X, k, proba) if choosing else _labels(trainer, X, texts, k, proba)
    chunks = (np.column_stack([*(own[rows] for own in kept), part]) for rows, part in answers)
    if arguments.output:
        names = [name for name, _ in data.kept]
        header = _header(None if choosing else labels, k, proba)
        while set(header) & set(names):
            header = [f"gpulin_{name}" for name in header]
        write_csv(arguments.output, as_fields(names + header, **style), chunks)
    else:
        if proba and k is None and not choosing:
            print("columns: the label, then the probability of", ", ".join(texts), file=sys.stderr)
        write_lines(chunks)
    if truth is not None:
        print(f"accuracy: {accuracy_text(trainer, X, truth)}", file=sys.stderr)
    return 0


def _header(labels: list[str] | None, k: int | None, proba: bool) -> list[str]:
    if labels is None:
        return ["prediction" if k is None else "rank"] + ["probability"] * proba
    if k is None:
        return ["prediction"] + [f"probability_{label}" for label in labels] * proba
    kinds = ["prediction"] + ["probability"] * proba
    return [f"{kind}_{place + 1}" for kind in kinds for place in range(k)]


Answers = Iterator[tuple[slice, np.ndarray]]
"""Some rows, and their fields."""


def _labels(trainer: Trainer, X: Any, texts: np.ndarray, k: int | None, proba: bool) -> Answers:
    step = max(FIELDS_IN_A_CHUNK // (len(texts) if proba or trainer._multi_label else k or 1), 1)
    for start in range(0, X.shape[0], step):
        part = X[rows := slice(start, start + step)]
        best = trainer.predict(part) if k is None else trainer.predict_top_k(part, k)
        if k is None and trainer._multi_label:
            fields = np.array([[",".join(texts[flags > 0])] for flags in best], object)
        else:
            fields = texts[best.reshape(len(best), -1)]
        if proba:
            P = trainer.predict_proba(part)
            fields = np.hstack([fields, P if k is None else np.take_along_axis(P, best, axis=1)])
        yield rows, fields


def _choices(trainer: Trainer, offers: Candidates, k: int | None, proba: bool) -> Answers:
    """Each row's rank in its group, or 0 past the k best."""
    best = trainer.predict_top_k(offers, min(k or 1, offers.by_size()[-1][1].shape[1]))
    ranks = np.zeros(len(offers), int)
    ranks[best[best >= 0]] = np.nonzero(best >= 0)[1] + 1
    columns = [
        ranks.astype(str).astype(object),
        *([trainer.predict_proba(offers)] if proba else []),
    ]
    for start in range(0, len(offers), FIELDS_IN_A_CHUNK):
        rows = slice(start, start + FIELDS_IN_A_CHUNK)
        yield rows, np.column_stack([own[rows] for own in columns])
