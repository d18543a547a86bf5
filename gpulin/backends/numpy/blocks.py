"""Small blocks of rows, for a method that changes feature-major weights after each.

A sparse block keeps only its own columns, so a step never touches all the weights.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from gpulin.losses import Array


class Block:
    def __init__(self, X: Any) -> None:
        self.X, self.transposed = X, X.T

    def weights(self, W: Array) -> Array:
        """The rows of W for the block's columns."""
        return W

    def store(self, W: Array, weights: Array) -> None:
        """Carry a change in `weights` over to W."""

    def scores(self, weights: Array) -> Array:
        """Class by class in memory."""
        return (weights.T @ self.transposed).T

    def adjoint(self, slopes: Array) -> Array:
        return self.transposed @ slopes


class SparseBlock(Block):
    def __init__(self, X: csr_array, columns: Array) -> None:
        super().__init__(X)
        self.columns = columns

    def weights(self, W: Array) -> Array:
        return W.take(self.columns, axis=0, mode="clip")

    def store(self, W: Array, weights: Array) -> None:
        # As one item a row, they are copied several times as fast.
        row = np.dtype((np.void, W.strides[0]))
        W.view(row).put(self.columns, weights.view(row), mode="clip")

    def scores(self, weights: Array) -> Array:
        return np.asfortranarray(self.X @ weights)


def blocks_of(X: Any, cuts: list[int]) -> Iterator[Block]:
    """X's rows between each cut and the next. Costs O(stored), however many columns X has."""
    if not issparse(X):
        yield from (Block(X[start:stop]) for start, stop in pairwise(cuts))
        return
    places = np.empty(X.shape[1], np.int32)
    for start, stop in pairwise(cuts):
        starts = X.indptr[start : stop + 1]
        entries = slice(starts[0], starts[-1])
        columns = X.indices[entries].astype(np.intp)
        # Of a column's entries, just one still finds its own mark.
        places[columns] = marks = np.arange(len(columns), dtype=np.int32)
        used = columns.compress(places.take(columns) == marks)
        places[used] = marks[: len(used)]
        arrays = X.data[entries], places.take(columns), (starts - starts[0]).astype(np.int32)
        yield SparseBlock(csr_array(arrays, (stop - start, len(used))), used)
