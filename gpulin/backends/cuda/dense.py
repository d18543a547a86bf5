"""Dense rows, with any strides."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpulin.arrays import arithmetic_dtype
from gpulin.backends.cuda import launch
from gpulin.backends.cuda.matrix import CudaMatrix, loss_fields
from gpulin.backends.cuda.plan.job import Job, Task
from gpulin.backends.cuda.plan.products import chunk_rows
from gpulin.losses import Array, Loss, Targets


@dataclass(frozen=True, eq=False)
class DenseMatrix(CudaMatrix):
    X: Array
    is_sparse = False

    @property
    def shape(self) -> tuple[int, int]:
        return self.X.shape

    @property
    def dtype(self) -> np.dtype:
        return self.X.dtype

    @property
    def stored(self) -> int:
        return self.X.size

    def job(self, task: Task, K: int, weights: np.dtype, **fields: Any) -> Job:
        X = self.X
        # cuBLAS's strides have 32 bits, so rows further apart than that are copied.
        alignment = launch.alignment(X) if launch.row_stride(X) < 2**31 else 0
        n, d = X.shape
        return Job(task, n, d, K, X.dtype, weights, alignment, X.flags.c_contiguous, **fields)

    def backpropagate(
        self, loss: Loss, targets: Targets, W: Array, b: Array | None, *, frozen: bool = False
    ) -> tuple[Array, Array, Array, Array]:
        """As `loss_and_grad`, with dX after the loss. `frozen` weights get None for dW and db."""
        dtype = arithmetic_dtype(W.dtype)
        targets = launch.kernel_ready(self.device, loss, targets, dtype)
        job = self.job(Task.BACKPROPAGATION, len(W), W.dtype, **loss_fields(loss, targets))
        return self._passes(job, loss).backpropagate(loss, targets, W, self._bias(b, dtype), frozen)

    def peaks(self) -> Array:
        xp, (n, d), dtype = self.device.xp, self.shape, arithmetic_dtype(self.dtype)
        peaks, step = xp.zeros(d), chunk_rows(self.device.limits, 2 * d * dtype.itemsize, n)
        for first in range(0, n, max(step, 1)):
            top = xp.abs(self.X[first : first + step].astype(dtype, copy=False)).max(axis=0)
            xp.maximum(peaks, top, out=peaks)
        return peaks

    def take(self, rows: Array | slice) -> "DenseMatrix":
        return replace(self, X=self.X[rows])

    def take_columns(self, columns: Array, dtype: Any) -> "DenseMatrix":
        return replace(self, X=self.X.take(columns, axis=1).astype(dtype, copy=False))

    def compact(self) -> tuple[slice, "DenseMatrix"]:
        return slice(None), self

    def dense(self, dtype: Any) -> Array:
        return self.X.astype(dtype, copy=False)

    def on_host(self) -> np.ndarray:
        return self.backend.get(self.X)
