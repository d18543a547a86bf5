"""The log-likelihood of a logistic model, its gradient, and its Fisher information.

All are summed in float64 on the host. Features are centred first, since a column of years or dates
would otherwise leave too few digits for the inverse.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpulin.arrays import is_sparse
from gpulin.losses import Targets
from gpulin.losses.softmax import log_softmax
from gpulin.shards.choices import Choices

CHUNK_ENTRIES = 1 << 21


class Likelihood(NamedTuple):
    value: float
    gradient: np.ndarray
    information: np.ndarray


@dataclass(frozen=True)
class ClassModel:
    """Class k scores Φ[k]·A·(x - centre, 1), where the parameters are A, row by row."""

    X: Any
    targets: Targets
    contrasts: np.ndarray  # Φ
    centre: np.ndarray | None  # None without an intercept

    def likelihood(self, A: np.ndarray) -> Likelihood:
        (outputs, width), Phi = A.shape, self.contrasts
        value, gradient, information = 0.0, np.zeros_like(A), np.zeros((A.size, A.size))
        blocks = information.reshape(outputs, width, outputs, width)
        for rows in _chunks(self.X.shape[0], width + len(Phi)):
            X, targets = dense_rows(self.X, rows), self.targets[rows]
            if self.centre is not None:
                X = np.column_stack([X - self.centre, np.ones(len(X))])
            part, slopes, P, weights = _rows(X @ A.T @ Phi.T, targets)
            value, gradient = value + part, gradient + (slopes @ Phi).T @ X
            means = P @ Phi
            for j in range(outputs):
                # Covariances of the contrasts under P, with no subtraction of near equals.
                covariances = (P * (Phi[:, j] - means[:, j, None])) @ Phi[:, : j + 1]
                for k, factors in enumerate(covariances.T * weights):
                    blocks[j, :, k] += (X.T * factors) @ X
        information = np.tril(information)
        return Likelihood(value, gradient.ravel(), information + np.tril(information, -1).T)


@dataclass(frozen=True)
class ChoiceModel:
    """The conditional logit."""

    choices: Choices

    def likelihood(self, w: np.ndarray) -> Likelihood:
        value, gradient, information = 0.0, np.zeros_like(w), np.zeros((w.size, w.size))
        for members, all_targets in self.choices.buckets:
            for groups in _chunks(len(members), members.shape[1] * w.size):
                rows = members[groups]
                X = dense_rows(self.choices.X, rows.ravel()).reshape(*rows.shape, -1)
                X = X - X[:, :1]
                part, slopes, P, weights = _rows(X @ w, all_targets[groups])
                value, gradient = value + part, gradient + np.einsum("gk,gka->a", slopes, X)
                X -= P[:, None] @ X
                X = (X * np.sqrt(P * weights[:, None])[..., None]).reshape(-1, w.size)
                information += X.T @ X
        return Likelihood(value, gradient, information)


def dense_rows(X: Any, rows: slice | np.ndarray) -> np.ndarray:
    part = X[rows]
    return np.asarray(part.toarray() if is_sparse(part) else part, np.float64)


def weighted_centre(X: Any, weights: np.ndarray | None) -> np.ndarray:
    """Taken about a row that has weight, so that a constant column is left exactly 0."""
    weights = np.ones(X.shape[0]) if weights is None else weights
    first = int(weights.argmax())
    origin = dense_rows(X, slice(first, first + 1))[0]
    sums = sum(weights[rows] @ (dense_rows(X, rows) - origin) for rows in _chunks(*X.shape))
    return origin + sums / weights.sum()


def _chunks(n: int, width: int) -> Iterator[slice]:
    step = max(CHUNK_ENTRIES // width, 1)
    return (slice(first, first + step) for first in range(0, n, step))


def _rows(S: np.ndarray, targets: Targets) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    """The weighted log-likelihood, its slopes, the probabilities, and the rows' weights."""
    weights = np.ones(len(S)) if targets.weights is None else targets.weights
    observed = targets.soft_labels
    if observed is None:
        observed = targets.y[:, None] == np.arange(S.shape[1])
    P = np.exp(logs := log_softmax(S))
    value = float(weights @ (observed * logs).sum(axis=1))
    return value, (observed - P) * weights[:, None], P, weights
