"""Two PyTorch operators, and their derivatives.

`linear_loss` finds the gradients of a sum or a mean in the pass that finds its value, so backward
only scales them. `linear_loss_backward` makes a pass of its own, where that cannot serve.
"""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from gpulin.torch.evaluation import arithmetic_type, evaluate

ONLY_ONCE = (
    "gpulin's losses have no second derivative, which a gradient penalty or a Hessian needs; use "
    "torch.nn.functional.linear and one of PyTorch's losses for those"
)

_ARGUMENTS = (
    "Tensor X, Tensor W, Tensor? b, Tensor y, Tensor? sample_weight, Tensor? class_weight, "
    "Tensor? cost, str loss, str reduction, int ignore_index, float smoothing, bool[3] wanted"
)
_TENSORS = 7

_library = torch.library.Library("gpulin", "DEF")
_library.define(f"linear_loss({_ARGUMENTS}) -> (Tensor, Tensor, Tensor, Tensor)")
_library.define(f"linear_loss_backward(Tensor? upstream, {_ARGUMENTS}) -> (Tensor, Tensor, Tensor)")
_forward_operator = torch.ops.gpulin.linear_loss.default
_backward_operator = torch.ops.gpulin.linear_loss_backward.default


def fused_loss(X: Tensor, W: Tensor, b: Tensor | None, *rest: Any) -> Tensor:
    """`rest` are the operator's arguments, up to `wanted`."""
    early = torch.is_grad_enabled() and rest[-3] != "none"
    wanted = [early and tensor is not None and tensor.requires_grad for tensor in (X, W, b)]
    watched = torch.compiler.is_compiling() or is_in_torch_dispatch_mode() or torch.jit.is_tracing()
    if watched or type(X) is not Tensor or X.is_meta:
        return _forward_operator(X, W, b, *rest, wanted)[0]
    return _Undispatched.apply(X, W, b, (*rest, wanted))


def _forward(X: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    value, *gradients = evaluate(None, X, *rest)
    return value, *(value.new_empty(0) if g is None else g for g in gradients)


def _backward(upstream: Tensor | None, *arguments: Any) -> tuple[Tensor, ...]:
    value, *gradients = evaluate(upstream, *arguments)
    return tuple(value.new_empty(0) if g is None else g for g in gradients)


def _fake_backward(upstream: Tensor | None, X: Tensor, W: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    shapes = zip((X.shape, W.shape, W.shape[:1]), rest[-1], strict=True)
    return tuple(X.new_empty(s if wanted else 0, dtype=arithmetic_type(X)) for s, wanted in shapes)


def _fake_forward(X: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    value = X.new_empty(X.shape[:1] if rest[-4] == "none" else (), dtype=arithmetic_type(X))
    return value, *_fake_backward(None, X, *rest)


def _keep(ctx: Any, inputs: tuple[Any, ...], gradients: Any, *, private: bool) -> None:
    """No one else sees `private` gradients, so they can be scaled where they lie."""
    ctx.save_for_backward(*inputs[:_TENSORS])
    ctx.options, complete = inputs[_TENSORS:-1], inputs[-1] == list(ctx.needs_input_grad[:3])
    ctx.gradients, ctx.private = gradients if complete else None, private


def _keep_outputs(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    _keep(ctx, inputs, output[1:], private=False)


def _differentiate(ctx: Any, upstream: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    wanted, constants = list(ctx.needs_input_grad[:3]), [None] * (len(ctx.needs_input_grad) - 3)
    # They are handed over, not copied, so a retained graph's next backward has to find them anew.
    gradients, ctx.gradients = ctx.gradients, None
    if upstream is None:
        return None, None, None, *constants
    by_row = ctx.options[1] == "none"
    # Under create_graph=True they must lead to an error, not be taken for constants.
    if anew := by_row or gradients is None or torch.is_grad_enabled():
        arguments = *ctx.saved_tensors, *ctx.options, wanted
        gradients = _backward_operator(upstream if by_row else None, *arguments)
    in_place = ctx.private and not anew and type(upstream) is Tensor
    scales = not by_row and not (in_place and upstream.is_cpu and upstream.item() == 1)
    # Autograd rounds them to their inputs' types afterwards, so a loss scale stops underflow.
    multiply = Tensor.mul_ if in_place else Tensor.mul
    pairs = zip(gradients, wanted, strict=True)
    return *[(multiply(g, upstream) if scales else g) if w else None for g, w in pairs], *constants


class _Undispatched(torch.autograd.Function):
    """`linear_loss` without the dispatcher, which costs a small layer a third of its time."""

    @staticmethod
    def forward(ctx: Any, X: Tensor, W: Tensor, b: Tensor | None, rest: tuple[Any, ...]) -> Tensor:
        value, *gradients = evaluate(None, X, W, b, *rest)
        _keep(ctx, (X, W, b, *rest), gradients, private=True)
        return value

    backward = staticmethod(_differentiate)


def _refuse(ctx: Any, *_: Tensor) -> None:
    raise RuntimeError(ONLY_ONCE)


_library.impl("linear_loss", _forward, "CompositeExplicitAutograd")
_library.impl("linear_loss_backward", _backward, "CompositeExplicitAutograd")
torch.library.register_fake(_forward_operator, _fake_forward, lib=_library)
torch.library.register_fake(_backward_operator, _fake_backward, lib=_library)
torch.library.register_autograd(
    _forward_operator, _differentiate, setup_context=_keep_outputs, lib=_library
)
torch.library.register_autograd(_backward_operator, _refuse, lib=_library)
