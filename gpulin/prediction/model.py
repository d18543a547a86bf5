"""Fitted weights, and what they say about a chunk of scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpulin.arrays import arithmetic_dtype, on_host
from gpulin.inputs.features import check_features
from gpulin.inputs.labels import numbers
from gpulin.losses import Array, loss_named
from gpulin.losses.base import flat_positions
from gpulin.losses.hinge import first_maximum
from gpulin.losses.softmax import log_softmax, softmax


@dataclass(frozen=True)
class Model:
    """Its methods take contiguous (n, K) scores, which they overwrite.

    One column of scores stands for two classes, as the second's lead over the first.
    """

    loss: str
    classes: np.ndarray
    coef: np.ndarray  # (K, d); (1, d) for two classes; (q, d) with label features; (p,) for groups
    intercept: np.ndarray
    cost: np.ndarray | None = None  # if predictions are of least expected cost
    label_features: np.ndarray | None = None
    multi_label: bool = False  # each class is then a label of its own, with a row of `coef`

    def probabilities(self, S: Array) -> Array:
        return np.exp(self._logits(S)) if self.multi_label else softmax(self._logits(S))

    def log_probabilities(self, S: Array) -> Array:
        return self._logits(S) if self.multi_label else log_softmax(self._logits(S))

    def _logits(self, S: Array) -> Array:
        if not loss_named(self.loss).coupled and S.shape[1] > 1:
            return np.minimum(S, 0) - np.log1p(np.exp(-np.abs(S)))
        return each_class(S)

    def merits(self, S: Array, cost: Array | None) -> Array:
        """A prediction is the class of highest merit. `cost` is this model's, on the backend."""
        return each_class(S) if cost is None else -(self.probabilities(S) @ cost)


def each_class(S: Array) -> Array:
    """Scores with a column for every class."""
    return S if S.shape[1] > 1 else np.stack([np.zeros_like(S[:, 0]), S[:, 0]]).T


def top_classes(merits: Array, k: int) -> Array:
    """The k best columns, best first; a tie goes to the earlier one."""
    if k > 16:
        return np.argsort(-merits, axis=1, kind="stable")[:, :k]
    best = []
    for _ in range(k):
        best.append(first_maximum(merits)[1])
        flat, at = flat_positions(merits, best[-1])
        flat[at] = -np.inf
    return np.stack(best, axis=1)


def margins_of(S: Array, y: Array) -> Array:
    flat, label = flat_positions(S, y)
    own = flat[label]
    flat[label] = -np.inf
    return own - S.max(axis=1)


def check_label_features(label_features: Any) -> np.ndarray:
    features = on_host(check_features(label_features, "label_features"))
    features = features.toarray() if hasattr(features, "toarray") else features
    return numbers(features, "label_features", arithmetic_dtype(features.dtype))
