"""The products of dense rows: as they are, or split into parts for tensor cores."""

from typing import NamedTuple

import numpy as np

from gpulin.backends.cuda import blas
from gpulin.backends.cuda.device import Device
from gpulin.backends.cuda.launch import (
    alignment,
    column_sums,
    has_adjacent_columns,
    or_null,
    row_stride,
)
from gpulin.backends.cuda.matrix import Products, summed
from gpulin.backends.cuda.plan import products as plan
from gpulin.backends.cuda.plan.limits import round_up
from gpulin.backends.cuda.plan.tensor_product import tensor_product
from gpulin.losses import Array


class PlainProducts(Products):
    """In the dtype of the weights. X is converted a chunk at a time if cuBLAS cannot read it."""

    def __init__(self, device: Device, X: Array, K: int, dtype: np.dtype, squared: bool) -> None:
        self.device, self.X, self.dtype, self.squared = device, X, dtype, squared
        self.copies = squared or X.dtype != dtype or not blas.is_readable(X)
        self.row_bytes = dtype.itemsize * (K + self.copies * X.shape[1])
        self.adjoint_rows = plan.adjoint_rows(device.limits, dtype, K * X.shape[1] * dtype.itemsize)
        self.total: Array = None

    def set_weights(self, W: Array) -> None:
        self.W = W if blas.is_readable(W) else self.device.xp.ascontiguousarray(W)

    def chunk(self, rows: slice) -> Array:
        chunk = self.X[rows].astype(self.dtype, order="C") if self.copies else self.X[rows]
        if self.squared:
            chunk *= chunk
        return chunk

    def outputs(self, chunk: Array) -> Array:
        outputs = self.device.xp.empty((len(chunk), len(self.W)), self.dtype)
        blas.multiply(self.device, chunk, self.W.T, outputs, None)
        return outputs

    def add_adjoint(self, chunk: Array, slopes: Array) -> None:
        if not (accumulate := self.total is not None):
            self.total = self.device.xp.empty((slopes.shape[1], chunk.shape[1]), self.dtype)
        self._add_to_total(chunk, slopes, accumulate)

    def _add_to_total(self, chunk: Array, slopes: Array, accumulate: bool) -> None:
        longest = plan.longest_slice(self.dtype)
        blas.add_adjoint(self.device, slopes, chunk, self.total, None, accumulate, longest)

    def gradient(self) -> Array:
        return self.total


class TensorProducts(PlainProducts):
    """float32 rows with adjacent columns, through our own tensor-core kernel."""

    def _multiply(self, adjoint: bool, chunk: Array, B: Array) -> Array:
        outer, inner = chunk.shape[::-1] if adjoint else chunk.shape
        K, aligned = B.shape[1], alignment(chunk) == 16
        launch, length = tensor_product(self.device.limits, adjoint, outer, inner, K, aligned)
        out = self.device.xp.empty((launch.blocks[1], K * outer), np.float32)
        self.device.launch(launch, chunk, row_stride(chunk), outer, inner, length, B, out)
        return out

    def set_weights(self, W: Array) -> None:
        self.by_feature = self.device.xp.ascontiguousarray(W.T)

    def outputs(self, chunk: Array) -> Array:
        return self._multiply(False, chunk, self.by_feature).reshape(len(chunk), -1)

    def _add_to_total(self, chunk: Array, slopes: Array, accumulate: bool) -> None:
        column_sums(self.device, self._multiply(True, chunk, slopes), self.total, accumulate)


class Parts(NamedTuple):
    """A matrix as 16-bit parts side by side, each padded to a multiple of 8 columns."""

    array: Array
    unscale: Array | None = None  # on the device; what the parts must be multiplied by

    def joint_scale(self, other: "Parts") -> Array | None:
        if self.unscale is None or other.unscale is None:
            return other.unscale if self.unscale is None else self.unscale
        return self.unscale * other.unscale


