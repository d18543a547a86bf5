"""One function for each of the kernels that work on scores, sums and segments."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpulin.backends.cuda.device import Device
from gpulin.backends.cuda.plan import products, rows, sums
from gpulin.backends.cuda.plan.job import CHOICES, Job
from gpulin.backends.cuda.plan.limits import Launch, ceil_div, power_of_two, round_up
from gpulin.losses import Array, Loss, Targets

TARGETS = np.dtype(
    [(name, np.uint64) for name in ("labels", "weights", "table", "cost")]
    + [(name, np.int64) for name in ("label_bytes", "cost_by_row", "centring")]
    + [("parameter", np.float64), ("least_weight", np.float32), ("padding", np.float32)]
)
"""Field for field, `Targets` in rows.cuh."""

BFLOAT_BITS = np.dtype(np.uint16)
"""Holds bfloat16 parts, which float32 X needs too, without the package that names that type."""

SIX_WORDS = np.dtype([(f"word{place}", np.uint64) for place in range(6)])
"""For a struct of six pointers and sizes."""


def or_null(array: Array | None) -> Array | int:
    return 0 if array is None else array


def _address(array: Array | None) -> int:
    return 0 if array is None else array.data.ptr


def row_stride(A: Array) -> int:
    """In values. An axis of length 1 may carry any stride."""
    return A.strides[0] // A.itemsize if len(A) > 1 else A.shape[1]


def has_adjacent_columns(A: Array) -> bool:
    """Whether each row is contiguous, and the rows ascend without overlapping."""
    return (A.shape[1] == 1 or A.strides[1] == A.itemsize) and row_stride(A) >= A.shape[1]


def alignment(A: Array) -> int:
    """The largest power of two, up to 16, that divides the address and the size of every row; 0 if
    a row's entries are not adjacent."""
    if not has_adjacent_columns(A):
        return 0
    bits = A.data.ptr | row_stride(A) * A.itemsize | A.shape[1] * A.itemsize | 16
    return bits & -bits


def aligned(device: Device, A: Array, dtype: np.dtype) -> Array:
    """Contiguous, in this type, and at a multiple of 16 bytes. Usually no copy."""
    A = device.xp.ascontiguousarray(A, dtype)
    return A.copy() if A.data.ptr % 16 else A


def padded(device: Device, A: Array, rows: int, columns: int) -> Array:
    """A, at the top left of zeros."""
    if A.shape == (rows, columns):
        return aligned(device, A, A.dtype)
    whole = device.xp.zeros((rows, columns), A.dtype)
    whole[: len(A), : A.shape[1]] = A
    return whole


def kernel_ready(device: Device, loss: Loss, targets: Targets, dtype: np.dtype) -> Targets:
    """What this loss reads, contiguous and of the types that kernels take. Usually no copy."""
    contiguous, y = device.xp.ascontiguousarray, targets.y
    floats = targets.with_table(loss.table).converted(lambda array: contiguous(array, dtype))
    return replace(floats, y=contiguous(y, None if y.dtype == np.int32 else np.int64))


def packed(loss: Loss, targets: Targets, centring: bool = False) -> np.ndarray:
    """The struct holds bare addresses: `targets` must outlive the launch call."""
    table = getattr(targets, loss.table) if loss.table else None
    addresses = map(_address, (targets.y, targets.weights, table, targets.cost))
    scalars = (targets.y.itemsize, targets.cost_by_row, centring, loss.parameter)
    least_weight = -np.inf if targets.signed_weights else 0
    return np.array([(*addresses, *scalars, least_weight, 0)], TARGETS)


class Evaluated(NamedTuple):
    """What a kernel leaves of a chunk's rows. In a pass the sums have a row for each block."""

    out: Array  # slopes as they are, (n, padded K); in bfloat16, (n, parts, padded K); or choices
    values: Array = None
    bias_sums: Array = None
    totals: Array = None

    @classmethod
    def of_pass(cls, device: Device, job: Job, launch: Launch, out: Array, K: int) -> "Evaluated":
        (blocks,), empty = launch.blocks, device.xp.empty
        bias_sums = None if out.ndim == 1 else empty((blocks, K), job.dtype)
        return cls(out, None, bias_sums, empty(blocks, np.float64))

    def packed(self, first_row: int) -> np.ndarray:
        """Field for field, `RowOutputs` in register_row.cuh."""
        return np.array([(*map(_address, self), self.out.shape[-1], first_row)], SIX_WORDS)


