"""PyTorch's options as weights on rows, around one pass on the tensors' own device."""

from typing import Any

import torch
from torch import Tensor

from gpulin.functional import check_class_indices
from gpulin.inputs.labels import check_cost, check_weights
from gpulin.losses import loss_named
from gpulin.torch import card, cpu
from gpulin.torch.batch import Batch, Results
from gpulin.torch.smoothing import add_smoothing

_SHORT = (torch.float16, torch.bfloat16)


def arithmetic_type(X: Tensor) -> torch.dtype:
    return torch.float32 if X.dtype == torch.float32 or X.dtype.itemsize <= 2 else torch.float64


def evaluate(
    upstream: Tensor | None,
    X: Tensor,
    W: Tensor,
    b: Tensor | None,
    y: Tensor,
    sample_weight: Tensor | None,
    class_weight: Tensor | None,
    cost: Tensor | None,
    loss: str,
    reduction: str,
    ignore_index: int,
    smoothing: float,
    wanted: list[bool],
) -> Results:
    """For the gradients of each row's own loss, `upstream` is that of whatever used them."""
    if torch.is_autocast_enabled(X.device.type):  # it would round the scores to 16 bits
        with torch.autocast(X.device.type, enabled=False):
            options = loss, reduction, ignore_index, smoothing, wanted
            return evaluate(upstream, X, W, b, y, sample_weight, class_weight, cost, *options)
    dtype, row_loss, K = arithmetic_type(X), loss_named(loss), W.shape[0]
    by_row = reduction == "none" and upstream is None
    if not X.shape[0]:
        nothing = torch.nan if reduction == "mean" else 0
        shapes = zip((X.shape, W.shape, (K,)), wanted, strict=True)
        dX, dW, db = (X.new_zeros(shape, dtype=dtype) if w else None for shape, w in shapes)
        return X.new_full((0,) if by_row else (), nothing, dtype=dtype), dX, dW, db
    if X.is_cpu and sample_weight is not None:  # to ask a card would be a wait
        check_weights(sample_weight, len(X))
    if cost is not None and cost.is_cpu:
        check_cost(cost, K)
    W = W if W.dtype == dtype or (W.dtype == X.dtype and W.dtype in _SHORT) else W.to(dtype)
    b, sample_weight, class_weight, cost = (
        A if A is None or A.dtype == dtype else A.to(dtype)
        for A in (b, sample_weight, class_weight, cost if row_loss.cost_sets == "margins" else None)
    )

    # A row's share of the result, and the weight of its class. A number stands for all rows.
    shares: Any = 1.0 if sample_weight is None else sample_weight
    by_class: Any
    soft_labels = None
    if y.ndim == 2:
        soft_labels, by_class = _distributions(y.to(dtype), class_weight, smoothing)
        row_loss, smoothing = row_loss.for_soft_labels() or row_loss, 0.0
        y, counts = y.new_zeros(len(y), dtype=torch.int64), shares
    else:
        y, counted = _without_ignored(y, ignore_index, K if row_loss.coupled else max(K, 2))
        shares = shares if counted is None else _times(shares, counted.to(dtype))
        by_class = 1.0 if class_weight is None else class_weight[y.clamp(0, K - 1)]
        counts = _times(shares, by_class)

    # As in PyTorch, the mean of no rows is NaN, and its gradients are 0.
    total_count = None
    if reduction == "mean" and isinstance(counts, float):
        shares = 1 / X.shape[0]
    elif reduction == "mean":
        total_count = counts.sum()
        shares = _times(shares, total_count.reciprocal().nan_to_num_(posinf=0).expand(y.shape))
    if upstream is not None:
        shares = _times(shares, upstream.to(dtype))
    weights = _times(shares, by_class)
    if smoothing:
        spread = X.new_ones(K, dtype=dtype) if class_weight is None else class_weight
        spread, shares = spread * (smoothing / K), _times(shares, spread.new_ones(y.shape))
        weights = (1 - smoothing) * weights + spread.sum() * shares

    batch = Batch(X, W, b, row_loss, y, weights, soft_labels, cost)
    results = (card if X.is_cuda else cpu).one_pass(batch, wanted, by_row)
    if smoothing:
        add_smoothing(results, batch, shares, spread, by_row)
    value, dX, dW, db = results
    if total_count is not None:
        value = value.masked_fill_(total_count == 0, torch.nan)
    return value, dX if wanted[0] else None, dW if wanted[1] else None, db if wanted[2] else None


def _times(first: Any, second: Any) -> Any:
    """A factor of 1 costs no launch."""
    if isinstance(first, float) and first == 1:
        return second
    return first if isinstance(second, float) and second == 1 else first * second


def _without_ignored(y: Tensor, ignore_index: int, labels: int) -> tuple[Tensor, Tensor | None]:
    """Labels with 0 for those that are ignored, and which rows count, if some may not."""
    if y.is_cpu and y.dtype == torch.int64 and y.numel():
        least, most = (end.item() for end in y.aminmax())
        if least >= 0 and most < labels and not least <= ignore_index <= most:
            return y, None
    counted = y.long() != ignore_index
    if y.is_cpu:
        check_class_indices((y * counted).double().numpy(), labels)
    return y.long() * counted, counted


def _distributions(
    probabilities: Tensor, class_weight: Tensor | None, smoothing: float
) -> tuple[Tensor, Tensor]:
    """Each row's smoothed and weighted targets, as a distribution and its total."""
    table = probabilities * (1 - smoothing)
    if smoothing:
        table += smoothing / table.shape[1]
    if class_weight is not None:
        table *= class_weight
    totals = table.sum(1)
    return table.div_(totals.masked_fill(totals == 0, 1)[:, None]), totals
