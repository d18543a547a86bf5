"""What a fitted Trainer can do, from its attributes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from gpulin.arrays import is_dask
from gpulin.cluster.blocks import whole_rows
from gpulin.inputs.by_class import cost_in_order
from gpulin.inputs.candidates import Candidates
from gpulin.inputs.features import check_features, naming_columns
from gpulin.inputs.frames import check_names
from gpulin.inputs.labels import check_cost
from gpulin.losses import LOSSES, loss_named, names_of
from gpulin.prediction.model import Model, check_label_features
from gpulin.prediction.predictor import Predictor
from gpulin.shards.budget import check_memory_limit


def _has_probabilities(trainer: "Predictions") -> bool:
    name = getattr(trainer, "_loss", trainer.loss)
    if not (isinstance(name, str) and name in LOSSES and LOSSES[name].probabilities):
        able = names_of(lambda loss: loss.probabilities)
        raise AttributeError(f"loss={name!r} has no probabilities; use {able}")
    return True


class Predictions:
    loss: str
    cost: Any
    backend: str
    memory_limit: int | None
    coef_: np.ndarray
    intercept_: np.ndarray
    classes_: np.ndarray
    _loss: str
    _cost: np.ndarray | None

    def decision_function(self, X: Any, *, label_features: Any = None) -> Any:
        """Scores, (n, K); for two classes the second's lead, (n,); for Candidates, one a row."""
        with self._predicting(X, label_features) as predictor:
            two = len(self.classes_) == 2 and label_features is None
            two = two and not predictor.model.multi_label
            return predictor.scores(self._check_columns(X), lead_of_two=two)

    def predict(self, X: Any, *, label_features: Any = None) -> Any:
        """Labels; for Candidates a flag a row; with new `label_features`, row numbers of those.

        A multi-label model gives 0 or 1 for each row and label.
        """
        with self._predicting(X, label_features) as predictor:
            return predictor.labels(self._check_columns(X))

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any, *, label_features: Any = None) -> Any:
        """Probabilities, (n, K); for Candidates one a row, summing to 1 in each group."""
        with self._predicting(X, label_features) as predictor:
            return predictor.probabilities(self._check_columns(X), log=False)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any, *, label_features: Any = None) -> Any:
        """The logarithm of `predict_proba`, finite even where that rounds to 0."""
        with self._predicting(X, label_features) as predictor:
            return predictor.probabilities(self._check_columns(X), log=True)

    def predict_top_k(self, X: Any, k: int, *, label_features: Any = None) -> Any:
        """The k best labels of each row, best first, (n, k).

        For Candidates, the row numbers of each group's k best, with -1 where it has no more.
        """
        with self._predicting(X, label_features) as predictor:
            X, count = self._check_columns(X), len(predictor.model.classes)
            if isinstance(X, Candidates):
                if not isinstance(k, Integral) or k < 1:
                    raise ValueError(f"k must be a positive integer; got {k!r}")
                return predictor.top_candidates(X, k)
            if not isinstance(k, Integral) or not 1 <= k <= count:
                raise ValueError(f"k must be from 1 to the {count} classes; got {k!r}")
            return predictor.top_labels(X, k)

    def margins(self, X: Any, y: Any) -> Any:
        """Each row's true score minus its best other score."""
        with self._predicting(X) as predictor:
            if isinstance(X, Candidates):
                raise ValueError("margins needs classes; for Candidates use decision_function")
            return predictor.margins(self._check_columns(X), y)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy; for Candidates, the share of choices that are predicted."""
        with self._predicting(X) as predictor:
            return predictor.accuracy(self._check_columns(X), y, sample_weight)

    def encode(self, X: Any) -> Any:
        """The features of a data frame, if `gpulin train` fitted this on a table; else X itself."""
        fitted = vars(self)
        return fitted["_encoding"].of_frame(X, fitted["_file_form"]) if "_encoding" in fitted else X

    @contextmanager
    def _predicting(self, X: Any, label_features: Any = None) -> Iterator[Predictor]:
        model = self._model(label_features)
        with naming_columns(X):
            yield Predictor(model, self.backend, check_memory_limit(self.memory_limit))

    def _model(self, label_features: Any = None) -> Model:
        if not hasattr(self, "coef_"):
            raise NotFittedError("this Trainer is not fitted yet: call fit first")
        if hasattr(self, "_loss"):
            loss, cost = self._loss, self._cost
        else:  # the weights were assigned, and never fitted
            loss = self.loss
            given = self.cost if loss_named(loss).cost_sets == "decisions" else None
            cost = check_cost(cost_in_order(given, self.classes_), len(self.classes_))
        fitted = getattr(self, "_label_features", None)
        several = getattr(self, "_multi_label", False)
        model = Model(loss, self.classes_, self.coef_, self.intercept_, cost, fitted, several)
        if label_features is None:
            return model
        features = check_label_features(label_features)
        if fitted is None or features.shape[1] != fitted.shape[1]:
            had = "none" if fitted is None else fitted.shape[1]
            raise ValueError(f"label_features has {features.shape[1]} columns; the fit had {had}")
        return replace(model, classes=np.arange(len(features)), cost=None, label_features=features)

    def _check_columns(self, X: Any) -> Any:
        """X, checked, if it has the columns of the fit."""
        if isinstance(X, Candidates) != (self.coef_.ndim == 1):
            kind = "Candidates" if self.coef_.ndim == 1 else "an array, not Candidates"
            raise ValueError(f"X must be {kind}, as it was in the fit")
        names = getattr(self, "feature_names_in_", None)
        checked: Any
        if isinstance(X, Candidates):
            if not (
                names is None or X.feature_names is None or np.array_equal(names, X.feature_names)
            ):
                raise ValueError(
                    "the features of X differ from the fit's; build it with "
                    "feature_names=trainer.feature_names_in_"
                )
            checked = X
        elif (checked := self.encode(X)) is X:
            check_names(names, X)
            checked = whole_rows(X) if is_dask(X) else check_features(X)
        if checked.shape[1] != self.coef_.shape[-1]:
            raise ValueError(
                f"X has {checked.shape[1]} features, but Trainer is expecting "
                f"{self.coef_.shape[-1]} features as input"
            )
        return checked
