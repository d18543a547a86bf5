"""The loss of a linear layer, fused with the layer, under PyTorch's autograd."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gpulin.inputs.labels import check_cost
from gpulin.losses import loss_named, require_cost_applies
from gpulin.torch.operators import fused_loss

__all__ = ["linear_cross_entropy", "linear_loss"]

IGNORED = -100  # PyTorch's default


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
) -> Tensor:
    """`cross_entropy(linear(input, linear_weight, linear_bias), target, ...)`, without its logits.

    `input` is (..., d). `target` holds class indices (...) or probabilities (..., K).
    """
    if linear_weight.ndim > 2 or (target.requires_grad and torch.is_grad_enabled()):
        # Several positions for each class, or a gradient as large as the logits: nothing to save.
        bias = None if linear_bias is None else linear_bias.flatten()
        logits = functional.linear(input, linear_weight.flatten(0, -2), bias)
        logits = logits.unflatten(-1, linear_weight.shape[:-1])
        if input.ndim > 2:
            logits = logits.movedim(input.ndim - 1, 1)
            target = target.movedim(input.ndim - 1, 1) if target.is_floating_point() else target
        return functional.cross_entropy(
            logits,
            target,
            weight,
            ignore_index=IGNORED if ignore_index is None else ignore_index,
            reduction=reduction,
            label_smoothing=label_smoothing,
        )
    options = "softmax", reduction, ignore_index, label_smoothing
    value = _checked_loss(input, linear_weight, linear_bias, target, None, weight, None, *options)
    short = value.dtype != input.dtype and input.is_floating_point()
    return (
        value.to(input.dtype)
        if short and not torch.is_autocast_enabled(input.device.type)
        else value
    )


def linear_loss(
    X: Tensor,
    W: Tensor,
    b: Tensor | None,
    y: Tensor,
    loss: str = "softmax",
    sample_weight: Tensor | None = None,
    cost: Any = None,
    *,
    reduction: str = "sum",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
) -> Tensor:
    """Any of gpulin's losses at the scores XWᵀ + b, which are never held whole.

    X is (..., d), W is K×d, and y and `sample_weight` are (...). The result is float64 for float64
    X, and float32 for narrower X. A mean is over the weights of the rows that are not ignored.
    """
    require_cost_applies(loss, cost)
    if cost is not None and not isinstance(cost, Tensor):
        cost = torch.as_tensor(check_cost(cost, len(W)) if hasattr(cost, "columns") else cost)
    y = torch.as_tensor(y, device=X.device)
    if sample_weight is not None:
        sample_weight = torch.as_tensor(sample_weight, dtype=torch.float64, device=X.device)
    options = loss, reduction, ignore_index, label_smoothing
    return _checked_loss(X, W, b, y, sample_weight, None, cost, *options)


def _checked_loss(
    X: Tensor,
    W: Tensor,
    b: Tensor | None,
    y: Tensor,
    sample_weight: Tensor | None,
    class_weight: Tensor | None,
    cost: Tensor | None,
    loss: str,
    reduction: str,
    ignored: int | None,
    smoothing: float,
) -> Tensor:
    """Checks all that shapes and options show, and gives the operator a table of rows."""
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'reduction must be "mean", "sum" or "none"; got {reduction!r}')
    if not 0 <= smoothing <= 1:
        raise ValueError(f"label_smoothing must be from 0 to 1; got {smoothing}")
    if X.layout != torch.strided:
        raise ValueError("X must be a dense tensor; gpulin.loss_and_grad takes sparse matrices")
    if not (X.is_cpu or X.is_cuda or X.is_meta):
        raise ValueError(f"the input must be on the CPU or an NVIDIA GPU, not on {X.device}")
    if W.ndim != 2 or X.ndim == 0 or W.shape[1] != X.shape[-1] or not W.numel():
        shapes = f"{tuple(X.shape)} and {tuple(W.shape)}"
        raise ValueError(f"the input must be (..., d) and the weights K×d; got {shapes}")
    rows, K = X.shape[:-1], W.shape[0]
    soft = y.ndim == X.ndim and y.is_floating_point()
    if sample_weight is not None and sample_weight.ndim == 0:
        sample_weight = sample_weight.expand(rows)
    _require("the weights", W, W.shape, X.device, differentiable=True)
    _require("the bias", b, (K,), X.device, differentiable=True)
    _require("the targets", y, (*rows, K) if soft else rows, X.device)
    _require("sample_weight", sample_weight, rows, X.device)
    _require("the class weights", class_weight, (K,), X.device)
    _require("cost", cost, (K, K), None)
    if soft and ignored is not None:
        raise ValueError("ignore_index cannot be given when the targets are probabilities")
    if (soft or smoothing) and loss_named(loss).for_soft_labels() is None:
        raise ValueError(f"label_smoothing and soft targets need softmax, not {loss!r}")
    if K == 1 and loss_named(loss).coupled and loss != "softmax":
        raise ValueError(f"the loss {loss!r} needs at least two classes, but K is 1")

    if X.is_cuda and torch.is_autocast_enabled("cuda") and X.dtype != torch.float64:
        # As `linear` would. The CPU's products are float32 in any case, so it would only lose.
        X, W = (factor.to(torch.get_autocast_dtype("cuda")) for factor in (X, W))
    if len(rows) != 1:
        X, y = X.reshape(-1, X.shape[-1]), y.reshape((-1, K) if soft else -1)
        sample_weight = None if sample_weight is None else sample_weight.reshape(-1)
    options = loss, reduction, IGNORED if ignored is None else ignored, float(smoothing)
    value = fused_loss(X, W, b, y, sample_weight, class_weight, cost, *options)
    return value.reshape(rows) if reduction == "none" else value


def _require(
    name: str, tensor: Tensor | None, shape: Any, device: Any, differentiable: bool = False
) -> None:
    if tensor is None:
        return
    if tensor.shape != shape:
        raise ValueError(f"{name} must have shape {tuple(shape)}; got {tuple(tensor.shape)}")
    if device is not None and tensor.device != device:
        raise ValueError(f"the input is on {device}, but {name} on {tensor.device}")
    if tensor.requires_grad and not differentiable and torch.is_grad_enabled():
        raise ValueError(f"there is no gradient for {name}; pass it with .detach()")
