"""Checks on X."""

from typing import Any

import numpy as np

from gpulin.arrays import host_view, is_on_device, is_sparse, is_tensor


def check_features(X: Any, name: str = "X") -> Any:
    """X as a 2-D numeric array or CSR matrix, where it already lives. Its entries are not read."""
    if type(X) is not np.ndarray or X.dtype.kind not in "fiub":
        X = _as_array(X, name)
    return check_shape(X, name)


def check_shape(X: Any, name: str = "X") -> Any:
    if len(X.shape) != 2:
        raise ValueError(
            f"{name} must have one row an example, but its shape is {tuple(X.shape)}. Reshape your "
            f"data with {name}.reshape(-1, 1) for one feature or {name}.reshape(1, -1) for one row."
        )
    if not X.shape[0]:
        raise ValueError(f"{name} has no rows: 0 sample(s) (shape={tuple(X.shape)})")
    if not X.shape[1]:
        raise ValueError(
            f"{name} has 0 feature(s) (shape={tuple(X.shape)}) while a minimum of 1 is required."
        )
    return X


def _as_array(X: Any, name: str) -> Any:
    if np.ma.isMaskedArray(X) and np.ma.is_masked(X):
        raise ValueError(f"{name} has masked entries; fill them or drop their rows")
    if "complex" in str(getattr(X, "dtype", "")):
        raise ValueError(f"Complex data not supported: {name} has dtype {X.dtype}")
    if is_sparse(X):
        if X.ndim != 2 or (X.format == "csr" and X.has_canonical_format):
            return X
        X = X.copy() if X.format == "csr" else X.tocsr()
        X.sum_duplicates()
        return X
    if is_on_device(X):
        return X
    if is_tensor(X) or str(getattr(X, "dtype", "")) == "bfloat16":
        return host_view(X)

    from sklearn.utils import check_array

    sizes = {"ensure_min_samples": 0, "ensure_min_features": 0}
    try:
        return check_array(
            X, accept_sparse="csr", ensure_all_finite=False, ensure_2d=False, allow_nd=True, **sizes
        )
    except ValueError as error:
        raise ValueError(f"{name} must hold only numbers{_text_columns(X)}: {error}") from error


def _text_columns(X: Any) -> str:
    dtypes = X.dtypes.items() if hasattr(X, "iloc") and X.ndim == 2 else ()
    names = [repr(column) for column, dtype in dtypes if dtype.kind not in "fiub"]
    return f" (see column {', '.join(names)})" if names else ""


def column_names(X: Any) -> np.ndarray | None:
    """A data frame's column names, if they are all text."""
    columns = getattr(X, "columns", None)
    if columns is None or not all(isinstance(column, str) for column in columns):
        return None
    return np.array(list(columns), dtype=object)
