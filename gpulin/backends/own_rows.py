"""A stack of models that each have a few rows of their own."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from gpulin.backends.base import Backend
from gpulin.backends.heads import PLAIN, Head
from gpulin.losses import Array, Loss, Targets
from gpulin.losses.base import float64_sum, sums_along

T = TypeVar("T")


class OwnRows:
    """The products of a `Matrix`, where model m sees X[m] of the (M, n, d) X."""

    is_sparse = False

    def __init__(self, backend: Backend, X: Array) -> None:
        self.backend, self.X = backend, X
        self.shape, self.dtype, self.stored = X.shape[1:], X.dtype, X[0].size

    def loss_and_grad(
        self, loss: Loss, targets: Targets, W: Array, b: Array | None, head: Head, centring: bool
    ) -> tuple[Array, Array, Array]:
        S = self._scores(W, b)
        values = self.backend.row_loss(loss, S, targets, S)
        S *= targets.score_weights(S.shape[1])
        return float64_sum(values * targets.weights), self.adjoint(S), sums_along(S, 0)

    def map_scores(
        self, visit: Callable[[slice, Array], T], W: Array, b: Array | None, head: Head = PLAIN
    ) -> list[T]:
        return [visit(slice(0, self.shape[0]), self._scores(W, b))] if self.shape[0] else []

    def adjoint(self, slopes: Array, *, squared: bool = False) -> Array:
        (models, n, d), outputs = self.X.shape, slopes.shape[1]
        by_model = slopes.reshape(n, models, outputs // models).transpose(1, 2, 0).copy()
        return (by_model @ (self.X * self.X if squared else self.X)).reshape(outputs, d)

    def take(self, rows: Array | slice) -> Any:
        return OwnRows(self.backend, self.X[:, rows])

    def of_models(self, models: Array) -> Any:
        return OwnRows(self.backend, self.X[models])

    def _scores(self, W: Array, b: Array | None) -> Array:
        models, n, d = self.X.shape
        by_model = self.X @ np.swapaxes(W.reshape(models, -1, d), 1, 2)
        S = by_model.transpose(1, 0, 2).copy().reshape(n, len(W))
        return S if b is None else S + b
