"""Loss and gradient in other libraries. Each takes the arrays and returns a call that gives dW.

None of them has a worst-violator hinge: those are our rewrites in their operations.
"""

from functools import partial

import numpy as np


def plain(xp, X, y, W, b, loss):
    """The textbook's array code. Returns the loss, dW and db."""
    S, rows = X @ W.T + b, xp.arange(X.shape[0])
    if loss == "softmax":
        S -= S.max(axis=1, keepdims=True)
        dS = xp.exp(S)
        totals = dS.sum(axis=1)
        values = xp.log(totals) - S[rows, y]
        dS /= totals[:, None]
        dS[rows, y] -= 1
    else:
        S -= S[rows, y][:, None] - 1
        S[rows, y] = 0
        values, dS = S.max(axis=1), xp.zeros_like(S)
        dS[rows, S.argmax(axis=1)] = 1
        dS[rows, y] -= 1
    return values.sum(dtype="float64"), (X.T @ dS).T, dS.sum(axis=0)


def plain_arrays(machine, X, y, W, b, loss):
    if machine.name == "gpu":
        W, b = W.astype(X.dtype), b.astype(X.dtype)
    return lambda: plain(machine.xp, X, y, W, b, loss)[1]


def scikit_learn(machine, X, y, W, b, loss):
    from sklearn._loss import HalfMultinomialLoss
    from sklearn.linear_model._linear_loss import LinearModelLoss

    model = LinearModelLoss(HalfMultinomialLoss(n_classes=len(W)), fit_intercept=True)
    weights, y, threads = np.asfortranarray(np.c_[W, b]), y.astype(X.dtype), machine.cores
    return lambda: len(y) * model.loss_gradient(weights, X, y, n_threads=threads)[1][:, :-1]


def tensor(array):
    import torch

    if array.dtype.name == "bfloat16":
        return torch.from_dlpack(array.view("int16")).view(torch.bfloat16)
    return torch.from_dlpack(array)


def torch_loss(X, y, W, b, loss):
    import torch

    S = torch.nn.functional.linear(X, W, b)
    if loss == "softmax":
        return torch.nn.functional.cross_entropy(S, y, reduction="sum")
    wrong = torch.arange(S.shape[1], device=S.device) != y[:, None]
    return (S - S.gather(1, y[:, None]) + wrong.to(S.dtype)).max(dim=1).values.sum()


def pytorch(machine, X, y, W, b, loss, *, compiled=False, tf32=False, fused=None):
    import torch

    if machine.name == "gpu" and not torch.cuda.is_available():
        raise ModuleNotFoundError("this PyTorch has no CUDA")
    X, y = tensor(X), tensor(y).long()
    W, b = (tensor(array).to(X.dtype).requires_grad_() for array in (W, b))
    function = fused(X) if fused else partial(torch_loss, loss=loss)
    if compiled:
        torch.compiler.reset()
        function = torch.compile(function, dynamic=False)

    def call():
        torch.set_float32_matmul_precision("high" if tf32 else "highest")
        X.grad = W.grad = b.grad = None
        function(X, y, W, b).backward()
        return W.grad.float()

    return call


def _liger(X):
    from liger_kernel.transformers import LigerFusedLinearCrossEntropyLoss

    X.requires_grad_()  # Liger computes no dW otherwise
    function = LigerFusedLinearCrossEntropyLoss(reduction="sum")
    return lambda X, y, W, b: function(W, X, y, b)


def _cut(X):
    from cut_cross_entropy import linear_cross_entropy

    # It has no bias, and by default it drops small tiles of the gradient.
    return lambda X, y, W, b: linear_cross_entropy(X, W, y, reduction="sum", filter_eps=None)


def _torch_chunked(X):
    import torch

    if not hasattr(torch.nn.functional, "linear_cross_entropy"):
        raise ModuleNotFoundError("it came with PyTorch 2.13")
    options = {"reduction": "sum", "options": torch.nn.LinearCrossEntropyOptions()}
    chunked = partial(torch.nn.functional.linear_cross_entropy, **options)
    return lambda X, y, W, b: chunked(X, W, y, linear_bias=b)


def jax_jit(machine, X, y, W, b, loss):
    import jax
    import jax.numpy as jnp

    if machine.name == "gpu" and jax.default_backend() != "gpu":
        raise ModuleNotFoundError("this JAX has no CUDA")

    def total(W, b, X, y):
        S = X @ W.T + b
        lead = S - jnp.take_along_axis(S, y[:, None], axis=1)
        if loss == "softmax":
            return jax.nn.logsumexp(lead, axis=1).sum()
        return (lead + (jnp.arange(len(W)) != y[:, None])).max(axis=1).sum()

    take = (
        jnp.from_dlpack
        if machine.name == "gpu"
        else partial(jax.device_put, device=jax.devices("cpu")[0])
    )
    X = take(X.view("int16")).view(jnp.bfloat16) if X.dtype.name == "bfloat16" else take(X)
    arguments = (take(W.astype("float32")).astype(X.dtype), take(b).astype(X.dtype), X, take(y))
    function = jax.jit(jax.value_and_grad(total, argnums=(0, 1)))
    return lambda: jax.block_until_ready(function(*arguments)[1][0].astype("float32"))


def contestants(machine, loss, stored, sparse):
    """Name, builder, and whether it counts as a peer at its default precision."""
    on_gpu = machine.name == "gpu"
    yield ("plain CuPy" if on_gpu else "plain NumPy") + ", ours", plain_arrays, True
    if not on_gpu and loss == "softmax" and stored == "float32":
        yield "scikit-learn", scikit_learn, True
    if sparse:
        return
    yield "PyTorch", pytorch, True
    yield "torch.compile", partial(pytorch, compiled=True), True
    yield "JAX", jax_jit, True
    if loss == "softmax":
        yield "PyTorch's linear_cross_entropy", partial(pytorch, fused=_torch_chunked), True
    if on_gpu and stored == "float32":
        yield "PyTorch TF32", partial(pytorch, tf32=True), False
    if on_gpu and loss == "softmax":
        yield "Liger, which also pays for dX", partial(pytorch, fused=_liger), True
        if stored != "float32":
            yield "Cut Cross-Entropy", partial(pytorch, fused=_cut), True
