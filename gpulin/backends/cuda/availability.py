"""Why there is no card to use, found without CuPy."""

import ctypes
import sys
from functools import cache


class CudaUnavailable(RuntimeError):
    """`needs_cupy` is set if there is an NVIDIA card and only CuPy is missing."""

    def __init__(self, reason: str, needs_cupy: bool = False) -> None:
        super().__init__(reason)
        self.needs_cupy = needs_cupy


@cache
def ask_driver() -> tuple[int, int]:
    """The CUDA version that the driver supports (13000 for 13.0, 0 if none), and its cards."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0, 0
    version, cards = ctypes.c_int(), ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    if driver.cuInit(0) == 0:
        driver.cuDeviceGetCount(ctypes.byref(cards))
    return version.value, cards.value


def require_card() -> None:
    version, cards = ask_driver()
    if not version:
        raise CudaUnavailable("no NVIDIA driver was found")
    if not cards:
        raise CudaUnavailable("the NVIDIA driver sees no card (is CUDA_VISIBLE_DEVICES set?)")


def without_cupy(error: ImportError) -> CudaUnavailable:
    package = "cupy-cuda13x" if ask_driver()[0] >= 13000 else "cupy-cuda12x"
    state = "is not installed" if error.name == "cupy" else f"cannot be imported ({error})"
    return CudaUnavailable(
        f'an NVIDIA card is present but CuPy {state}: pip install "{package}[ctk]"', needs_cupy=True
    )
