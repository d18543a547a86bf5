"""The fused loss of a linear layer, under PyTorch's autograd."""

from typing import Any

import torch
from torch import Tensor

from gpulin.functional import loss_and_grad, score_loss_and_grad

CHUNK_ENTRIES = 1 << 24
"""Scores and features held at once for dX: 64 MiB of float32."""

ONLY_ONCE = (
    "linear_loss has no second derivative, which a gradient penalty or a Hessian needs; use "
    "torch.nn.functional.linear and one of PyTorch's losses for those"
)


def linear_loss(
    X: Tensor,
    W: Tensor,
    b: Tensor | None,
    y: Tensor,
    loss: str = "softmax",
    sample_weight: Tensor | None = None,
    cost: Any = None,
) -> Tensor:
    """The weighted sum of losses at the scores XWᵀ + b, which are never held whole.

    X is n×d, W is K×d, and y holds indices 0..K-1. The sum is float64 for float64 X and float32
    for narrower X. It can be differentiated once, in X, W and b; differentiating one of those
    gradients is an error.
    """
    for name, constant in (("sample_weight", sample_weight), ("cost", cost)):
        if getattr(constant, "requires_grad", False) and torch.is_grad_enabled():
            raise ValueError(f"linear_loss has no gradient for {name}; pass {name}.detach()")
    if X.layout != torch.strided:
        raise ValueError("X must be a dense tensor; gpulin.loss_and_grad takes sparse matrices")
    for name, parameter in (("W", W), ("b", b)):
        if parameter is not None and parameter.device != X.device:
            raise ValueError(f"X is on {X.device}, but {name} is on {parameter.device}")
    y = torch.as_tensor(y, device=X.device)
    if sample_weight is not None:
        sample_weight = torch.as_tensor(sample_weight, dtype=torch.float64, device=X.device)
    return _LinearLoss.apply(X, W, b, y, sample_weight, loss, cost)[0]


class _LinearLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        X: Tensor,
        W: Tensor,
        b: Tensor | None,
        y: Tensor,
        weights: Tensor | None,
        loss: str,
        cost: Any,
    ) -> tuple[Tensor, Tensor, Tensor]:
        results = loss_and_grad(X, y, W, b, loss=loss, sample_weight=weights, cost=cost)
        value, dW, db = map(torch.as_tensor, results)
        # The pass that gives the value gives dW and db too, so X is kept only for its own gradient.
        ctx.save_for_backward(dW, db, *((X, W, b, y, weights) if ctx.needs_input_grad[0] else ()))
        ctx.loss, ctx.cost = loss, cost
        # As outputs, dW and db lead back here under create_graph=True. As constants, they would
        # silently drop any penalty on them.
        ctx.set_materialize_grads(False)
        return value.to(dW.dtype), dW, db

    @staticmethod
    def backward(ctx: Any, scale: Tensor | None, *second: Tensor | None) -> tuple[Any, ...]:
        if any(gradient is not None for gradient in second):
            raise RuntimeError(ONLY_ONCE)
        if scale is None:
            return (None,) * 7
        dW, db, *inputs = ctx.saved_tensors
        needs_X, needs_W, needs_b = ctx.needs_input_grad[:3]
        dX = _GradientInX.apply(ctx.loss, ctx.cost, scale, *inputs) if needs_X else None
        return dX, scale * dW if needs_W else None, scale * db if needs_b else None, *[None] * 4


class _GradientInX(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, loss: str, cost: Any, scale: Tensor, *inputs: Any) -> Tensor:
        # Autocast would round the scores to 16 bits, and dX would belong to another loss.
        with torch.autocast(scale.device.type, enabled=False):
            return _gradient_in_X(loss, cost, scale, *inputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> None:
        raise RuntimeError(ONLY_ONCE)


def _gradient_in_X(
    loss: str,
    cost: Any,
    scale: Tensor,
    X: Tensor,
    W: Tensor,
    b: Tensor | None,
    y: Tensor,
    weights: Tensor | None,
) -> Tensor:
    """Scaled before it is rounded to X's type, or a loss scale could not prevent underflow."""
    dtype, dX = scale.dtype, torch.empty_like(X)
    W, b = W.to(dtype), None if b is None else b.to(dtype)
    factors = (scale if weights is None else scale * weights.to(dtype)).expand(len(X))
    step = max(CHUNK_ENTRIES // sum(W.shape), 1)
    for start in range(0, len(X), step):
        rows = slice(start, start + step)
        S = torch.nn.functional.linear(X[rows].to(dtype), W, b)
        score_loss_and_grad(S, y[rows], loss=loss, cost=cost, out=S)
        dX[rows] = (S @ W).mul_(factors[rows, None])
    return dX
