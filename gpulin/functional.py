"""The kernels, called directly. Each runs where its input lives, on the caller's stream."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpulin.arrays import arithmetic_dtype, host_view, is_on_device, is_short_float, on_host
from gpulin.backends.base import Backend
from gpulin.backends.numpy import NUMPY
from gpulin.backends.select import running
from gpulin.inputs.features import check_features
from gpulin.inputs.labels import check_cost, check_weights, numbers
from gpulin.losses import Array, Targets, loss_named, require_cost_applies
from gpulin.shards.placing import require_finite


def loss_and_grad(
    X: Any,
    y: Any,
    W: Any,
    b: Any = None,
    *,
    loss: str = "softmax",
    sample_weight: Any = None,
    cost: Any = None,
) -> tuple[Any, Any, Any]:
    """The weighted sum of losses at scores XWᵀ + b, without penalty, and its gradients dW and db.

    y holds indices 0..K-1 and W is K×d. The arithmetic is float64 for float64 X and wide integers,
    and float32 otherwise. A W of X's own 16-bit type is used as it is, which is the quickest.
    """
    row_loss, X = loss_named(loss), check_features(X)
    with running(X, NUMPY) as backend, np.errstate(all="ignore"):
        matrix = backend.matrix(X)
        (n, d), dtype = matrix.shape, arithmetic_dtype(matrix.dtype)
        W = _placed(backend, W)
        if not (is_short_float(W.dtype) and W.dtype == matrix.dtype):
            W = W.astype(dtype, copy=False)
        if W.ndim != 2 or W.shape[1] != d:
            raise ValueError(f"W must be K×{d} for X's {d} features, but its shape is {W.shape}")
        b = None if b is None else _vector(backend, b, "b", len(W), dtype)
        targets = _targets(backend, loss, y, n, len(W), cost, dtype)
        if sample_weight is not None:
            weights = (
                sample_weight if is_on_device(sample_weight) else check_weights(sample_weight, n)
            )
            targets = replace(targets, weights=_vector(backend, weights, "sample_weight", n, dtype))
        value, dW, db = matrix.loss_and_grad(row_loss, targets, W, b)
        # Kernels turn any bad input into a NaN, so that good input needs no pass of its own.
        if not np.isfinite(float(value)) or (backend is NUMPY and not np.isfinite(dW).all()):
            check_class_indices(backend.get(targets.y), max(len(W), 2))
            check_weights(targets.weights, n)
            numbers(W.astype(dtype), "W"), numbers(0 if b is None else b, "b")
            require_finite(backend, matrix)
            raise ValueError(f"X and W are so large that the loss overflows {dtype}")
        return backend.like(value, X), backend.like(dW, X), backend.like(db, X)


def score_loss_and_grad(
    S: Any, y: Any, *, loss: str = "softmax", cost: Any = None, out: Any = None
) -> tuple[Any, Any]:
    """Each row's loss at the n×K scores S, and the gradient dS. `out` receives dS, and may be S."""
    row_loss, original = loss_named(loss), check_features(S, "S")
    with running(original, NUMPY) as backend, np.errstate(all="ignore"):
        xp, S = backend.xp, backend.put(original)
        S = xp.ascontiguousarray(S, arithmetic_dtype(S.dtype))
        targets = _targets(backend, loss, y, len(S), S.shape[1], cost, S.dtype)
        given = None if out is None else _output(backend, out, S.shape, is_on_device(original))
        direct = given is not None and given.dtype == S.dtype and given.flags.c_contiguous
        slopes = given if direct else xp.empty_like(S)
        if backend is NUMPY and not all(
            backend.map(_all_finite, np.array_split(S, S.size // 2**18 + 1))
        ):
            raise ValueError("S contains NaN or infinity")
        values = backend.row_loss(row_loss, S, targets, slopes)
        if backend is not NUMPY and np.isnan(float(values.max())):
            check_class_indices(backend.get(targets.y), max(S.shape[1], 2))
            raise ValueError("S contains NaN or infinity")
        if given is not None and not direct:
            given[...] = slopes
        return backend.like(values, original), backend.like(
            slopes, original
        ) if out is None else out


def _all_finite(array: np.ndarray) -> bool:
    return bool(np.isfinite(array).all())


def _placed(backend: Backend, array: Any, dtype: Any = None) -> Array:
    stays = backend is not NUMPY and is_on_device(array)
    placed = backend.put(array if stays else on_host(array))
    return placed if dtype is None else placed.astype(dtype, copy=False)


def _vector(backend: Backend, array: Any, name: str, length: int, dtype: Any = None) -> Array:
    placed = _placed(backend, array, dtype)
    if placed.shape != (length,):
        raise ValueError(f"{name} must have length {length}, but its shape is {placed.shape}")
    return backend.xp.ascontiguousarray(placed)


def _targets(backend: Backend, loss: str, y: Any, n: int, K: int, cost: Any, dtype: Any) -> Targets:
    row_loss = loss_named(loss)
    if 1 + row_loss.coupled > K:
        raise ValueError(f"the loss {loss!r} needs at least two classes, but K is {K}")
    if backend is NUMPY or not is_on_device(y):
        y = on_host(y)
        check_class_indices(y, max(K, 2))
    labels = _vector(backend, y, "y", n)
    if labels.dtype not in (np.int32, np.int64):
        if labels.dtype.kind not in "iub":
            check_class_indices(backend.get(labels), max(K, 2))
        labels = labels.astype(np.int64)
    require_cost_applies(loss, cost)
    margins = check_cost(cost, K)
    if margins is None or row_loss.cost_sets != "margins":
        return Targets(labels)
    return Targets(labels, cost=backend.put(np.ascontiguousarray(margins, dtype)))


def check_class_indices(y: np.ndarray, labels: int) -> None:
    if y.dtype.kind not in "iub" and (y.dtype.kind != "f" or (y % 1 != 0).any()):
        raise ValueError("y must hold class indices, which are whole numbers")
    top = labels - 1
    if y.size and (y.min() < 0 or y.max() > top):
        row = int(np.argmax((y < 0) | (y > top)))
        raise ValueError(
            f"y is out of range in row {row}: {int(y.flat[row])} is not from 0 to {top}"
        )


def _output(backend: Backend, out: Any, shape: tuple[int, ...], on_device: bool) -> Array:
    if not hasattr(out, "shape") or is_on_device(out) != on_device:
        raise ValueError("out must be an array in the same memory as S, host or device")
    given = backend.put(out if on_device else host_view(out))
    if given.shape != shape or given.dtype.kind not in "fV":
        raise ValueError(
            f"out must be floating-point with S's shape {shape}; got {given.dtype} {given.shape}"
        )
    return given
