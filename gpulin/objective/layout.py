"""The flat vector θ that solvers work on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpulin.losses import Array


@dataclass(frozen=True)
class Layout:
    """Where W and the intercept lie in the flat vector θ.

    θ holds the scores of the row `centre`, not those of the origin: features far from zero would
    otherwise tie every weight to the intercept.
    """

    outputs: int
    features: int
    intercept: bool
    feature_major: bool = False
    centre: Array | None = None
    models: int = 0  # in a stack, which share out the outputs

    @property
    def classes(self) -> int:
        """The outputs of one model."""
        return self.outputs // (self.models or 1)

    def by_model(self, A: Array) -> Array:
        """In a stack, a view with one more axis in front."""
        return A.reshape(self.models, -1, *A.shape[1:]) if self.models else A

    @property
    def weights(self) -> int:
        return self.outputs * self.features

    @property
    def size(self) -> int:
        return self.weights + self.outputs * self.intercept

    def split(self, theta: Array) -> tuple[Array, Array | None]:
        """Views of the two parts."""
        intercept = theta[self.weights :] if self.intercept else None
        return self.as_matrix(theta[: self.weights]), intercept

    def as_matrix(self, flat: Array) -> Array:
        K, d = self.outputs, self.features
        return flat.reshape(d, K).T if self.feature_major else flat.reshape(K, d)

    def per_weight(self, per_feature: Array) -> Array:
        """Flat, as the weights lie in θ."""
        repeat = np.repeat if self.feature_major else np.tile
        return repeat(per_feature, self.outputs)

    def join(self, W: Array, b: Array | None, dtype: Any = np.float64) -> Array:
        theta = np.empty_like(W, dtype, shape=(self.size,))
        weights, intercept = self.split(theta)
        weights[...] = W
        if intercept is not None:
            intercept[...] = b
        return theta

    def model(self, theta: Array, dtype: Any) -> tuple[Array, Array | None]:
        """W and b of the scores Wx + b."""
        W, b = self.split(theta)
        W = W.astype(dtype, copy=False)
        if b is not None and self.centre is not None:
            b = b - W[:, self._centred] @ self.centre[self._centred]
        return W, None if b is None else b.astype(dtype, copy=False)

    def parameters(self, W: Array, b: Array | None) -> Array:
        """The inverse of `model`."""
        return self.join(W, b if b is None or self.centre is None else b + W @ self.centre)

    def gradient(self, dW: Array, db: Array, dtype: Any = np.float64) -> Array:
        """The adjoint of `model`."""
        gradient = self.join(dW, db, dtype)
        if self.centre is not None:
            self.split(gradient)[0][:, self._centred] -= db[:, None] * self.centre[self._centred]
        return gradient

    @cached_property
    def _centred(self) -> Array | slice:
        """Of sparse X, few columns are."""
        centre: Array = self.centre
        return np.flatnonzero(centre) if self.feature_major else slice(None)
