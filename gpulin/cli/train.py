"""`gpulin train`. Everything that can be refused is refused before the fit starts."""

import sys
import warnings
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpulin.cli.held_out import accuracy_text, class_report, examples_in, request_of, require_output
from gpulin.cli.models import save
from gpulin.cli.readers.costs import read_costs
from gpulin.cli.readers.dataset import Dataset, Features
from gpulin.cli.readers.formats import blaming, read_dataset
from gpulin.cli.readers.svmlight import QUERY
from gpulin.cli.validating import check_choice, fit_as_asked
from gpulin.inputs.cells import label_text
from gpulin.inputs.labels import ManyClassesWarning, classes_and_indices, warn_if_mostly_distinct
from gpulin.losses import LOSSES, names_of
from gpulin.trainer import Trainer


def run(arguments: Namespace) -> int:
    trainer = _trainer(arguments)
    data = _training_data(arguments)
    choosing, several = data.candidates is not None, data.label_sets is not None
    classes = np.array([False, True]) if choosing else _classes(data, arguments.data)
    if choosing and (arguments.cost or arguments.class_weight):
        raise ValueError("candidates have no classes for --cost or --class-weight")
    X, y = data.X, data.y
    if choosing or several:
        X, y = examples_in(data, classes, arguments.data, several and not choosing)
    if several:
        _suit_to_several_labels(trainer, arguments)
        y = y[:, :-1]  # type: ignore[index]
    texts = [label_text(label) for label in classes.tolist()]
    if arguments.cost:
        trainer.cost = read_costs(arguments.cost, texts)
    trainer.class_weight = _class_weight(arguments.class_weight, texts, classes)
    test = _held_out(arguments.test, arguments, data, classes, data.test)
    validation = _held_out(arguments.validation, arguments, data, classes)
    if validation is not None and several:
        validation = validation[0], validation[1][:, :-1]
    elif validation is not None and not choosing:
        known = validation[1] >= 0
        validation = validation[0][known], classes[validation[1][known]]

    target = "" if data.target is None else f" in column {data.target!r}"
    kinds = f"{len(classes):,} {'labels' if several else 'classes'}"
    kinds = f"the choices of {X.group_count:,} groups" if choosing else kinds
    print(f"data: {X.shape[0]:,} rows, {X.shape[1]:,} features, {kinds}{target}")
    print(*(f"{note}\n" for note in data.notes), sep="", end="", flush=True)
    try:
        named = _with_names(X, data.features) if np.inf == trainer.C else X
        lines = fit_as_asked(trainer, replace(data, X=named, y=y), arguments, validation)
    except KeyboardInterrupt:
        if arguments.output and hasattr(trainer, "coef_"):
            save(trainer, data, classes, arguments.output)
            print(f"saved the best model so far, unconverged: {arguments.output}", file=sys.stderr)
        raise
    trainer.__dict__.pop("feature_names_in_", None)
    # Before any more output, which a closed pipe would cut short.
    if arguments.output:
        save(trainer, data, classes, arguments.output)
    report, seconds = trainer.report_, trainer.report_.seconds
    lines += [
        f"fit: {trainer.loss} on {report.backend}, {report.passes:g} passes, {seconds:.2f} s",
        f"objective: {report.objective:.8g} ({report.stop_reason})",
        f"training accuracy: {trainer.score(X, y):.2%}",
    ]
    if test is not None:
        lines.append(f"test accuracy: {accuracy_text(trainer, *test)}")
        lines += [] if choosing else class_report(trainer, *test, texts)
    lines.append(f"saved: {arguments.output}" if arguments.output else "not saved: give -o MODEL")
    print(*lines, sep="\n")
    return 0


def _trainer(arguments: Namespace) -> Trainer:
    check_choice(arguments)
    inputs = (arguments.data, arguments.test, arguments.validation, arguments.cost)
    require_output(arguments.output, *inputs)
    names = Trainer().get_params().keys() - {"cost", "class_weight", "cv"}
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


def _with_names(X: Any, features: Features) -> Any:
    """For a fit without a penalty, whose warnings name columns."""
    if features.names is None or not isinstance(X, np.ndarray):
        return X
    from pandas import DataFrame

    return DataFrame(X, columns=features.names, copy=False)


def _classes(data: Dataset, source: Path) -> np.ndarray:
    assert data.y is not None
    with blaming(source):
        classes = classes_and_indices(data.y)[0]
    warn_if_mostly_distinct(len(classes), len(data.y), "--target")
    warnings.simplefilter("ignore", ManyClassesWarning)  # each fit would say it again
    return classes


def _suit_to_several_labels(trainer: Trainer, arguments: Namespace) -> None:
    trainer.loss = arguments.loss or "ova_logistic"
    if LOSSES[trainer.loss].coupled:
        able = names_of(lambda loss: not loss.coupled)
        raise ValueError(f"{arguments.data} has several labels in a row, which need --loss {able}")
    if arguments.class_weight not in (None, ["balanced"]):
        raise ValueError("with several labels in a row, --class-weight can only be 'balanced'")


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
) -> tuple[Any, Any] | None:
    """As `examples_in`, of the file, or else of `other`."""
    several, form = data.label_sets is not None, data.features.form
    if path is not None:
        features = replace(data.features, classes=[*map(label_text, classes.tolist())])
        offers = None if data.candidates is None else form.candidates if form else QUERY
        request = replace(request_of(arguments), features=features, target=data.target)
        other = read_dataset(path, replace(request, multi_label=several, candidates=offers))
    return None if other is None else examples_in(other, classes, path or "y_test", several)
