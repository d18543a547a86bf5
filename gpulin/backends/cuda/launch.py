"""One function for each of the kernels that work on scores, sums and segments."""

from typing import NamedTuple

import numpy as np

from gpulin.backends.cuda.device import Device
from gpulin.backends.cuda.plan import rows as plan
from gpulin.backends.cuda.plan.limits import ceil_div, power_of_two
from gpulin.losses import Array, Targets

FLOAT64 = np.dtype(np.float64)

TARGETS = np.dtype(
    [(name, np.uint64) for name in ("labels", "weights", "table", "cost")]
    + [("label_bytes", np.int64), ("cost_by_row", np.int64), ("parameter", np.float64)]
)
"""Field for field, `Targets` in rows.cuh."""


def or_null(array: Array | None) -> Array | int:
    return 0 if array is None else array


def row_stride(A: Array) -> int:
    """In values. An axis of length 1 may carry any stride."""
    return A.strides[0] // A.itemsize if len(A) > 1 else A.shape[1]


def has_adjacent_columns(A: Array) -> bool:
    """Whether each row is contiguous, and the rows ascend without overlapping."""
    return (A.shape[1] == 1 or A.strides[1] == A.itemsize) and row_stride(A) >= A.shape[1]


def alignment(A: Array) -> int:
    """The largest power of two, up to 16, that divides the address and the size of every row."""
    bits = A.data.ptr | row_stride(A) * A.itemsize | A.shape[1] * A.itemsize | 16
    return bits & -bits


def kernel_ready(device: Device, targets: Targets, dtype: np.dtype) -> Targets:
    """The same targets, contiguous and of the types that kernels read. Usually no copy."""
    contiguous = device.xp.ascontiguousarray
    y = targets.y
    y = contiguous(y, None if y.dtype == np.int32 else np.int64)
    weights, table, cost = (
        None if array is None else contiguous(array, dtype)
        for array in (targets.weights, targets.table, targets.cost)
    )
    return Targets(y, weights, table, cost, targets.cost_by_row)


def packed(targets: Targets | None, parameter: float) -> np.ndarray:
    """The struct holds bare addresses: `targets` must outlive the launch call."""
    if targets is None:
        return np.zeros(1, TARGETS)
    arrays = (targets.y, targets.weights, targets.table, targets.cost)
    addresses = (0 if array is None else array.data.ptr for array in arrays)
    return np.array([(*addresses, targets.y.itemsize, targets.cost_by_row, parameter)], TARGETS)


def _layout(A: Array) -> tuple[int, int]:
    """In values: between rows, and between the two parts of a row, or 0 if it has one."""
    if A.ndim < 3:
        return (row_stride(A) if A.ndim == 2 else 1), 0
    second = A.strides[1] // A.itemsize if A.shape[1] > 1 else 0
    return (A.strides[0] // A.itemsize if len(A) > 1 else second + A.shape[2]), second


def score_rows(
    device: Device,
    loss: str,
    parameter: float,
    S: Array,
    bias: Array | None,
    targets: Targets | None,
    values: Array | None,
    out: Array,
) -> None:
    """Evaluate a loss on scores S, which are (n, K), or (n, 2, K) terms to be added.

    `out` is for the weighted slopes, either laid out as S is or as (n, parts, K) in bfloat16, or it
    is (n,) in int64, for each row's class of positive slope.
    """
    n, K, (stride, second) = len(S), S.shape[-1], _layout(S)
    has_table = targets is not None and targets.table is not None
    launch, held = plan.score_rows(device.limits, loss, S.dtype, out.dtype, n, stride, has_table)
    inputs = (S, stride, second, n, K, min(held, K), or_null(bias), packed(targets, parameter))
    device.launch(launch, *inputs, or_null(values), out, *_layout(out))


def column_sums(
    device: Device, A: Array, out: Array, accumulate: bool, whole: bool = False
) -> None:
    """Add the rows of A to the contiguous `out`, or without `accumulate` replace it by them."""
    rows, columns = A.shape
    launch, lanes, group_rows = plan.column_sums(
        device.limits, A.dtype, out.dtype, rows, columns, whole
    )
    inputs = (A, row_stride(A), rows, columns, lanes, group_rows)
    if group_rows == rows:
        device.launch(launch, *inputs, int(accumulate), out)
    else:
        partials = device.xp.empty((launch.blocks[1], columns), FLOAT64)
        device.launch(launch, *inputs, 0, partials)
        column_sums(device, partials, out, accumulate, whole=True)


class Segments(NamedTuple):
    """A sparse matrix: segment s holds entries offsets[s] to offsets[s + 1]."""

    offsets: Array
    indices: Array  # in the dtype of the offsets
    values: Array
    places: Array | None = None  # the row that each segment is added to; else it replaces its own


def segment_sums(
    device: Device,
    segments: Segments,
    D: Array,
    out: Array,
    usual_entries: int,
    *,
    cut: bool,
    squared: bool = False,
) -> None:
    """out = segments · D. With `cut`, long segments are shared out; the offsets must start at 0."""
    offsets, indices, values, places = segments
    count, columns = len(offsets) - 1, D.shape[1]
    types = (indices.dtype, values.dtype, D.dtype, out.dtype)
    aligned = alignment(D) == 16 and out.data.ptr % 16 == 0
    shape = plan.segment_sums(types, columns, aligned, power_of_two(usual_entries))
    piece = plan.piece_entries(device.limits, len(indices), columns * out.itemsize) if cut else 0
    pieces = ceil_div(len(indices), piece) if cut else 0
    partials = device.xp.empty((pieces, columns), out.dtype) if pieces > 1 else 0
    inputs = (offsets, count, indices, values, int(squared), D, row_stride(D), columns)
    outputs = (partials, or_null(places), out)
    if pieces > 1:
        # A piece is long, whatever the usual segment is.
        wide = shape._replace(entry_lanes=32 // shape.column_lanes)
        lanes = (wide.column_lanes, wide.entry_lanes)
        device.launch(wide.launch(pieces), *inputs, *lanes, piece, pieces, *outputs)
    lanes = (shape.column_lanes, shape.entry_lanes)
    device.launch(shape.launch(count), *inputs, *lanes, piece, 0, *outputs)
