"""Some rows of X, in the forms that the products read. Each copy is made once."""

from typing import Any

from gpulin.backends.cuda import blas, launch
from gpulin.backends.cuda.plan.job import Job
from gpulin.backends.cuda.plan.limits import round_up
from gpulin.losses import Array


def width_at(job: Job, alignment: int) -> int:
    """The columns of `Chunk.aligned`."""
    return job.d if job.alignment >= alignment else round_up(job.d, 8)


def copy_bytes(job: Job, alignment: int) -> int:
    """For each row of `Chunk.aligned`."""
    return 0 if job.alignment >= alignment else width_at(job, alignment) * job.stored.itemsize


class Chunk:
    def __init__(self, matrix: Any, job: Job, rows: slice) -> None:
        self.matrix, self.job, self.rows = matrix, job, rows
        self._converted: Array = None
        self._padded: Array = None

    def __len__(self) -> int:
        return self.rows.stop - self.rows.start

    def converted(self) -> Array:
        """In the type of the arithmetic, and in a layout that cuBLAS takes."""
        X = self.matrix.X[self.rows]
        if X.dtype == self.job.dtype and blas.is_readable(X):
            return X
        if self._converted is None:
            self._converted = X.astype(self.job.dtype, order="C")
        return self._converted

    def aligned(self, alignment: int) -> Array:
        """As stored, with rows aligned to so many bytes: where they are not, padded with zeros."""
        X = self.matrix.X[self.rows]
        if self.job.alignment >= alignment:
            return X
        if self._padded is None:
            self._padded = launch.padded(self.matrix.device, X, len(X), width_at(self.job, 16))
        return self._padded
