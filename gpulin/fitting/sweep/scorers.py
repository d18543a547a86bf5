"""scikit-learn's scorers, on the caller's own X and y."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer, get_scorer_names

from gpulin.arrays import is_dask, is_sparse, on_host
from gpulin.fitting.fit import Fit
from gpulin.inputs.candidates import Candidates
from gpulin.inputs.features import check_features


@dataclass(frozen=True)
class Scoring:
    scorer: Callable[..., float]
    estimator_of: Callable[[Fit], Any]
    X: Any
    y: Any
    weights: Any

    def scores(self, fits: list[Fit], places: np.ndarray | None) -> list[float]:
        """On the examples at these places, or on all."""
        X, rows = self.X, slice(None) if places is None else places
        if isinstance(X, Candidates):
            X, rows = (X, rows) if places is None else X.of_groups(places)
        else:
            X = X if is_dask(X) else check_features(X)
            X = X if places is None else X[places]
        y = self.y.tocsr()[rows] if is_sparse(self.y) else on_host(self.y)[rows]
        weighted = {}
        if self.weights is not None and _takes_weights(self.scorer):
            weighted = {"sample_weight": self._row_weights()[rows]}
        scores = [float(self.scorer(self.estimator_of(fit), X, y, **weighted)) for fit in fits]
        if not np.isfinite(scores).all():
            raise ValueError("scoring gave NaN or infinity; does every fold hold out each class?")
        return scores

    def _row_weights(self) -> np.ndarray:
        weights = on_host(self.weights)
        if isinstance(self.X, Candidates) and weights.shape == (self.X.group_count,):
            return weights[self.X.group_numbers()]
        return np.broadcast_to(weights, np.shape(self.y)[:1])


def scorer_named(scoring: Any) -> Callable[..., float]:
    if isinstance(scoring, str) and scoring == "accuracy":
        return _accuracy
    if not (callable(scoring) or (isinstance(scoring, str) and scoring in get_scorer_names())):
        raise ValueError(
            "scoring must be None, a scorer, or a name from sklearn.metrics.get_scorer_names(), "
            f"such as 'accuracy' or 'roc_auc'; got {scoring!r}"
        )
    return get_scorer(scoring)


def _accuracy(estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """The estimator's own also knows candidates, soft labels and unknown labels."""
    return estimator.score(X, y, sample_weight)


def _takes_weights(scorer: Callable[..., float]) -> bool:
    asks = getattr(scorer, "_accept_sample_weight", None)
    return asks() if asks else "sample_weight" in inspect.signature(scorer).parameters
