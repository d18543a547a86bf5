"""Row-major products through column-major cuBLAS, which sees every matrix as its transpose."""

from gpulin.arrays import arithmetic_dtype
from gpulin.backends.cuda.device import Device, Operand
from gpulin.backends.cuda.launch import has_adjacent_columns, row_stride
from gpulin.backends.cuda.plan.limits import ceil_div
from gpulin.losses import Array


def is_readable(A: Array) -> bool:
    """Whether cuBLAS, whose sizes are 32-bit, can take this matrix where it lies."""
    return _is_row_major(A) or _is_row_major(A.T)


def _is_row_major(A: Array) -> bool:
    return has_adjacent_columns(A) and row_stride(A) < 2**31


def _transpose(A: Array, batch_stride: int = 0) -> Operand:
    if _is_row_major(A):
        return Operand(A, False, row_stride(A), batch_stride)
    return Operand(A, True, row_stride(A.T), batch_stride)


def multiply(
    device: Device, A: Array, B: Array, out: Array, scale: Array | None, accumulate: bool = False
) -> None:
    """out (+)= scale · A B, formed as Bᵀ Aᵀ. `out` has adjacent columns."""
    (m, k), n = A.shape, B.shape[1]
    result = Operand(out, False, row_stride(out), 0)
    device.gemm((n, m, k, 1), _transpose(B), _transpose(A), result, scale, accumulate)


def sliced_adjoint(
    device: Device, slopes: Array, X: Array, scale: Array | None, step: int
) -> Array:
    """scale · slopesᵀX for each slice of `step` rows."""
    (rows, outputs), d = slopes.shape, X.shape[1]
    partials = device.xp.empty((ceil_div(rows, step), outputs, d), arithmetic_dtype(X.dtype))
    if whole := rows // step:
        left = _transpose(X[:step], step * X.strides[0] // X.itemsize)
        right = _transpose(slopes[:step].T, step * slopes.strides[0] // slopes.itemsize)
        # A batch is addressed from its first matrix, but the arrays given are the whole of it.
        operands = (left._replace(array=X), right._replace(array=slopes))
        result = Operand(partials, False, d, outputs * d)
        device.gemm((d, outputs, step, whole), *operands, result, scale, False)
    if rows % step:
        multiply(device, slopes[whole * step :].T, X[whole * step :], partials[whole], scale)
    return partials
