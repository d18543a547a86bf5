"""A model as one of scikit-learn's own estimators."""

from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression, Perceptron, SGDClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import LabelBinarizer
from sklearn.svm import LinearSVC

from gpulin.losses import loss_named
from gpulin.prediction.model import Model


def exported(model: Model, C: float, names: np.ndarray | None) -> Any:
    if model.coef.ndim == 1:
        raise ValueError("scikit-learn has no estimator for Candidates; their score is Ψ @ coef_")
    if model.cost is not None:
        raise ValueError(
            "scikit-learn cannot predict by cost. Fit without it, which gives the same weights, "
            "and take the argmin of predict_proba(X) @ cost"
        )
    W, b = model.coef, model.intercept
    if model.label_features is not None:
        W, b = model.label_features @ W, model.label_features @ b
        W, b = (W[1:] - W[:1], b[1:] - b[:1]) if len(W) == 2 else (W, b)
    if not model.multi_label:
        return _fitted(_estimator(model.loss, C, len(W)), W, b, model.classes, names)

    whole = OneVsRestClassifier(_estimator(model.loss, C, 1))
    whole.label_binarizer_ = LabelBinarizer(sparse_output=True).fit(np.ones((2, len(W)), int))
    whole.estimators_ = [
        _fitted(_estimator(model.loss, C, 1), W[k : k + 1], b[k : k + 1], np.arange(2), names)
        for k in range(len(W))
    ]
    return _described(whole, W, model.classes, names)


def _estimator(name: str, C: float, outputs: int) -> Any:
    loss = loss_named(name)
    if not loss.penalised:
        return Perceptron()
    if not loss.probabilities:
        classes = "crammer_singer" if loss.coupled else "ovr"
        return LinearSVC(C=C, loss="squared_hinge" if loss.smooth else "hinge", multi_class=classes)
    # Of the linear estimators, only this one divides sigmoids by their sum.
    return LogisticRegression(C=C) if loss.coupled or outputs == 1 else SGDClassifier("log_loss")


def _fitted(estimator: Any, W: np.ndarray, b: np.ndarray, classes: np.ndarray, names: Any) -> Any:
    estimator.coef_, estimator.intercept_ = W.copy(), b.copy()
    return _described(estimator, W, classes, names)


def _described(estimator: Any, W: np.ndarray, classes: np.ndarray, names: Any) -> Any:
    estimator.classes_, estimator.n_features_in_ = classes.copy(), W.shape[1]
    if names is not None:
        estimator.feature_names_in_ = names.copy()
    return estimator
