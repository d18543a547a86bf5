"""What an array is and where it lives, whichever library made it."""

import sys
from typing import Any

import numpy as np

_DLPACK_CUDA = (2, 13)  # kDLCUDA and kDLCUDAManaged


def is_on_device(array: Any) -> bool:
    """Whether this is a dense or sparse array in GPU memory."""
    if is_sparse(array):
        array = array.data
    if isinstance(array, getattr(sys.modules.get("pyarrow"), "Array", ())):
        return False  # asked for its device, one of text, lists or nulls raises
    locate = getattr(array, "__dlpack_device__", None)
    return locate is not None and int(locate()[0]) in _DLPACK_CUDA


def is_sparse(array: Any) -> bool:
    """SciPy's or CuPy's."""
    return hasattr(array, "tocsr")


def is_tensor(array: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def is_dask(array: Any) -> bool:
    module = sys.modules.get("dask.array")
    return isinstance(array, getattr(module, "Array", ()))


def host_view(array: Any) -> np.ndarray:
    """Any array in host memory as a NumPy array."""
    if is_tensor(array):
        array = array.detach()
        if array.dtype == (torch := sys.modules["torch"]).bfloat16:
            import ml_dtypes  # slow to import, and seldom needed

            return array.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return np.asarray(array)


def on_host(array: Any) -> Any:
    """Any array, list or sparse matrix in host memory."""
    if not is_on_device(array):
        return array if is_sparse(array) else host_view(array)
    if is_tensor(array):
        return host_view(array.detach().cpu())
    if not hasattr(array, "get"):  # JAX's
        return np.asarray(array)
    return array.get()


def arithmetic_dtype(stored: np.dtype) -> np.dtype:
    """float32 for what it holds exactly (16-bit types, bytes, flags), else float64."""
    narrow = stored.itemsize <= 2 or stored == np.float32
    return np.dtype(np.float32 if narrow else np.float64)


def is_short_float(dtype: np.dtype) -> bool:
    return dtype.itemsize == 2 and dtype.kind in "fV"  # bfloat16's kind is V