def room_for_slopes(device: Device, n: int, K: int, parts: int) -> Array:
    """The padding may be left as it comes: it reaches only rows of dW that are dropped."""
    if parts == CHOICES:
        return device.xp.empty(n, np.int64)
    if parts:
        return device.xp.empty((n, parts, round_up(K, 8)), BFLOAT_BITS)
    return device.xp.empty((n, round_up(K, 8)), np.float32)


def score_rows(
    device: Device,
    job: Job,
    S: Array,
    K: int,
    targets: np.ndarray,
    bias: Array | None = None,
    parts: int = 0,
    first_row: int = 0,
    alone: Evaluated | None = None,
) -> Evaluated:
    """Evaluate the job's loss on the first K columns of S, which is contiguous and aligned.

    In a pass, slopes that are not split replace the scores. Otherwise all goes to `alone`.
    """
    n, stride = S.shape
    kernel = rows.score_rows(
        device.limits,
        job.struct,
        S.dtype,
        K,
        parts=parts,
        padded=stride * S.itemsize % 16 == 0,
        in_pass=alone is None,
        reads_more=job.table or job.costs,
    )
    launch, results = kernel.launch(n), alone
    if results is None:
        out = room_for_slopes(device, n, K, parts) if parts else S
        results = Evaluated.of_pass(device, job, launch, out, K)
    device.launch(launch, S, stride, n, K, or_null(bias), targets, results.packed(first_row))
    return results


def finish_pass(device: Device, accumulate: bool, *pairs: tuple[Array, Array]) -> None:
    """For each of dW, db and the loss: contiguous partial sums or None, and their total."""
    structs, blocks = [], 0
    for parts, out in pairs:
        fields = (0,) * 6
        if parts is not None:
            count = parts.size // out.size
            lanes = sums.column_lanes(count, out.size, out.itemsize)
            fields = (
                parts.data.ptr,
                out.data.ptr,
                count,
                out.size,
                lanes,
                ceil_div(out.size, lanes),
            )
        structs.append(np.array([fields], SIX_WORDS))  # `ColumnSums` in finish_pass.cu
        blocks += fields[-1]
    if blocks:
        device.launch(sums.finish_pass(pairs[0][1].dtype, blocks), *structs, int(accumulate))


class Parts(NamedTuple):
    """A matrix as a sum of 16-bit parts: (rows, parts, columns padded to a multiple of 8)."""

    array: Array
    unscale: Array | None = None  # on the device; what the parts must be multiplied by


def split_values(
    device: Device, A: Array, parts: int, halves: bool, rows: int, first_row: int = 0
) -> Parts:
    """float32 A in bfloat16 or float16 parts, and in `rows` rows: those past A's own are zeros."""
    xp = device.xp
    source = (A, A.strides[0] // A.itemsize, A.strides[1] // A.itemsize, *A.shape)
    largest = unscale = None
    if halves:
        largest, unscale = xp.zeros(1, np.float32), xp.empty(1, np.float32)
        device.launch(products.largest_magnitude(device.limits, *A.shape), *source, largest)
    out = xp.empty((rows, parts, round_up(A.shape[1], 8)), np.float16 if halves else BFLOAT_BITS)
    launch = products.split_values("Half" if halves else "BFloat", rows, A.shape[1])
    device.launch(launch, *source, rows, parts, first_row, or_null(largest), or_null(unscale), out)
    return Parts(out, unscale)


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
    """out = segments · D, which is aligned. With `cut`, long segments are shared out, and the
    offsets must start at 0."""
    offsets, indices, values, places = segments
    count, columns = len(offsets) - 1, D.shape[1]
    types = (indices.dtype, values.dtype, out.dtype)
    shape = sums.segment_sums(types, columns, power_of_two(usual_entries))
    piece = sums.piece_entries(device.limits, len(indices), columns * out.itemsize) if cut else 0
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
