from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import numpy as np

from gpulin.backends.base import Matrix
from gpulin.backends.cuda import launch
from gpulin.backends.cuda.dense import DenseMatrix
from gpulin.backends.cuda.device import Device
from gpulin.backends.cuda.sparse import SparseMatrix, csr_rows
from gpulin.backends.cuda.upload import upload
from gpulin.data.arrays import arithmetic_dtype, host_view, is_on_device, is_sparse
from gpulin.losses import Array, Loss, Targets

T = TypeVar("T")


class CudaBackend:
    """It keeps no state of its own, so threads and streams share nothing through it."""

    name = "cuda"

    def __init__(self, device: Device) -> None:
        self.device = device
        self.xp = device.xp

    def put(self, array: Any) -> Array:
        if is_on_device(array):
            return self.device.adopt(array)
        array = host_view(array)
        return upload(self.device, array, array.dtype.newbyteorder("="))

    def get(self, array: Array) -> np.ndarray:
        return self.xp.asnumpy(array)

    def like(self, result: Array, original: Any) -> Any:
        return self.device.like(result, original)

    def _floats(self, array: Any) -> Array:
        """On the device, in a type that the kernels read."""
        if not is_on_device(array):
            array = host_view(array)
            return upload(self.device, array, _storage_dtype(array.dtype.newbyteorder("=")))
        array = self.device.adopt(array)
        dtype = _storage_dtype(array.dtype)
        return array if array.dtype == dtype else array.astype(dtype, order="C")

    def matrix(self, X: Any) -> Matrix:
        if not is_sparse(X):
            return DenseMatrix(self.device, self._floats(X))
        X = X.tocsr()
        arrays = (self.put(X.indptr), self.put(X.indices), self._floats(X.data))
        rows = csr_rows(*map(self.xp.ascontiguousarray, arrays))
        return SparseMatrix(self.device, rows, int(X.shape[1]))

    def table(self, n: int, classes: int, dtype: Any) -> Array:
        return self.xp.zeros((n, classes), dtype)

    def row_loss(self, loss: Loss, S: Array, targets: Targets, out: Array) -> Array:
        values = self.xp.empty(len(S), S.dtype)
        if not len(S):
            return values
        unweighted = Targets(targets.y, None, targets.table, targets.cost, targets.cost_by_row)
        targets = launch.kernel_ready(self.device, unweighted, S.dtype)
        slopes = out
        if not (S.flags.c_contiguous and out.flags.c_contiguous):
            S = slopes = S.copy(order="C")
        name = type(loss).__name__
        launch.score_rows(self.device, name, loss.parameter, S, None, targets, values, slopes)
        if slopes is not out:
            out[...] = slopes
        return values

    def cholesky(self, A: Array) -> Callable[[Array], Array]:
        return self.device.cholesky(A)

    def map(self, work: Callable[[Any], T], items: Any) -> list[T]:
        return [work(item) for item in items]

    def working(self) -> AbstractContextManager[Any]:
        return self.device.checking()

    def free_bytes(self) -> int:
        return self.device.free_bytes()


def _storage_dtype(dtype: np.dtype) -> np.dtype:
    is_short_float = dtype.itemsize == 2 and dtype.kind in "fV"  # bfloat16's kind is V
    return dtype if is_short_float else arithmetic_dtype(dtype)
