"""`gpulin train`'s ways to fit: plainly, with cross-validation, or with a choice of C."""

from argparse import Namespace
from typing import Any

import numpy as np
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    StratifiedGroupKFold,
    StratifiedKFold,
    cross_val_score,
)

from gpulin.cli.readers.dataset import Dataset
from gpulin.fitting.sweep.scorers import scorer_named
from gpulin.trainer import Trainer


def check_choice(arguments: Namespace) -> None:
    if arguments.sweep is not None and arguments.C is not None:
        raise ValueError("--sweep chooses C, so leave out -C")
    sweep = _chooses_C(arguments)
    if arguments.validation and (not sweep or arguments.cv):
        raise ValueError("--validation needs --sweep, and takes the place of --cv")
    if arguments.validation and arguments.groups:
        raise ValueError("--groups shapes the folds, and --validation takes their place")
    if arguments.cv is not None and arguments.cv < 2:
        raise ValueError("--cv needs at least 2 folds")
    for option in ("scoring", "groups"):
        if getattr(arguments, option) and not (sweep or arguments.cv):
            raise ValueError(f"--{option} needs --cv, --sweep or -C auto")
    if arguments.scoring:
        scorer_named(arguments.scoring)


def fit_as_asked(
    trainer: Trainer, data: Dataset, arguments: Namespace, validation: Any
) -> list[str]:
    """Returns what there is to say about held-out scores."""
    X, y, weights, name = data.X, data.y, data.weights, arguments.scoring
    if not (_chooses_C(arguments) or arguments.cv):
        trainer.fit(X, y, weights)
        return []
    folds = {"cv": _splitter(data, arguments), "groups": data.groups}
    if _chooses_C(arguments):
        Cs = arguments.sweep or "auto"
        trainer.fit_path(X, y, Cs, validation=validation, sample_weight=weights, **folds)
        assert trainer.path_ is not None
        kind = f"{'validation' if validation else 'cross-validation'} {name or 'loss'}"
        scores = zip(trainer.path_.Cs, trainer.path_.scores, strict=True)
        lines = [f"C = {C:g}: {kind} {_text(s if name else -s, name)}" for C, s in scores]
        return [*lines, f"best C: {trainer.C_:g}"]
    trainer.scoring = name = name or "accuracy"
    if trainer._options().row_loss.penalised:
        trainer.fit_path(X, y, [trainer.C], sample_weight=weights, **folds)
        assert trainer.path_ is not None
        marks = trainer.path_.fold_scores
    elif data.candidates is not None:
        raise ValueError("with candidates, --cv needs softmax or hinge")
    else:  # fit_path has no C to offer a perceptron
        params = {} if weights is None else {"sample_weight": weights}
        scorer = scorer_named(name)
        marks = cross_val_score(
            trainer, X, y, scoring=scorer, params=params, error_score="raise", **folds
        )
        trainer.fit(X, y, weights)
    return [f"cross-validation {name}: {_text(marks.mean(), name)} ± {_text(marks.std(), name)}"]


def _chooses_C(arguments: Namespace) -> bool:
    return arguments.sweep is not None or arguments.C == "auto"


def _splitter(data: Dataset, arguments: Namespace) -> Any:
    plain, stratified = (
        (KFold, StratifiedKFold) if data.groups is None else (GroupKFold, StratifiedGroupKFold)
    )
    kind = stratified if data.label_sets is None and data.candidates is None else plain
    return kind(arguments.cv or 5, shuffle=True, random_state=arguments.random_state or 0)


def _text(score: np.floating, name: str | None) -> str:
    return f"{score:.2%}" if name == "accuracy" else f"{score:.5g}"
