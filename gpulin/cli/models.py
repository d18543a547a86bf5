"""What a saved model keeps of its training file, for `predict` and `info`."""

import copy
from pathlib import Path
from typing import Any

import numpy as np

from gpulin.arrays import is_sparse
from gpulin.cli.readers.dataset import Dataset, Features
from gpulin.inputs.cells import label_text
from gpulin.trainer import Trainer

SCALED_ENTRIES = 1 << 22
"""Of dense X, those that its columns' standard deviations are taken from."""


def save(trainer: Trainer, data: Dataset, classes: np.ndarray, path: Path) -> None:
    saved, features = copy.copy(trainer), data.features
    if features.names is not None:
        saved.feature_names_in_ = np.array(features.names, object)
    saved.classes_, saved.first_index_ = classes, features.first_index
    saved._encoding, saved._file_form = features.encoding, features.form
    saved._feature_scales = _deviations(data.X)
    saved.save(path)


def features_of(trainer: Trainer) -> Features:
    fitted = vars(trainer)
    names = fitted.get("feature_names_in_")
    return Features(
        trainer.n_features_in_,
        None if names is None else tuple(names),
        fitted.get("first_index_"),
        fitted.get("_encoding"),
        fitted.get("_file_form"),
        classes=[label_text(label) for label in trainer.classes_],
    )


def _deviations(X: Any) -> np.ndarray:
    with np.errstate(all="ignore"):
        if is_sparse(X):
            variances = (X * X).mean(axis=0) - X.mean(axis=0) ** 2
        else:
            variances = X[:: X.size // SCALED_ENTRIES + 1].var(axis=0, dtype=np.float64)
        return np.nan_to_num(np.sqrt(variances.clip(0)).astype(np.float32))
