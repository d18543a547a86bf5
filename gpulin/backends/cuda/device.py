"""A card, through CuPy. Nothing else imports CuPy, and the emulator replaces only this object."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from gpulin.arrays import is_sparse, is_tensor
from gpulin.backends.cuda.availability import CudaUnavailable, require_card, without_cupy
from gpulin.backends.cuda.plan.limits import Launch, Limits
from gpulin.backends.cuda.sources import source_of
from gpulin.losses import Array

_CUDA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 14}  # cudaDataType


class Operand(NamedTuple):
    """A matrix as cuBLAS takes it: column-major, and one of a batch."""

    array: Array
    transposed: bool
    leading: int
    batch_stride: int


class Device:
    def __init__(self, cupy: Any, number: int) -> None:
        self.xp = cupy
        self.number = number
        self.verdicts: dict[Any, Any] = {}  # kept for trials.py
        self._functions: dict[str, Any] = {}
        self._enlarged: set[str] = set()

        attributes = cupy.cuda.Device(number).attributes
        capability = divmod(int(cupy.cuda.Device(number).compute_capability), 10)
        if capability < (7, 5):
            raise CudaUnavailable(
                "card {} is sm_{}{}, older than sm_75".format(number, *capability)
            )
        self.limits = Limits(
            capability=capability,
            multiprocessors=attributes["MultiProcessorCount"],
            threads=attributes["MaxThreadsPerMultiProcessor"],
            shared_bytes=attributes["MaxSharedMemoryPerBlockOptin"],
        )

    @cached_property
    def cublas(self) -> Any:
        # Only this form of import makes CuPy look for a cuBLAS that is off the loader's path.
        from cupy_backends.cuda.libs import cublas

        return cublas

    def describe(self) -> dict[str, str]:
        runtime = self.xp.cuda.runtime
        properties = runtime.getDeviceProperties(self.number)
        versions = {"driver": runtime.driverGetVersion(), "runtime": runtime.runtimeGetVersion()}
        return {
            "card": properties["name"].decode(),
            "architecture": "sm_{}{}".format(*self.limits.capability),
            "memory": f"{properties['totalGlobalMem'] / 2**30:.1f} GiB",
            **{name: f"CUDA {v // 1000}.{v % 1000 // 10}" for name, v in versions.items()},
            "cupy": self.xp.__version__,
        }

    def launch(self, launch: Launch, *arguments: Any) -> None:
        """On the current stream. An int goes as a 64-bit integer, so 0 is also a null pointer."""
        function = self._functions.get(launch.kernel)
        if function is None:
            module = self.xp.RawModule(
                code=source_of(launch.file),
                options=("-std=c++17",),
                name_expressions=[launch.kernel],
            )
            function = module.get_function(launch.kernel)
            self._functions[launch.kernel] = function
        if launch.shared_bytes > 48 << 10 and launch.kernel not in self._enlarged:
            # Only a ceiling: each launch is charged for what it asks.
            function.max_dynamic_shared_size_bytes = self.limits.shared_bytes
            self._enlarged.add(launch.kernel)
        function(launch.blocks, (launch.threads,), arguments, shared_mem=launch.shared_bytes)

    def gemm(
        self,
        sizes: tuple[int, int, int, int],
        a: Operand,
        b: Operand,
        c: Operand,
        scale: Array | None,
        accumulate: bool,
    ) -> None:
        """C (+)= scale · A B for (m, n, k, batches), summed in C's type and never through TF32."""
        (m, n, k, batches), dtype, cublas = sizes, c.array.dtype, self.cublas
        if scale is None:
            mode, factors = cublas.CUBLAS_POINTER_MODE_HOST, np.array([1, accumulate], dtype)
            alpha, beta = factors.ctypes.data, factors.ctypes.data + dtype.itemsize
        else:
            mode, factors = cublas.CUBLAS_POINTER_MODE_DEVICE, self.xp.full(1, accumulate, dtype)
            alpha, beta = scale.data.ptr, factors.data.ptr

        def passed(matrix: Operand) -> tuple[int, ...]:
            fields = (matrix.array.data.ptr, _cuda_type(matrix.array.dtype), matrix.leading)
            return fields if batches == 1 else (*fields, matrix.batch_stride)

        handle = self.xp.cuda.device.get_cublas_handle()  # one a thread; CuPy sets its stream
        operations = [cublas.CUBLAS_OP_T if x.transposed else cublas.CUBLAS_OP_N for x in (a, b)]
        shared = (handle, *operations, m, n, k, alpha, *passed(a), *passed(b), beta, *passed(c))
        compute = cublas.CUBLAS_COMPUTE_64F if dtype.itemsize == 8 else cublas.CUBLAS_COMPUTE_32F
        previous_mode = cublas.getPointerMode(handle)
        cublas.setPointerMode(handle, mode)
        try:
            if batches == 1:
                cublas.gemmEx(*shared, compute, cublas.CUBLAS_GEMM_DEFAULT)
            else:
                cublas.gemmStridedBatchedEx(*shared, batches, compute, cublas.CUBLAS_GEMM_DEFAULT)
        finally:
            cublas.setPointerMode(handle, previous_mode)

    def checking(self) -> AbstractContextManager[Any]:
        """Make failed factorisations raise, as NumPy's do. CuPy would return what it had so far."""
        import cupyx

        return cupyx.errstate(linalg="raise")

    def cholesky(self, A: Array) -> Callable[[Array], Array]:
        from cupyx.scipy.linalg import solve_triangular

        with self.checking():
            upper = self.xp.linalg.cholesky(A).T  # in Fortran order, which a solve need not copy
        return lambda v: solve_triangular(upper, solve_triangular(upper, v, trans="T"))

    def pinned(self, size: int) -> np.ndarray:
        """Bytes of host memory that the card can read by itself."""
        return np.frombuffer(self.xp.cuda.alloc_pinned_memory(size), np.uint8, size)

    def send(self, staged: np.ndarray, to: Array) -> Callable[[], None]:
        """Start a copy from pinned memory, and return a function that waits for its end."""
        to.data.copy_from_host_async(staged.ctypes.data, staged.nbytes)
        return self.xp.cuda.get_current_stream().record().synchronize

    @cached_property
    def _copy_stream(self) -> Any:
        """One a card, since memory that is freed on a stream serves only that stream again."""
        return self.xp.cuda.Stream(non_blocking=True)

    @contextmanager
    def copying(self) -> Iterator[None]:
        """Put this thread on this card, and on a stream that runs beside the arithmetic."""
        with self.xp.cuda.Device(self.number), self._copy_stream:
            yield

    def adopt(self, array: Any) -> Array:
        """Any library's device array as CuPy's, ready on the current stream, without a copy."""
        if not isinstance(array, self.xp.ndarray):
            array = self.xp.from_dlpack(array.detach() if is_tensor(array) else array)
        if array.size and array.device.id != self.number:
            raise ValueError(
                f"an array is on card {array.device.id}, the work on card {self.number}"
            )
        return array

    def like(self, result: Array, original: Any) -> Any:
        if is_tensor(original):
            return sys.modules["torch"].from_dlpack(result)
        if (jax := sys.modules.get("jax")) and isinstance(original, jax.Array):
            # XLA needs its buffers aligned, which a view such as db may not be.
            return jax.numpy.from_dlpack(result.copy() if result.data.ptr % 256 else result)
        return result

    @contextmanager
    def hosting(self, array: Any) -> Iterator[None]:
        cuda = self.xp.cuda
        number = int((array.data if is_sparse(array) else array).__dlpack_device__()[1])
        with ExitStack() as stack:
            if number != self.number:
                stack.enter_context(cuda.Device(number))
            if is_tensor(array):
                stream = sys.modules["torch"].cuda.current_stream(number)
                if stream.cuda_stream != cuda.get_current_stream().ptr:
                    stack.enter_context(
                        cuda.Stream.from_external(_ForeignStream(stream.cuda_stream))
                    )
            yield

    def borrowing(self, allocate: Callable[[int], Any]) -> AbstractContextManager[Any]:
        """Take this thread's memory from PyTorch's allocator: `allocate(bytes)` gives a tensor."""
        cuda = self.xp.cuda

        def pointer(size: int) -> Any:
            owner = allocate(size)
            memory = cuda.UnownedMemory(owner.data_ptr(), size, owner, self.number)
            return cuda.MemoryPointer(memory, 0)

        return cuda.using_allocator(pointer)

    def free_bytes(self) -> int:
        return self.xp.cuda.runtime.memGetInfo()[0] + self.xp.get_default_memory_pool().free_bytes()


class _ForeignStream(NamedTuple):
    """The CUDA stream protocol, which the streams of older PyTorch releases lack."""

    pointer: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.pointer


@cache
def _cuda_type(dtype: np.dtype) -> int:
    return _CUDA_TYPES[dtype.name]


@cache
def _device(number: int) -> Device:
    return Device(sys.modules["cupy"], number)


def open_device() -> Device:
    require_card()
    try:
        import cupy
    except ImportError as error:
        raise without_cupy(error) from error
    try:
        return _device(cupy.cuda.runtime.getDevice())
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise CudaUnavailable(f"CuPy {cupy.__version__} cannot use the card: {error}") from error
