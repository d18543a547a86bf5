"""A pass on the CPU, in PyTorch's own products and threads.

Those threads spin between its operations. The NumPy backend's would share the cores with them, and
took over three times as long on a layer of 1,000 classes.
"""

import math
from typing import Any

import numpy as np
import torch
from scipy.special import expit, log_expit
from torch import Tensor

from gpulin.backends.numpy import NUMPY
from gpulin.losses import LOSSES, Targets
from gpulin.losses.base import flat_positions
from gpulin.torch.batch import MASKED, Batch, Results

CHUNK_ENTRIES = 1 << 20
"""Scores and features in a chunk that stays in cache."""

TINY_WORK = 1 << 18
"""Multiply-adds in a product that OpenBLAS leaves to one thread. The calls are then most of the
time, and NumPy's cost a third as much as PyTorch's."""


@np.errstate(all="ignore")
def one_pass(batch: Batch, wanted: list[bool], by_row: bool) -> Results:
    (n, d), K, W = batch.X.shape, batch.W.shape[0], batch.W
    W = W.float() if W.dtype.itemsize == 2 else W
    live = _live_rows(batch.weights)
    if n * d * K <= TINY_WORK and live is None:
        return _in_numpy(batch, W, wanted, by_row)
    # Every chunk reads W twice and rewrites dW, so its scores may be nearly as large as they are.
    step = max(CHUNK_ENTRIES // (K + d), min(max(3 * d // 4, 32), 512))
    count = n if live is None else len(live)
    scratch = W.new_empty(min(count, step) * K)
    dX = (W.new_empty if live is None else W.new_zeros)(n, d) if wanted[0] else None
    if n == count <= step:
        values, dW, db = _add_chunk(batch, W, scratch, wanted, dX, None, None)
    else:
        values, db = W.new_zeros(n).numpy(), W.new_zeros(K)
        dW = W.new_zeros(K, d) if wanted[1] else None
        for first in range(0, count, step):
            rows = slice(first, first + step) if live is None else live[first : first + step]
            part = None if dX is None else dX[rows]
            values[rows] = _add_chunk(_rows_of(batch, rows), W, scratch, wanted, part, dW, db)[0]
            if dX is not None and live is not None:
                dX[rows] = part
    return torch.from_numpy(values if by_row else np.asarray(values.sum())), dX, dW, db


def _in_numpy(batch: Batch, weights: Tensor, wanted: list[bool], by_row: bool) -> Results:
    X, W = _features(batch, weights).numpy(force=True), weights.numpy(force=True)
    S = (W @ X.T).T
    if batch.b is not None:
        S += batch.b.numpy(force=True)
    overflows = _overflows(batch, S)
    values = (batch.loss.evaluate(S, _targets(batch)) + overflows) * (factors := _weights(batch))
    S *= factors if isinstance(factors, float) else factors[:, None]
    return (
        torch.from_numpy(values if by_row else np.asarray(np.add.reduce(values))),
        torch.from_numpy(S @ W) if wanted[0] else None,
        torch.from_numpy(S.T @ X) if wanted[1] else None,
        torch.from_numpy(np.add.reduce(S)) if wanted[2] else None,
    )


def _features(batch: Batch, W: Tensor) -> Tensor:
    return batch.X if batch.X.dtype == W.dtype else batch.X.to(W.dtype)


def _weights(batch: Batch) -> np.ndarray | float:
    return batch.weights if isinstance(batch.weights, float) else batch.weights.numpy()


def _targets(batch: Batch) -> Targets:
    soft, cost = (A if A is None else A.numpy() for A in (batch.soft_labels, batch.cost))
    return Targets(batch.y.numpy(), soft_labels=soft, cost=cost)


def _overflows(batch: Batch, S: Any) -> Any:
    """NaN for each row with a score that is not finite, which a hinge could pass over, else 0."""
    return 0 if batch.loss is LOSSES["softmax"] else 0 * np.asarray(S.sum(1))


def _live_rows(weights: Tensor | float) -> np.ndarray | None:
    """Those whose weight is not 0, if any is: padding then costs nothing."""
    return None if isinstance(weights, float) or (A := weights.numpy()).all() else np.flatnonzero(A)


def _rows_of(batch: Batch, rows: slice | np.ndarray) -> Batch:
    tables = {name: getattr(batch, name) for name in ("X", "y", "weights", "soft_labels")}
    return batch._replace(**{name: A[rows] for name, A in tables.items() if torch.is_tensor(A)})


def _add_chunk(
    chunk: Batch,
    W: Tensor,
    scratch: Tensor,
    wanted: list[bool],
    dX: Tensor | None,
    dW: Tensor | None,
    db: Tensor | None,
) -> tuple[np.ndarray, Tensor | None, Tensor | None]:
    """Writes dX, and adds to dW and db if they are given. Returns those, after the rows' losses."""
    X = _features(chunk, W)
    n, K, plain = X.shape[0], W.shape[0], chunk.loss is LOSSES["softmax"]
    # A product is quickest when its threads share out the longer side. Short rows reduce slowly.
    by_class = (K <= 32 and chunk.soft_labels is None) or (plain and n < K)
    S = scratch.as_strided((n, K), (1, n) if by_class else (K, 1))
    unit = 1 / math.log(2) if plain else 1  # exp2 is twice as quick as exp
    if chunk.b is None:
        S.addmm_(X, W.T, beta=0, alpha=unit)
    else:
        torch.addmm(chunk.b, X, W.T, beta=unit, alpha=unit, out=S)

    factors: np.ndarray | float = 1.0
    if chunk.soft_labels is not None:
        values = _soft_cross_entropy(S, chunk.soft_labels)
    elif plain:
        values, factors = _cross_entropy(S, chunk.y.numpy())
    else:
        overflows, slopes = _overflows(chunk, S), S.numpy()
        values = NUMPY.row_loss(chunk.loss, slopes, _targets(chunk), slopes) + overflows
    values *= (weights := _weights(chunk))
    if any(wanted):
        S *= torch.from_numpy(np.asarray(factors * weights, values.dtype).reshape(-1, 1))

    if wanted[1]:
        dW = torch.mm(S.T, X) if dW is None else dW.addmm_(S.T, X)
    if wanted[2]:
        db = S.sum(0) if db is None else db.add_(S.sum(0))
    if dX is not None:
        _write_product(S, W, dX)
    return values, dW, db


def _write_product(S: Tensor, W: Tensor, out: Tensor) -> None:
    """BLAS shares out a product's output. If that is small, threads share the classes instead."""
    (n, K), threads = S.shape, torch.get_num_threads()
    if 16 * n * threads > K:
        torch.mm(S, W, out=out)
        return
    even = K - K % threads
    slopes = S[:, :even].unflatten(1, (threads, -1)).transpose(0, 1)
    torch.sum(slopes @ W[:even].unflatten(0, (threads, -1)), 0, out=out)
    out.addmm_(S[:, even:], W[even:])


# Each of these turns the scores into slopes, and returns the rows' losses.


def _cross_entropy(S: Tensor, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For scores in bits. Also returns a factor that each row's slopes still lack.

    It is the logistic loss of the label against all its rivals together, which keeps the precision
    of a tiny loss.
    """
    flat, label = flat_positions(S.numpy(), y)
    own = flat[label]
    flat[label] = MASKED
    top = S.amax(1, keepdim=True)
    rivals = S.sub_(top).exp2_().sum(1).numpy()
    flat[label] = -rivals
    lead = (top.numpy()[:, 0] - own) * math.log(2) + np.log(rivals)
    # 0·own is NaN where the label's own score has overflowed.
    return 0 * own - log_expit(-lead), expit(lead) / rivals


def _soft_cross_entropy(S: Tensor, soft_labels: Tensor) -> np.ndarray:
    values = torch.linalg.vecdot(torch.log_softmax(S, 1, out=S), soft_labels).neg_()
    S.exp_().sub_(soft_labels)
    return values.numpy()
