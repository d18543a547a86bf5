"""The CUDA backend. Importing it does not import CuPy: opening it does."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gpulin.backends.base import Backend
from gpulin.backends.cuda import device
from gpulin.backends.cuda.availability import CudaUnavailable
from gpulin.backends.cuda.backend import CudaBackend

__all__ = ["CudaUnavailable", "describe", "hosting", "open_backend"]


def open_backend() -> Backend:
    """The backend of the current card. Raises `CudaUnavailable`, which says why there is none."""
    return CudaBackend(device.open_device())


@contextmanager
def hosting(array: Any) -> Iterator[Backend]:
    """The backend, with this device array's card and its owner's current stream made current."""
    with device.open_device().hosting(array):
        yield open_backend()


def describe() -> dict[str, str]:
    """The card and the versions in use, or the reason that there is no card to use."""
    try:
        return device.open_device().describe()
    except CudaUnavailable as reason:
        return {"unavailable": str(reason)}
