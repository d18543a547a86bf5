"""A metric M ≥ I on the weights: large along the directions that the rows of a block share.

Dual steps work on rows x̃ = L⁻¹(x - centre) and weights LᵀW, where M = LLᵀ. There a block's rows
hardly get in each other's way. Weights are feature-major here.
"""

from typing import Any, Protocol

import numpy as np
import scipy.linalg

from gpulin.backends.base import Matrix
from gpulin.backends.numpy.matrix import slices
from gpulin.backends.numpy.threads import parallel_map
from gpulin.losses import Array
from gpulin.objective.layout import Layout

CHUNK_ROWS = 1024


class Metric(Protocol):
    """Made from a sample of rows, and the mass that each adds for each class."""

    tied: Array | slice
    """The columns where M is not the identity."""

    centre: Array
    """Of the tied columns."""

    pending: Array
    """What `rows` leaves of the centre, on x̃'s scale. Without it sparse rows would be dense."""

    def rows(self, matrix: Any, examples: Array, scale: float) -> Any:
        """scale·x̃ in float32, and its squared length."""

    def lowered(self, G: Array) -> Array:
        """L⁻¹G, on the tied columns, as are those below."""

    def raised(self, W: Array) -> Array:
        """LᵀW."""

    def restored(self, W: Array) -> Array:
        """The inverse of `raised`."""

    def eased(self, W: Array) -> Array:
        """L⁻¹L⁻ᵀW: the L2 penalty's gradient, for raised weights."""


class DiagonalMetric:
    """For sparse rows. A column is as heavy as in the class where it has most curvature."""

    def __init__(self, sample: Matrix, masses: Array, layout: Layout) -> None:
        columns, used = sample.compact()
        mass, means = np.zeros((2, layout.features))
        mass[columns] = np.ascontiguousarray(used.adjoint(masses, squared=True)).max(axis=0)
        if layout.intercept:
            means[columns] = used.adjoint(masses.sum(axis=1, keepdims=True) / masses.sum())[0]
        # θ's intercept is the score at its centre, so it depends on those columns' weights too.
        centred = layout.centre is not None and layout.centre != 0
        self.tied: Array | slice = np.flatnonzero((mass > 1) | centred)
        self.root, self.centre = np.sqrt(np.maximum(mass[self.tied, None], 1)), means[self.tied]
        self.pending = self.centre / self.root[:, 0]

    def rows(self, matrix: Any, examples: Array, scale: float) -> Any:
        X, factors = matrix.X[examples], np.full(matrix.shape[1], scale)
        factors[self.tied] /= self.root[:, 0]
        data = factors.take(X.indices)
        data *= X.data
        X.data = np.square(data, dtype=np.float32)
        norms = X @ np.ones(X.shape[1], np.float32)
        X.data = data.astype(np.float32)
        return X, norms

    def lowered(self, G: Array) -> Array:
        return G / self.root

    restored = lowered

    def eased(self, W: Array) -> Array:
        return W / self.root**2

    def raised(self, W: Array) -> Array:
        return W * self.root


class FullMetric:
    """For dense rows: one covariance, as heavy as in the class that has most curvature."""

    tied: Array | slice = slice(None)

    def __init__(self, sample: Matrix, masses: Array, layout: Layout) -> None:
        X, shares = sample.dense(np.float32), masses.sum(axis=1) / masses.sum()
        self.centre = (shares @ X).astype(np.float64) * layout.intercept
        self.pending = np.zeros_like(self.centre)
        roots = X - self.centre.astype(np.float32)
        roots *= np.sqrt(shares * masses.sum(axis=0).max())[:, None]
        M = (roots.T @ roots).astype(np.float64)
        # The second term outweighs float32's rounding, so that M is sure to factorise.
        M[np.diag_indices_from(M)] += 1 + 1e-5 * M.trace()
        self.root = scipy.linalg.cholesky(M, lower=True, overwrite_a=True, check_finite=False)
        self.inverse = scipy.linalg.lapack.dtrtri(self.root, lower=True)[0]
        inverse = self.inverse.astype(np.float32)
        self.penalty = inverse @ inverse.T

    def rows(self, matrix: Any, examples: Array, scale: float) -> Any:
        X = np.empty((len(examples), matrix.shape[1]), np.float32)
        turn, centre = (scale * self.inverse.T).astype(np.float32), self.centre.astype(np.float32)

        def fill(run: slice) -> None:
            np.matmul(matrix.take(examples[run]).dense(np.float32) - centre, turn, out=X[run])

        parallel_map(fill, slices(len(X), CHUNK_ROWS))
        return X, np.einsum("ij,ij->i", X, X)

    def lowered(self, G: Array) -> Array:
        return self.inverse @ G

    def raised(self, W: Array) -> Array:
        return self.root.T @ W

    def restored(self, W: Array) -> Array:
        return self.inverse.T @ W

    def eased(self, W: Array) -> Array:
        return self.penalty @ W.astype(np.float32)
