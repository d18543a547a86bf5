"""`gpulin train`. Everything that can be refused is refused before the fit starts."""

import copy
import sys
import warnings
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.model_selection import StratifiedKFold, cross_val_score

from gpulin.cli.held_out import accuracy_text, class_places, request_of
from gpulin.cli.readers.costs import read_costs
from gpulin.cli.readers.dataset import Dataset, Features, label_text
from gpulin.cli.readers.formats import blaming, read_dataset
from gpulin.inputs.labels import ManyClassesWarning, classes_and_indices, warn_if_mostly_distinct
from gpulin.saving.storage import require_writable
from gpulin.trainer import Trainer

DEFAULT_SWEEP = np.logspace(-3, 4, 8)


def run(arguments: Namespace) -> int:
    trainer = _trainer(arguments)
    data = _training_data(arguments)
    assert data.y is not None
    classes = _classes(data.y, arguments.data)
    texts = [label_text(label) for label in classes.tolist()]
    if arguments.cost:
        trainer.cost = read_costs(arguments.cost, texts)
    trainer.class_weight = _class_weight(arguments.class_weight, texts, classes)
    test = _held_out(arguments.test, arguments, data, classes, data.test)
    validation = _held_out(arguments.validation, arguments, data, classes)
    if validation is not None:
        known = validation[1] >= 0
        validation = validation[0][known], classes[validation[1][known]]

    target = "" if data.target is None else f" in column {data.target!r}"
    n, d = data.X.shape
    print(f"data: {n:,} rows, {d:,} features, {len(classes):,} classes{target}", flush=True)
    try:
        lines = _fit(trainer, data, arguments, validation)
    except KeyboardInterrupt:
        if arguments.output and hasattr(trainer, "coef_"):
            _save(trainer, data.features, arguments.output)
            print(f"saved the best model so far, unconverged: {arguments.output}", file=sys.stderr)
        raise
    # Before any more output, which a closed pipe would cut short.
    if arguments.output:
        _save(trainer, data.features, arguments.output)
    report, seconds = trainer.report_, trainer.report_.seconds
    lines += [
        f"fit: {trainer.loss} on {report.backend}, {report.passes:g} passes, {seconds:.2f} s",
        f"objective: {report.objective:.8g} ({report.stop_reason})",
        f"training accuracy: {trainer.score(data.X, data.y):.2%}",
    ]
    if test is not None:
        lines.append(f"test accuracy: {accuracy_text(classes, trainer.predict(test[0]), test[1])}")
    lines.append(f"saved: {arguments.output}" if arguments.output else "not saved: give -o MODEL")
    print(*lines, sep="\n")
    return 0


def _trainer(arguments: Namespace) -> Trainer:
    sweep = arguments.sweep is not None
    if sweep and arguments.C is not None:
        raise ValueError("--sweep chooses C, so leave out -C")
    if arguments.validation and (not sweep or arguments.cv):
        raise ValueError("--validation needs --sweep, and takes the place of --cv")
    if arguments.cv is not None and arguments.cv < 2:
        raise ValueError("--cv needs at least 2 folds")
    if output := arguments.output:
        require_writable(output)
        inputs = (arguments.data, arguments.test, arguments.validation, arguments.cost)
        if output.exists() and any(path and output.samefile(path) for path in inputs):
            raise ValueError(f"-o would overwrite the input {output}")
    names = Trainer().get_params().keys() - {"cost", "class_weight"}
    trainer = Trainer(**{k: v for k, v in vars(arguments).items() if k in names and v is not None})
    trainer._options()
    return trainer


def _training_data(arguments: Namespace) -> Dataset:
    if arguments.sample is None:
        return read_dataset(arguments.data, request_of(arguments))
    from sklearn.datasets import load_digits, load_iris

    sample = {"digits": load_digits, "iris": load_iris}[arguments.sample]()
    X, y = sample.data, sample.target_names[sample.target]
    features, held = Features(X.shape[1]), np.arange(len(y)) % 5 == 4
    return Dataset(X[~held], y[~held], features, test=Dataset(X[held], y[held], features))


def _classes(y: np.ndarray, source: Path) -> np.ndarray:
    with blaming(source):
        classes = classes_and_indices(y)[0]
    warn_if_mostly_distinct(len(classes), len(y), "--target")
    warnings.simplefilter("ignore", ManyClassesWarning)  # each fit would say it again
    return classes


def _class_weight(given: list[str] | None, texts: list[str], classes: np.ndarray) -> Any:
    if given is None or given == ["balanced"]:
        return given and "balanced"
    labels, weights = dict(zip(texts, classes.tolist(), strict=True)), {}
    for pair in given:
        label, _, weight = pair.rpartition("=")
        try:
            weights[labels[label]] = float(weight)
        except (KeyError, ValueError):
            raise ValueError(
                f"--class-weight {pair!r} is not LABEL=WEIGHT, with one of the labels "
                + ", ".join(map(repr, texts[:20]))
            ) from None
    return weights


def _held_out(
    path: Path | None,
    arguments: Namespace,
    data: Dataset,
    classes: np.ndarray,
    other: Dataset | None = None,
) -> tuple[Any, np.ndarray] | None:
    """The rows of the file, or else of `other`, and their labels' places among the classes."""
    if path is not None:
        request = replace(request_of(arguments), features=data.features, target=data.target)
        other = read_dataset(path, request)
    if other is None:
        return None
    assert other.y is not None
    return other.X, class_places(classes, other.y, path or "y_test")


def _fit(trainer: Trainer, data: Dataset, arguments: Namespace, validation: Any) -> list[str]:
    """Fit in the way asked for, and return what there is to say about held-out scores."""
    X, y, weights = data.X, data.y, data.weights
    folds = StratifiedKFold(arguments.cv or 5, shuffle=True, random_state=trainer.random_state or 0)
    if arguments.sweep is not None:
        Cs = arguments.sweep or DEFAULT_SWEEP
        trainer.fit_path(X, y, Cs, validation=validation, cv=folds, sample_weight=weights)
        assert trainer.path_ is not None
        kind = "validation" if validation else "cross-validation"
        scores = zip(trainer.path_.Cs, trainer.path_.scores, strict=True)
        lines = [f"C = {C:g}: {kind} accuracy {score:.2%}" for C, score in scores]
        return [*lines, f"best C: {trainer.C_:g}"]
    if arguments.cv is None:
        trainer.fit(X, y, weights)
        return []
    if not trainer._options().row_loss.penalised:  # fit_path has no C to offer them
        weighted = {} if weights is None else {"sample_weight": weights}
        in_folds = cross_val_score(trainer, X, y, cv=folds, params=weighted, error_score="raise")
        trainer.fit(X, y, weights)
    else:
        trainer.fit_path(X, y, [trainer.C], cv=folds, sample_weight=weights)
        assert trainer.path_ is not None
        in_folds = trainer.path_.fold_scores
    return [f"cross-validation accuracy: {in_folds.mean():.2%} ± {in_folds.std():.2%}"]


def _save(trainer: Trainer, features: Features, path: Path) -> None:
    """With what `predict` needs to find the same features in another file."""
    saved = copy.copy(trainer)
    if features.names is not None:
        saved.feature_names_in_ = np.array(features.names, object)
    saved.first_index_ = features.first_index
    saved.save(path)
