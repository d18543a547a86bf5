"""Which backend runs a job."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from gpulin.arrays import is_on_device
from gpulin.backends import cuda
from gpulin.backends.base import Backend
from gpulin.backends.numpy import NUMPY

NAMES = ("auto", "cuda", "numpy")

WORTH_A_GPU = 1 << 24
"""Multiply-adds in a pass. A CPU does fewer in about the time that a GPU takes to launch them."""


def requested(name: str) -> str:
    source = "backend"
    if name == "auto":
        source, name = "GPULIN_BACKEND", os.environ.get("GPULIN_BACKEND") or "auto"
    if name not in NAMES:
        raise ValueError(f"{source} must be one of {', '.join(NAMES)}; got {name!r}")
    return name


def choose(name: str, work: float) -> Backend:
    """The backend for data in host memory, with `work` multiply-adds in a pass."""
    name = requested(name)
    if name == "cuda":
        return cuda.open_backend()
    # A small job does not wait for CuPy to be imported.
    if name == "auto" and (work >= WORTH_A_GPU or not _has_cupy()):
        try:
            gpu = cuda.open_backend()
        except cuda.CudaUnavailable as reason:
            if reason.needs_cupy:
                _warn_once(f"gpulin is using the CPU: {reason}")
        else:
            return gpu if work >= WORTH_A_GPU else NUMPY
    return NUMPY


@contextmanager
def running(X: Any, for_host_data: Backend) -> Iterator[Backend]:
    """The backend of X's own card and stream if it is on one, else `for_host_data`."""
    if is_on_device(X):
        with cuda.hosting(X) as backend:
            yield backend
    else:
        yield for_host_data


@contextmanager
def working(backend: Backend) -> Iterator[None]:
    """Around a solver's calls. Trial steps may overflow; it sees that and steps back."""
    with backend.working(), np.errstate(all="ignore"):
        yield


@cache
def _has_cupy() -> bool:
    return find_spec("cupy") is not None


@cache
def _warn_once(message: str) -> None:
    warnings.warn(message, stacklevel=2)
