"""Checks on X."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from gpulin.arrays import host_view, is_on_device, is_sparse, is_tensor
from gpulin.inputs.frames import column_names as column_names
from gpulin.inputs.frames import column_of, feature_labels, headings, stacked, vector_widths


class NotFinite(ValueError):
    """A NaN or infinity, found where only the number of its column is known."""

    def __init__(self, fault: str, column: int) -> None:
        super().__init__(fault, column)

    def __str__(self) -> str:
        return "{}, column {!r}".format(*self.args)


@contextmanager
def naming_columns(X: Any) -> Iterator[None]:
    """Give a `NotFinite` the name that its column has in X, a frame or `Candidates`."""
    try:
        yield
    except NotFinite as error:
        fault, column = error.args
        labels = feature_labels(X) or getattr(X, "feature_names", None)
        if labels is not None:
            error.args = fault, labels[column]
        raise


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
    if (labels := headings(X)) is not None:
        return _frame_as_array(X, labels, name)
    if hasattr(X, "__array__"):
        X = stacked(X, name)
    try:
        return _numeric(X)
    except ValueError as error:
        raise ValueError(f"{name} must hold only numbers: {error}") from error


def _frame_as_array(frame: Any, labels: list[Any], name: str) -> Any:
    if not vector_widths(frame):
        with suppress(TypeError, ValueError):  # the columns, one at a time, will show which
            return _numeric(frame)
    blocks = []
    for j, label in enumerate(labels):
        cells = stacked(column_of(frame, j), f"column {label!r} of {name}")
        try:
            if cells.dtype.kind in "Mm":
                raise TypeError(f"its type is {cells.dtype}")
            blocks.append(_numeric(cells.astype(object) if cells.dtype.kind == "U" else cells))
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{name} must hold only numbers (see column {label!r}): {error}"
            ) from error
    return np.column_stack(blocks) if blocks else np.empty((len(frame), 0))


def _numeric(X: Any) -> Any:
    from sklearn.utils import check_array

    sizes = {"ensure_min_samples": 0, "ensure_min_features": 0}
    array = check_array(
        X, accept_sparse="csr", ensure_all_finite=False, ensure_2d=False, allow_nd=True, **sizes
    )
    # scikit-learn converts objects only if X says that it has them, which an Arrow table does not.
    return array.astype(np.float64) if array.dtype == object else array
