"""Dense rows, and the choice of a path for each pass over them."""

from typing import Any

import numpy as np

from gpulin.backends.cuda import launch
from gpulin.backends.cuda.device import Device
from gpulin.backends.cuda.matrix import ChunkedMatrix, Products
from gpulin.backends.cuda.plan.limits import tensor_cores_wanted
from gpulin.backends.cuda.plan.one_read import OneRead, one_read
from gpulin.backends.cuda.plan.products import chunk_rows, gathers_hinge, recipe
from gpulin.backends.cuda.plan.rows import finish_pass
from gpulin.backends.cuda.plan.tensor_one_read import tensor_one_read
from gpulin.backends.cuda.plan.tensor_product import suits
from gpulin.backends.cuda.products import PlainProducts, SplitProducts, TensorProducts
from gpulin.backends.heads import PLAIN, Head
from gpulin.data.arrays import arithmetic_dtype
from gpulin.losses import Array, Loss, Targets
from gpulin.losses.hinge import Hinge, Perceptron


class DenseMatrix(ChunkedMatrix):
    is_sparse = False

    def __init__(self, device: Device, X: Array) -> None:
        self.device, self.X = device, X
        self.shape = X.shape
        self.dtype: np.dtype = X.dtype
        self.stored: int = X.size

    def _products(self, outputs: int, dtype: np.dtype, squared: bool = False) -> Products:
        limits, opt_in = self.device.limits, tensor_cores_wanted()
        float32_rows = opt_in and self.dtype == dtype == np.float32
        if (
            float32_rows
            and launch.has_adjacent_columns(self.X)
            and suits(limits, *self.shape, outputs)
        ):
            return TensorProducts(self.device, self.X, outputs, dtype, squared)
        parts = recipe(limits, self.dtype, dtype, *self.shape, outputs, opt_in)
        if parts is None or squared:
            return PlainProducts(self.device, self.X, outputs, dtype, squared)
        return SplitProducts(self.device, self.X, outputs, parts)

    def _pass(
        self, loss: Loss, targets: Targets, W: Array, b: Array | None, head: Head
    ) -> tuple[Array, Array, Array]:
        limits, X, name = self.device.limits, self.X, type(loss).__name__
        (n, d), K = self.shape, len(W)
        if head is not PLAIN or not launch.has_adjacent_columns(X):
            return super()._pass(loss, targets, W, b, head)
        weights = (W, W.strides[0] // W.itemsize, W.strides[1] // W.itemsize)
        model = (*weights, launch.or_null(b), launch.packed(targets, loss.parameter))

        if tensor_cores_wanted() and X.itemsize <= W.itemsize == 4:
            plan = tensor_one_read(limits, name, X.dtype, d, K, launch.alignment(X))
            if plan:
                return self._read_once(plan, W, X, launch.row_stride(X), n, *model)
        if X.flags.c_contiguous and (plan := one_read(limits, name, X.dtype, W.dtype, d, K)):
            return self._read_once(plan, W, X, n, *model)
        if isinstance(loss, Hinge | Perceptron) and gathers_hinge(limits, n, d, K, X.dtype):
            return self._gather_violators(name, targets, W, b)
        return super()._pass(loss, targets, W, b, head)

    def _read_once(self, plan: OneRead, W: Array, *arguments: Any) -> tuple[Array, Array, Array]:
        device, empty = self.device, self.device.xp.empty
        kernel = plan.launch(self.shape[0])
        rows, columns = kernel.blocks[0] * plan.sums_per_block, W.size + len(W)
        gradients, values = empty((rows, columns), W.dtype), empty(rows, np.float64)
        device.launch(kernel, *arguments, plan.flush_every, gradients, values)
        gradient, value = empty(columns, W.dtype), empty((), np.float64)
        finish, lanes = finish_pass(W.dtype, rows, columns)
        device.launch(finish, gradients, values, rows, columns, lanes, gradient, value)
        return value, gradient[: W.size].reshape(W.shape), gradient[W.size :]

    def _gather_violators(
        self, name: str, targets: Targets, W: Array, b: Array | None
    ) -> tuple[Array, Array, Array]:
        """A violating row is added to its rival's gradient and taken from its own class's."""
        device, xp = self.device, self.device.xp
        n, K = self.shape[0], len(W)
        values = xp.empty(n, W.dtype)
        rivals = self._choices(name, targets, W, b, values)

        # Entry 2i is row i's rival and entry 2i + 1 its label. Rows that violate nothing sort last.
        classes = xp.empty((n, 2), np.int16 if K < 2**15 else np.int32)
        classes[:, 0] = xp.where(rivals < 0, K, rivals)
        classes[:, 1] = xp.where(rivals < 0, K, targets.y)
        order = xp.argsort(classes.reshape(-1))  # stable, and it does not wait for the host
        offsets = xp.searchsorted(classes.reshape(-1)[order], xp.arange(K + 1, dtype=classes.dtype))
        rows, signs = order >> 1, (1 - 2 * (order & 1)).astype(W.dtype)
        if targets.weights is not None:
            signs *= targets.weights[rows]

        segments = launch.Segments(offsets, rows, signs)
        dW, db = xp.empty(W.shape, W.dtype), xp.empty((K, 1), W.dtype)
        for D, out in ((self.X, dW), (xp.ones((n, 1), W.dtype), db)):
            launch.segment_sums(device, segments, D, out, usual_entries=2 * n // K, cut=True)
        return self._total(values), dW, db.reshape(K)

    def peaks(self) -> Array:
        xp, (n, d), dtype = self.device.xp, self.shape, arithmetic_dtype(self.dtype)
        peaks, step = xp.zeros(d), chunk_rows(self.device.limits, 2 * d * dtype.itemsize, n)
        for first in range(0, n, step):
            top = xp.abs(self.X[first : first + step].astype(dtype, copy=False)).max(axis=0)
            xp.maximum(peaks, top, out=peaks)
        return peaks

    def take(self, rows: Array | slice) -> "DenseMatrix":
        return DenseMatrix(self.device, self.X[rows])

    def compact(self) -> tuple[slice, "DenseMatrix"]:
        return slice(None), self

    def dense(self, dtype: Any) -> Array:
        return self.X.astype(dtype, copy=False)
