"""The emulated twin of `gpulin.backends.cuda.device.Device`."""

from contextlib import nullcontext
from functools import cache

import numpy as np
import scipy.linalg
import scipy.sparse
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from gpulin.backends.cuda.plan.limits import Limits
from gpulin.backends.cuda.sources import source_of
from gpulin.backends.cuda.trials import Verdict
from tests.emulator.arrays import DeviceArray, count_wait, traffic, unwrap
from tests.emulator.compiler import Kernel, KernelFault, tensor_product
from tests.emulator.namespace import XP, linalg_raising

LIMITS = Limits(capability=(9, 0), multiprocessors=1, threads=2048, shared_bytes=232448)
"""One multiprocessor of an H100."""


@cache
def _kernel(file, expression, guarded):
    return Kernel(source_of(file), expression, guarded)


class DeviceCsr:
    """As much of CuPy's csr_matrix as the backend and its callers use."""

    format, ndim = "csr", 2

    def __init__(self, matrix):
        matrix = matrix.tocsr()
        self.shape, self.dtype, self.nnz = matrix.shape, matrix.dtype, matrix.nnz
        self.data, self.indices, self.indptr = map(
            XP.asarray, (matrix.data, matrix.indices, matrix.indptr)
        )

    @property
    def has_canonical_format(self):
        return self.get().has_canonical_format

    def get(self):
        arrays = (self.data.get(), self.indices.get(), self.indptr.get())
        return scipy.sparse.csr_matrix(arrays, self.shape)

    def copy(self):
        return DeviceCsr(self.get())

    def sum_duplicates(self):
        matrix = self.get()
        matrix.sum_duplicates()
        self.__init__(matrix)

    def tocsr(self, copy=False):
        return self.copy() if copy else self


class _Trusted(dict):
    """Verdicts that pass every path untried, so that a faulty kernel fails its test."""

    def get(self, key):
        return Verdict("")


class EmulatedDevice:
    """A test may set

    limits    through `limit(...)`: small ones reach the large-shape paths cheaply;
    free      what `free_bytes` reports;
    guarded   to check every access for bounds, alignment and races in shared memory;
    reverse   to run blocks, warps and lanes in reverse order;
    last_only to run only the last block of a grid that is too large to run whole;
    verdicts  to {}, so that kernels are tried before their first use, as they are on a card;

    and read `launches`, the kernels launched so far, `products`, cuBLAS's sizes, and `waits`.
    """

    xp = XP
    number = 0

    def __init__(self):
        self.limits, self.free = LIMITS, 16 << 30
        self.guarded = self.reverse = self.last_only = False
        self.launches, self.products, self.verdicts = [], [], _Trusted()

    def limit(self, **limits):
        self.limits = self.limits._replace(**limits)

    @property
    def waits(self):
        """How often this thread has waited for the card, since it started."""
        return getattr(traffic, "waits", 0)

    @property
    def kept_bits(self):
        """Of each term of a sum on tensor cores: an H100's, or else an A100's."""
        return 25 if self.limits.capability >= (9, 0) else 24

    def describe(self):
        return {"card": "emulator", "architecture": "sm_{}{}".format(*self.limits.capability)}

    def launch(self, launch, *arguments):
        x, y = (*launch.blocks, 1)[:2]
        if not (0 < x < 2**31 and 0 < y < 2**16 and launch.threads in range(32, 1025, 32)):
            raise KernelFault(f"an impossible grid: {launch}")
        if launch.shared_bytes > self.limits.shared_bytes:
            raise KernelFault(f"too much shared memory: {launch}")
        self.launches.append(launch)
        kernel = _kernel(launch.file, launch.kernel, self.guarded)
        kernel(
            launch.blocks,
            launch.threads,
            launch.shared_bytes,
            arguments,
            self.reverse,
            self.last_only,
            self.kept_bits,
        )

    def gemm(self, sizes, a, b, c, scale, accumulate):
        m, n, k, batches = sizes
        out = _column_major(c, m, n, batches)
        if a.array.dtype != b.array.dtype or out.dtype != np.result_type(a.array.dtype, np.float32):
            raise KernelFault("cuBLAS has no product of these types")
        self.products.append(sizes)
        A, B = _column_major(a, m, k, batches), _column_major(b, k, n, batches)
        with np.errstate(all="ignore"):
            product = tensor_product(A, B, self.kept_bits) if A.itemsize == 2 else A @ B
            product = product if scale is None else product * unwrap(scale)
            out[...] = out + product if accumulate else product

    def checking(self):
        return linalg_raising()

    def cholesky(self, A):
        count_wait()
        factor = scipy.linalg.cho_factor(unwrap(A), lower=True, check_finite=False)
        return lambda v: DeviceArray(scipy.linalg.cho_solve(factor, unwrap(v), check_finite=False))

    def pinned(self, size):
        return np.empty(size, np.uint8)

    def send(self, staged, to):
        def wait():  # as late as a card could copy, so that a buffer reused too early shows
            count_wait()
            to.host[...] = staged

        return wait

    def copying(self):
        return nullcontext()

    def adopt(self, array):
        assert isinstance(array, DeviceArray)
        return array

    def like(self, result, original):
        return result

    def hosting(self, array):
        return nullcontext()

    def borrowing(self, allocate):
        return nullcontext()

    def free_bytes(self):
        return self.free


def _column_major(operand, rows, columns, batches):
    """The batch of rows×columns matrices that cuBLAS would see at this address."""
    array = operand.array.host
    stored = (columns, rows) if operand.transposed else (rows, columns)
    if not (min(stored) > 0 and max(stored) < 2**31 and stored[0] <= operand.leading < 2**31):
        raise KernelFault(f"cuBLAS would refuse {stored} with leading dimension {operand.leading}")
    strides = array.itemsize * np.array([operand.batch_stride, 1, operand.leading])
    # Viewed as integers, since `as_strided` cannot carry bfloat16.
    view = as_strided(array.view(f"u{array.itemsize}"), (batches, *stored), strides).view(
        array.dtype
    )
    (first, last), (begin, end) = byte_bounds(view), byte_bounds(array)
    if first < begin or last > end:
        raise KernelFault("cuBLAS would go out of bounds")
    return view.mT if operand.transposed else view
