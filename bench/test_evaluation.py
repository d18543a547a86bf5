"""One evaluation of the loss and its gradient, through the public calls, on random data."""

import numpy as np
import pytest

import gpulin
from bench.datasets import indicators
from bench.peers.evaluation import contestants, plain, tensor
from gpulin.check import BOUNDS, dtype_named

# Rows on a GPU, rows on a CPU, d, K, and the type of X.
SHAPES = {
    "narrow": (50_000_000, 2_000_000, 54, 7, "float32"),
    "few": (4_000_000, 200_000, 784, 10, "float32"),
    "few16": (4_000_000, 100_000, 1024, 32, "bfloat16"),
    "middle16": (2_000_000, 50_000, 768, 100, "bfloat16"),
    "middle": (2_000_000, 50_000, 768, 100, "float32"),
    "probe16": (1_281_167, 16_384, 1024, 1000, "bfloat16"),
    "probe": (1_281_167, 16_384, 1024, 1000, "float32"),
    "wide": (262_144, 2048, 512, 32_768, "bfloat16"),
    "batch": (8192, 8192, 512, 100, "float32"),
}
both_losses = pytest.mark.parametrize("loss", ["softmax", "hinge"])

HINGE_BOUND = 2e-3
"""On the gradient: rounding may change the worst violator of a few rows among millions."""


def random_matrix(xp, n, d, stored):
    X, random = xp.empty((n, d), dtype_named(stored)), xp.random.default_rng(0)
    for start in range(0, n, step := max((1 << 24) // d, 1)):
        part = X[start : start + step]
        part[...] = random.standard_normal(part.shape, dtype="float32").astype(X.dtype)
    return X


def in_float64(xp, X, y, W, b, loss):
    W, b, step = W.astype("float64"), b.astype("float64"), (1 << 24) // max(len(W), 256)
    value = dW = 0
    for start in range(0, X.shape[0], step):
        rows = slice(start, start + step)
        part = plain(xp, X[rows].astype("float32").astype("float64"), y[rows], W, b, loss)
        value, dW = value + part[0], dW + part[1]
    return value, dW


def evaluate(machine, report, group, name, X, K, loss):
    xp, (n, d), stored, sparse = machine.xp, X.shape, X.dtype.name, hasattr(X, "nnz")
    entries, random = X.nnz if sparse else X.size, np.random.default_rng(1)
    y = machine.put(random.integers(K, size=n, dtype=np.int32))
    W = machine.put(random.standard_normal((K, d), np.float32) * (n / entries) ** 0.5)
    b = machine.put(random.standard_normal(K, np.float32))
    exact_value, exact = in_float64(xp, X, y, W, b, loss)

    def error(dW):
        dW = dW if isinstance(dW, xp.ndarray) else xp.from_dlpack(dW)
        return float(xp.linalg.norm(dW.astype("float64") - exact) / xp.linalg.norm(exact))

    def ours():
        return gpulin.loss_and_grad(X, y, W, b, loss=loss)

    value, dW, _ = ours()
    assert float(value) == pytest.approx(float(exact_value), rel=BOUNDS[stored])
    assert error(dW) <= max(BOUNDS[stored], HINGE_BOUND * (loss == "hinge"))
    facts = {
        "bytes": entries * (X.dtype.itemsize + 4 * sparse),
        "operations": entries * K * (4 if loss == "softmax" else 2),
    }
    case = f"{name} {n}×{d}, K={K}, {stored}"
    row = report(machine, f"{group} {loss}", case, ours, rows=n, stored=stored, **facts)
    row.notes.append(f"our error {error(dW):.0e}")
    if machine.name == "gpu":
        row.notes.append(f"holds {(machine.working_bytes(ours) - dW.nbytes) / 2**20:.0f} MiB")

    for peer, build, counted in contestants(machine, loss, stored, sparse):

        def measure(build=build):
            call = build(machine, X, y, W, b, loss)
            remark = f"error {error(call()):.0e}"
            return machine.best(call), remark

        row.race(peer, measure, counted=counted)


@both_losses
@pytest.mark.parametrize("name", SHAPES)
def test_shape(machine, report, quick, name, loss):
    gpu_rows, cpu_rows, d, K, stored = SHAPES[name]
    n = 256 if quick else gpu_rows if machine.name == "gpu" else cpu_rows
    evaluate(machine, report, "evaluate", name, random_matrix(machine.xp, n, d, stored), K, loss)


@both_losses
@pytest.mark.parametrize("seed", range(15))
def test_random_shape_gpu(gpu, report, seed, loss):
    random = np.random.default_rng([seed, len(loss)])
    d, K = (int(np.exp(random.uniform(*np.log(ends)))) for ends in ((8, 4096), (2, 5000)))
    n = int(np.exp(random.uniform(np.log(4096), np.log(5e8 / max(d, K)))))
    X = random_matrix(gpu.xp, n, d, ["float32", "bfloat16", "float16"][seed % 3])
    evaluate(gpu, report, "random", "shape", X, K, loss)


@both_losses
@pytest.mark.parametrize("size", ["small", "large"])
def test_sparse(machine, report, quick, size, loss):
    n = 2000 if quick or size == "small" else 5_000_000 if machine.name == "gpu" else 500_000
    # On a GPU our time includes sorting X by column, which a fit does only once.
    X = machine.put(indicators(n, d=n // 2)[0])
    evaluate(machine, report, "sparse", size, X, 17, loss)


@pytest.mark.parametrize("K", [10, 100, 1000, 4099, 32_768, 131_072])
def test_scores(machine, report, quick, K):
    xp = machine.xp
    n = max((1 << 18 if quick else 1 << 29 if machine.name == "gpu" else 1 << 25) // K, 2)
    S, y = random_matrix(xp, n, K, "float32"), xp.arange(n, dtype="int32") % K
    out = xp.empty_like(S)

    def ours():
        return gpulin.score_loss_and_grad(S, y, out=out)

    last = S[-1].astype("float64")
    assert float(ours()[0][-1]) == pytest.approx(
        float(xp.log(xp.exp(last).sum()) - last[y[-1]]), rel=2e-5
    )
    row = report(machine, "scores softmax", f"{n}×{K}", ours, rows=n, bytes=2 * S.nbytes)

    def in_torch():
        import torch

        scores, labels = tensor(S).requires_grad_(), tensor(y).long()

        def call():
            total = torch.nn.functional.cross_entropy(scores, labels, reduction="sum")
            return torch.autograd.grad(total, scores)

        return machine.best(call), ""

    row.race("PyTorch", in_torch)
