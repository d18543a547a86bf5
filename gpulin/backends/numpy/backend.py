from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import numpy as np
import scipy.linalg
import scipy.sparse

from gpulin.backends.base import Matrix
from gpulin.backends.numpy import memory
from gpulin.backends.numpy.blas import single_threaded_blas
from gpulin.backends.numpy.dense import DenseMatrix
from gpulin.backends.numpy.matrix import CHUNK_SCORES, slices
from gpulin.backends.numpy.sparse import SparseMatrix
from gpulin.backends.numpy.threads import parallel_map
from gpulin.losses import Array, Loss, Targets
from gpulin.losses.targets import score_order

T = TypeVar("T")


class NumpyBackend:
    name = "numpy"

    @property
    def xp(self) -> Any:
        return np

    def put(self, array: Any) -> Array:
        return np.asarray(array)

    def get(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def like(self, result: Array, original: Any) -> Any:
        return result

    def matrix(self, X: Any) -> Matrix:
        return SparseMatrix(X) if scipy.sparse.issparse(X) else DenseMatrix(np.asarray(X))

    def table(self, n: int, classes: int, dtype: Any) -> Array:
        return np.zeros((n, classes), dtype, order=score_order(classes))

    def row_loss(self, loss: Loss, S: Array, targets: Targets, out: Array) -> Array:
        values = np.empty(targets.y.shape, S.dtype)

        def evaluate(rows: slice) -> None:
            # Transposing there and back pays only for the shortest rows.
            direct = out[rows].flags.forc and (S.shape[1] > 32 or out[rows].flags.f_contiguous)
            chunk = out[rows] if direct else np.empty(S[rows].shape, S.dtype, "F")
            chunk[...] = S[rows]
            values[rows] = loss.evaluate(chunk, targets[rows])
            out[rows] = chunk

        parallel_map(evaluate, slices(len(S), CHUNK_SCORES // S.shape[1]))
        return values

    def cholesky(self, A: Array) -> Callable[[Array], Array]:
        # The transpose is the same matrix in LAPACK's order, so nothing is copied.
        root, failed = scipy.linalg.get_lapack_funcs("potrf", (A,))(A.T, 1, 0, 1)
        if failed:
            raise np.linalg.LinAlgError("the matrix is not positive definite")
        trsv = scipy.linalg.get_blas_funcs("trsv", (A,))

        def solve(v: Array) -> Array:
            if v.ndim > 1:
                return scipy.linalg.cho_solve((root, True), v, check_finite=False)
            return trsv(root, trsv(root, v, lower=1), lower=1, trans=1)

        return solve

    def map(self, work: Callable[[Any], T], items: Any) -> list[T]:
        return parallel_map(work, items)

    def working(self) -> AbstractContextManager[Any]:
        # Between calls BLAS's own threads spin, and would take the cores from ours.
        return single_threaded_blas()

    def free_bytes(self) -> int:
        return memory.free_bytes()
