"""Forward and backward of a linear head and its mean cross-entropy, with dX and dW."""

from functools import partial

import numpy as np
import pytest

from gpulin.backends.reference import BOUNDS

torch = pytest.importorskip("torch")
from torch.nn import functional  # noqa: E402

from gpulin.torch import linear_cross_entropy  # noqa: E402

# n, d, K, the type, and whether a CPU runs it too.
SHAPES = {
    "small": (128, 128, 10, "float32", True),
    "tall": (8192, 256, 50, "float32", True),
    "probe": (256, 512, 1000, "float32", True),
    "vocabulary": (4096, 128, 32_000, "float32", True),
    "probe16": (65_536, 1024, 1000, "bfloat16", False),
    "small language model": (16_384, 768, 50_257, "bfloat16", False),
    "language model": (16_384, 4096, 128_256, "bfloat16", False),
}


def unfused(X, W, y):
    return functional.cross_entropy(functional.linear(X, W), y)


def peers(on_gpu):
    """Each name, and a function that builds it."""
    yield "PyTorch", lambda: unfused
    options = getattr(torch.nn, "LinearCrossEntropyOptions", None)
    if options:
        yield (
            "PyTorch, chunked",
            lambda: partial(functional.linear_cross_entropy, options=options()),
        )
    if on_gpu:
        yield "torch.compile", lambda: torch.compile(unfused, dynamic=False)
        yield "Liger", _liger
        yield "Cut Cross-Entropy", _cut


def _liger():
    from liger_kernel.transformers import LigerFusedLinearCrossEntropyLoss

    function = LigerFusedLinearCrossEntropyLoss()
    return lambda X, W, y: function(W, X, y)


def _cut():
    import cut_cross_entropy

    return partial(cut_cross_entropy.linear_cross_entropy, filter_eps=None)


def peak_bytes(call, on_gpu):
    """Of PyTorch's allocator, from which our passes take their memory too."""
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before
    with torch.profiler.profile(profile_memory=True) as profile:
        call()
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    return np.cumsum([e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())]).max()


@pytest.mark.parametrize("name", SHAPES)
def test_torch_loss(machine, report, quick, name):
    (n, d, K, stored, on_cpu), on_gpu = SHAPES[name], machine.name == "gpu"
    if not (torch.cuda.is_available() if on_gpu else on_cpu):
        pytest.skip("not for this machine, or this PyTorch")
    n, K = (min(n, 64), min(K, 1000)) if quick else (n, K)
    device, dtype = "cuda" if on_gpu else "cpu", getattr(torch, stored)
    torch.manual_seed(0)
    X, W = (
        (torch.randn(rows, d, device=device) * scale).to(dtype).requires_grad_()
        for rows, scale in ((n, 1), (K, d**-0.5))
    )
    y = torch.randint(K, (n,), device=device)

    def step(function):
        return torch.autograd.grad(function(X, W, y), (X, W))

    def memory(function):
        return f"{peak_bytes(partial(step, function), on_gpu) / 2**20:.1f} MiB"

    def measure(build):
        function = build()
        return machine.best(partial(step, function)), memory(function)

    few = X[:256].detach().float().requires_grad_()
    (exact,) = torch.autograd.grad(unfused(few, W.detach().float(), y[:256]) * len(few) / n, few)
    assert (step(linear_cross_entropy)[0][:256] - exact).norm() <= BOUNDS[stored] * exact.norm()
    case = f"{name} {n}×{d}, K={K}, {stored}"
    row = report(machine, "PyTorch loss", case, partial(step, linear_cross_entropy), rows=n)
    row.notes.append(f"holds {memory(linear_cross_entropy)}")
    for peer, build in peers(on_gpu):
        row.race(peer, partial(measure, build))
