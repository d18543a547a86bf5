from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from gpulin.arrays import arithmetic_dtype, host_view, is_on_device, is_short_float, is_sparse
from gpulin.backends.base import Matrix
from gpulin.backends.cuda import host, launch
from gpulin.backends.cuda.dense import DenseMatrix
from gpulin.backends.cuda.device import Device
from gpulin.backends.cuda.matrix import loss_fields
from gpulin.backends.cuda.plan.job import ON_THE_HOST, Job, Path, Task
from gpulin.backends.cuda.sparse import SparseMatrix, csr_rows
from gpulin.backends.cuda.trials import first_sound_path
from gpulin.backends.cuda.upload import upload
from gpulin.losses import Array, Loss, Targets

T = TypeVar("T")


class CudaBackend:
    """It keeps no state of its own, so threads and streams share nothing through it.

    Given `choose`, it takes the path that that gives, untried: for trials, checks and benchmarks.
    """

    name = "cuda"

    def __init__(self, device: Device, choose: Callable[[Job], Path] | None = None) -> None:
        self.device, self.choose = device, choose

    @property
    def xp(self) -> Any:
        return self.device.xp

    def path_for(self, job: Job, loss: Loss | None = None) -> Path:
        if self.choose:
            return self.choose(job)
        return first_sound_path(self.device, job, loss, CudaBackend)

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
            return DenseMatrix(self, None, self._floats(X))
        X = X.tocsr()
        arrays = (self.put(X.indptr), self.put(X.indices), self._floats(X.data))
        rows = csr_rows(*map(self.xp.ascontiguousarray, arrays))
        return SparseMatrix(self, None, rows, int(X.shape[1]))

    def table(self, n: int, classes: int, dtype: Any) -> Array:
        return self.xp.zeros((n, classes), dtype)

    def row_loss(self, loss: Loss, S: Array, targets: Targets, out: Array) -> Array:
        if loss.each is not loss:
            slopes = targets.fold(out)
            values = self.row_loss(loss.each, targets.fold(S), targets.folded(), slopes)
            targets.store(out, slopes)
            return targets.unfold(values)
        (n, K), device = S.shape, self.device
        if not n:
            return self.xp.empty(0, S.dtype)
        targets = launch.kernel_ready(device, loss, replace(targets, weights=None), S.dtype)
        job = Job(Task.ROW_LOSS, n, 0, K, S.dtype, S.dtype, **loss_fields(loss, targets))
        if self.path_for(job, loss) == ON_THE_HOST:
            return host.row_loss(self, loss, S, targets, out)
        slopes, misaligned = out, K * S.itemsize % 16 == 0 and (S.data.ptr | out.data.ptr) % 16
        if misaligned or not (S.flags.c_contiguous and out.flags.c_contiguous):
            S = slopes = S.copy(order="C")
        results = launch.Evaluated(slopes, self.xp.empty(n, S.dtype))
        launch.score_rows(device, job, S, K, launch.packed(loss, targets), alone=results)
        if slopes is not out:
            out[...] = slopes
        return results.values

    def cholesky(self, A: Array) -> Callable[[Array], Array]:
        return self.device.cholesky(A)

    def map(self, work: Callable[[Any], T], items: Any) -> list[T]:
        return [work(item) for item in items]

    def working(self) -> AbstractContextManager[Any]:
        return self.device.checking()

    def free_bytes(self) -> int:
        return self.device.free_bytes()


def _storage_dtype(dtype: np.dtype) -> np.dtype:
    return dtype if is_short_float(dtype) else arithmetic_dtype(dtype)