def split_values(device: Device, A: Array, short: np.dtype, pattern: str, rows: int) -> Parts:
    """The parts of A named by `pattern`, in `rows` rows: those past A's own are zeros."""
    xp = device.xp
    A = A if has_adjacent_columns(A) else xp.ascontiguousarray(A)
    source = (A, row_stride(A), *A.shape)
    largest = unscale = None
    if short == np.float16 and A.dtype != short:
        largest, unscale = xp.zeros(1, np.float32), xp.empty(1, np.float32)
        device.launch(plan.largest_magnitude(device.limits, A.dtype, *A.shape), *source, largest)
    out = xp.empty((rows, len(pattern) * round_up(A.shape[1], 8)), short)
    lows = sum(1 << place for place, part in enumerate(pattern) if part == "l")
    launch = plan.split_values(A.dtype, short, rows, A.shape[1])
    device.launch(
        launch, *source, rows, len(pattern), lows, or_null(largest), or_null(unscale), out
    )
    return Parts(out, unscale)


class SplitProducts(Products):
    """16-bit operands and float32 sums. K and d are padded, since cuBLAS is slow at odd sizes."""

    def __init__(self, device: Device, X: Array, K: int, recipe: plan.Recipe) -> None:
        self.device, self.X, self.K, self.recipe = device, X, K, recipe
        self.padded = rows, columns = round_up(K, 8), round_up(X.shape[1], 8)
        adjacent = has_adjacent_columns(X)
        self.as_it_is = recipe.x == "h" and adjacent and alignment(X) == 16 and blas.is_readable(X)
        x_bytes = 0 if self.as_it_is else 2 * len(recipe.x) + (0 if adjacent else X.itemsize)
        score_bytes = 4 + 8 * recipe.stacked + 2 * len(recipe.slopes)
        self.row_bytes = x_bytes * columns + score_bytes * rows
        self.adjoint_rows = plan.adjoint_rows(
            device.limits, X.dtype, 4 * rows * columns * len(recipe.slopes)
        )
        self.total: Array = None
        self.room: Array = None

    def _split(self, A: Array, pattern: str, rows: int) -> Parts:
        return split_values(self.device, A, self.recipe.short, pattern, rows)

    def set_weights(self, W: Array) -> None:
        self.W = self._split(W, self.recipe.weights, self.padded[0])
        if self.recipe.stacked:  # all the low parts, then all the high ones
            by_part = self.W.array.reshape(self.padded[0], 2, -1).swapaxes(0, 1)
            self.W = self.W._replace(array=self.device.xp.ascontiguousarray(by_part))

    def chunk(self, rows: slice) -> Parts:
        chunk = self.X[rows]
        return Parts(chunk) if self.as_it_is else self._split(chunk, self.recipe.x, len(chunk))

    def outputs(self, chunk: Parts) -> Array:
        rows, inner = chunk.array.shape
        W = self.W.array.reshape(-1, inner)
        outputs = self.device.xp.empty((rows, len(W)), np.float32)
        blas.multiply(self.device, chunk.array, W.T, outputs, chunk.joint_scale(self.W))
        return (outputs.reshape(rows, 2, -1) if self.recipe.stacked else outputs)[..., : self.K]

    def scores_and_room(self, outputs: Array) -> tuple[Array, Array]:
        if self.recipe.short == np.float16:  # its scale needs all the slopes first
            return (S := summed(outputs)), S
        # The padding is left as it comes: it reaches only rows of the total that are dropped.
        shape = (len(outputs), len(self.recipe.slopes), self.padded[0])
        self.room = self.device.xp.empty(shape, self.recipe.short)
        return outputs, self.room[..., : self.K]

    def add_adjoint(self, chunk: Parts, slopes: Array) -> None:
        if slopes.ndim == 3:
            parts, self.room = Parts(self.room.reshape(len(slopes), -1)), None
        else:
            parts = self._split(slopes, self.recipe.slopes, len(slopes))
        K, d = self.padded
        if "l" in self.recipe.x:  # each row's parts are adjacent rows, in both operands
            left, right = parts.array.reshape(-1, K), chunk.array.reshape(-1, d)
        else:
            left, right = parts.array, chunk.array[:, :d]
        if not (accumulate := self.total is not None):
            self.total = self.device.xp.empty(self.padded, np.float32)
        scale, longest = chunk.joint_scale(parts), plan.longest_slice(self.X.dtype)
        blas.add_adjoint(self.device, left, right, self.total, scale, accumulate, longest)

    def gradient(self) -> Array:
        return self.device.xp.ascontiguousarray(self.total[: self.K, : self.X.shape[1]])
