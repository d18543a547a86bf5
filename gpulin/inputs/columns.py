"""Labels and weights that have a column for each model, or for each label of a multi-label y."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import scipy.sparse

from gpulin.arrays import is_sparse, on_host
from gpulin.inputs.frames import column_names, column_of, headings


class Columns:
    """A table with a row for each row of X, or one column that stands for them all."""

    def __init__(self, table: Any, name: str, rows: int) -> None:
        self.names = column_names(table)
        if headings(table) is not None:  # each column keeps its own type
            self.shape, self._column = table.shape, lambda m: column_of(table, m)
        elif is_sparse(table):
            by_column = scipy.sparse.csc_array(on_host(table))
            self.shape, self._column = by_column.shape, lambda m: by_column[:, [m]].toarray()[:, 0]
        else:
            array = _array(table)
            self.shape, self._column = array.shape, lambda m: array[:, m].copy()
            table = array
        if len(self.shape) not in (1, 2) or self.shape[0] != rows or 0 in self.shape:
            raise ValueError(
                f"{name} must have shape ({rows},) or ({rows}, M), a row for each of X's; "
                f"got {self.shape}"
            )
        self._whole, self.count = table, self.shape[1] if len(self.shape) == 2 else 1

    def __getitem__(self, m: int) -> Any:
        return self._whole if len(self.shape) == 1 else self._column(m % self.count)

    def title(self, m: int) -> str:
        return str(m) if self.names is None or self.count == 1 else repr(self.names[m])


def _array(table: Any) -> np.ndarray:
    array = on_host(table)
    if np.ma.is_masked(table):
        return np.where(table.mask, np.nan, array.astype(object))
    # In a list of text, NumPy would turn NaN into "nan".
    from_list = array.dtype.kind in "US" and not isinstance(table, np.ndarray)
    return np.array(table, object) if from_list else array


def has_columns(y: Any) -> bool:
    shape = y.shape if hasattr(y, "shape") else on_host(y).shape
    return len(shape) == 2 and shape[1] > 1


def model_count(**counts: int) -> int:
    """Each is 1, or the number of models."""
    several = {name: count for name, count in counts.items() if count != 1}
    if len(set(several.values())) > 1:
        listed = ", ".join(f"{name} has {count}" for name, count in several.items())
        raise ValueError(f"each must have a column for every model, or one for all; but {listed}")
    return next(iter(several.values()), 1)


def flags_and_known(column: Any) -> tuple[np.ndarray, np.ndarray]:
    """Of one label of a multi-label y."""
    values = column.to_numpy(float, na_value=np.nan) if hasattr(column, "iloc") else on_host(column)
    values = np.asarray(values, np.float64)
    flags, known = values == 1, values == values
    if (wrong := known & ~flags & (values != 0)).any():
        row = int(wrong.argmax())
        raise ValueError(
            f"it must hold 0, 1 or NaN for unknown, but has {values[row]:g} in row {row}"
        )
    return flags.astype(np.int32), known


@contextmanager
def blaming(culprit: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{culprit}: {error}") from error
