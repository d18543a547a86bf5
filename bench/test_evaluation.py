"""One evaluation of the loss and its gradient, through the public calls, on random data."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from multiprocessing import get_context

import numpy as np
import pytest

import gpulin
from bench.datasets import indicators
from bench.hardware import Gpu
from bench.peers.evaluation import contestants, jax_jit, plain, tensor
from gpulin.backends import cuda
from gpulin.backends.cuda.backend import CudaBackend
from gpulin.backends.cuda.plan.job import ON_THE_HOST
from gpulin.backends.cuda.plan.paths import paths
from gpulin.backends.reference import BOUNDS, dtype_named
from gpulin.losses import LOSSES, Targets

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
    W, b, step = (
        W.astype("float32").astype("float64"),
        b.astype("float64"),
        (1 << 26) // max(*W.shape, 256),
    )
    value = dW = 0
    for start in range(0, X.shape[0], step):
        rows = slice(start, start + step)
        part = plain(xp, X[rows].astype("float32").astype("float64"), y[rows], W, b, loss)
        value, dW = value + part[0], dW + part[1]
    return value, dW


class Evaluation:
    """X, seeded labels and weights for it, and the answer in float64."""

    def __init__(self, machine, X, K, loss):
        self.machine, self.X, self.K, self.loss = machine, X, K, loss
        (n, d), random = X.shape, np.random.default_rng(1)
        self.sparse, self.stored = hasattr(X, "nnz"), X.dtype.name
        self.entries = X.nnz if self.sparse else X.size
        self.y = machine.put(random.integers(K, size=n, dtype=np.int32))
        # On a card W has X's type, as every peer's has.
        W = random.standard_normal((K, d), np.float32) * (n / self.entries) ** 0.5
        self.W = machine.put(W.astype(X.dtype) if machine.name == "gpu" else W)
        self.b = machine.put(np.zeros(K, np.float32))  # one peer has no bias
        self.value, self.dW = in_float64(machine.xp, X, self.y, self.W, self.b, loss)

    def error(self, dW):
        xp = self.machine.xp
        dW = dW if isinstance(dW, xp.ndarray) else xp.from_dlpack(dW)
        return float(xp.linalg.norm(dW.astype("float64") - self.dW) / xp.linalg.norm(self.dW))

    def ours(self, W=None):
        W = self.W if W is None else W
        return gpulin.loss_and_grad(self.X, self.y, W, self.b, loss=self.loss)

    def start_row(self, report, group, name):
        """Checks our answer, and times it."""
        (n, d), stored, loss = self.X.shape, self.stored, self.loss
        value, dW, _ = self.ours()
        assert float(value) == pytest.approx(float(self.value), rel=BOUNDS[stored])
        assert self.error(dW) <= max(BOUNDS[stored], HINGE_BOUND * (loss == "hinge"))
        facts = {
            "bytes": self.entries * (self.X.dtype.itemsize + 4 * self.sparse),
            "operations": self.entries * self.K * (4 if loss == "softmax" else 2),
        }
        case = f"{name} {n}×{d}, K={self.K}, {stored}"
        row = report(
            self.machine, f"{group} {loss}", case, self.ours, rows=n, stored=stored, **facts
        )
        row.notes.append(f"our error {self.error(dW):.0e}")
        if self.machine.name == "gpu":
            held = self.machine.working_bytes(self.ours) - dW.nbytes
            row.notes.append(f"holds {held / 2**20:.0f} MiB")
        return row

    def measure(self, call):
        return self.machine.best(call), f"error {self.error(call()):.0e}"

    def measure_peer(self, build):
        return self.measure(build(self.machine, self.X, self.y, self.W, self.b, self.loss))


def jax_on_the_card(quick, shape, stored, K, loss):
    gpu = Gpu(quick)
    return Evaluation(gpu, random_matrix(gpu.xp, *shape, stored), K, loss).measure_peer(jax_jit)


def in_its_own_process(job):
    """JAX gives its pool of card memory back only when its process ends."""
    if not find_spec("jax"):
        raise ModuleNotFoundError("jax")
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        sizes = (job.X.shape, job.stored, job.K, job.loss)
        return pool.submit(jax_on_the_card, job.machine.quick, *sizes).result()


def evaluate(machine, report, group, name, X, K, loss):
    job = Evaluation(machine, X, K, loss)
    row = job.start_row(report, group, name)
    for peer, build, counted in contestants(machine, loss, job.stored, job.sparse):
        apart = build is jax_jit and machine.name == "gpu"
        measure = partial(in_its_own_process, job) if apart else partial(job.measure_peer, build)
        row.race(peer, measure, counted=counted)


def shape_on(machine, name):
    gpu_rows, cpu_rows, d, K, stored = SHAPES[name]
    n = gpu_rows if machine.name == "gpu" else cpu_rows
    n, d, K = (64, d, min(K, 1000)) if machine.quick else (n, d, K)
    return random_matrix(machine.xp, n, d, stored), K


@both_losses
@pytest.mark.parametrize("name", SHAPES)
def test_shape(machine, report, name, loss):
    evaluate(machine, report, "evaluate", name, *shape_on(machine, name), loss)


@both_losses
@pytest.mark.parametrize("name", SHAPES)
def test_paths_gpu(gpu, report, name, loss):
    """Every path that applies, in the planner's order. A later one that is quicker corrects it."""
    job, device, asked = Evaluation(gpu, *shape_on(gpu, name), loss), cuda.open_backend().device, []
    row = job.start_row(report, "paths", name)

    def along(choose):
        matrix = CudaBackend(device, choose).matrix(job.X)
        return lambda: matrix.loss_and_grad(LOSSES[loss], Targets(job.y), job.W, job.b)[1]

    along(lambda asking: asked.append(asking) or paths(device.limits, asking)[0])()
    for place, path in enumerate(paths(device.limits, asked[0]), 1):
        if path != ON_THE_HOST:
            call = along(lambda _, path=path: path)
            row.race(f"{place}. {path}", partial(job.measure, call), counted=False)
    if job.W.itemsize == 2:
        W = job.W.astype("float32")
        row.race("float32 W", partial(job.measure, lambda: job.ours(W)[1]), counted=False)


@both_losses
@pytest.mark.parametrize("seed", range(15))
def test_random_shape_gpu(gpu, report, quick, seed, loss):
    random = np.random.default_rng([seed, len(loss)])
    d, K = (int(np.exp(random.uniform(*np.log(ends)))) for ends in ((8, 4096), (2, 5000)))
    n = int(np.exp(random.uniform(np.log(4096), np.log(5e8 / max(d, K)))))
    X = random_matrix(gpu.xp, 64 if quick else n, d, ["float32", "bfloat16", "float16"][seed % 3])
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

        if machine.name == "gpu" and not torch.cuda.is_available():
            raise ModuleNotFoundError("this PyTorch has no CUDA")
        scores, labels = tensor(S).requires_grad_(), tensor(y).long()

        def call():
            total = torch.nn.functional.cross_entropy(scores, labels, reduction="sum")
            return torch.autograd.grad(total, scores)

        return machine.best(call), ""

    row.race("PyTorch", in_torch)
