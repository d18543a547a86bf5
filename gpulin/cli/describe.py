"""`gpulin info MODEL`: what a saved model is, and which features it leans on."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gpulin.cli.models import features_of
from gpulin.cli.readers.dataset import Features
from gpulin.cli.writing import on_one_line
from gpulin.inputs.encoding import some_of
from gpulin.trainer import Trainer, load

DELIMITER_NAMES = {"\t": "tabs", " ": "spaces"}


def describe(path: Path, top: int) -> None:
    trainer = load(path)
    features = features_of(trainer)
    for line in (*_facts(trainer, features), *_strongest(trainer, features, top)):
        print(on_one_line(line))


def _facts(trainer: Trainer, features: Features) -> Iterator[str]:
    C, kind = getattr(trainer, "C_", trainer.C), "labels" if trainer._multi_label else "classes"
    yield f"model: {trainer._loss}, C = {f'{C:g}' if isinstance(C, float) else C}"
    if trainer.coef_.ndim == 1:
        yield "classes: none; it chooses among candidates"
    else:
        yield f"{kind}: {len(features.classes):,} ({some_of(features.classes)})"
    used = np.count_nonzero(np.atleast_2d(trainer.coef_).any(axis=0))
    yield f"features: {features.count:,}, of which {used:,} have a weight"
    if report := getattr(trainer, "report_", None):
        yield f"fit: objective {report.objective:.8g} on {report.backend} ({report.stop_reason})"
    if (form := features.form) and (encoding := features.encoding):
        parts = [f"labels in column {form.target!r}", "a header" if form.header else "no header"]
        if form.delimiter:
            parts.append(f"split at {DELIMITER_NAMES.get(form.delimiter, repr(form.delimiter))}")
        parts += [f"candidates grouped by {form.candidates!r}"] * bool(form.candidates)
        parts += ["decimal commas"] * (form.decimal == ",") + [*filter(None, [form.encoding])]
        yield f"file: {', '.join(parts)}"
        yield f"columns: {some_of(map(repr, encoding.columns))}"
        unused = set(form.columns) - {*encoding.columns, form.target, form.candidates}
        if unused:
            yield f"not features: {some_of(repr(name) for name in form.columns if name in unused)}"


def _strongest(trainer: Trainer, features: Features, top: int) -> Iterator[str]:
    model, scales = trainer._model(), vars(trainer).get("_feature_scales")
    yield "strongest features, by " + (
        "weight, which depends on their units:"
        if scales is None
        else "weight times standard deviation:"
    )
    names = features.names
    if names is None and features.encoding:
        names = tuple(f"column {name}" for name in features.encoding.feature_names())
    W, titles = np.atleast_2d(model.coef), features.classes
    mixtures = model.label_features
    if model.coef.ndim == 1:
        titles = ["chosen"]
    elif len(W) == 1 and mixtures is None:
        mixtures = np.array([[-1], [1]])
    units = 1 if scales is None else scales
    for k, title in enumerate(titles):
        effects = (W[k] if mixtures is None else mixtures[k] @ W) * units
        used = np.flatnonzero(effects)
        best = used[np.argsort(-np.abs(effects[used]), kind="stable")[:top]]
        first = features.first_index or 0
        listed = (
            f"{names[j] if names else f'feature {j + first}'} {effects[j]:+.3g}" for j in best
        )
        yield f"  {title}: {', '.join(listed) or 'none'}"
