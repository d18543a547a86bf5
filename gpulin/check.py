"""Every kernel of a backend against float64 on the same inputs."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import scipy.sparse

from gpulin.backends.base import Backend
from gpulin.backends.cuda.backend import CudaBackend
from gpulin.losses import LOSSES, KinkedLoss, Loss, ProximalLoss, Targets
from gpulin.losses.quadratic import CoupledQuadratic, SeparateQuadratic
from gpulin.losses.softmax import SoftLabelSoftmax

BOUNDS = {"float64": 1e-12, "float32": 2e-5, "float16": 1e-3, "bfloat16": 5e-3}
"""On the relative error of the loss and of each gradient, by the type that X is stored in."""

EVERY_LOSS: dict[str, Loss] = {
    type(loss).__name__: loss
    for loss in (
        *LOSSES.values(),
        *(loss.proximal(0.7) for loss in LOSSES.values() if isinstance(loss, KinkedLoss)),
        SoftLabelSoftmax(),
        CoupledQuadratic(),
        SeparateQuadratic(),
    )
}


@dataclass(frozen=True)
class CheckResult:
    name: str
    error: float
    bound: float

    @property
    def passed(self) -> bool:
        return self.error <= self.bound  # false for NaN


def relative_error(found: Any, expected: Any) -> float:
    """In norm. NaN if anything found is NaN."""
    difference = np.linalg.norm(np.asarray(found, np.float64) - expected)
    return float(difference / max(np.linalg.norm(expected), np.finfo(np.float64).tiny))


def dtype_named(name: str) -> np.dtype:
    if name == "bfloat16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(name)


@dataclass(frozen=True)
class Problem:
    """One pass, on the host."""

    loss: Loss
    X: Any
    targets: Targets
    W: np.ndarray
    b: np.ndarray | None

    def exact_rows(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Scores, values and slopes in float64, without row weights."""
        scores = self.X.astype(np.float64) @ self.W.astype(np.float64).T
        scores += 0 if self.b is None else self.b
        slopes = scores.copy()
        targets = self.targets.converted(lambda array: array.astype(np.float64))
        return scores, self.loss.evaluate(slopes, targets), slopes

    def exact(self) -> tuple[float, np.ndarray, np.ndarray]:
        _, values, slopes = self.exact_rows()
        weights = np.ones(len(values)) if self.targets.weights is None else self.targets.weights
        slopes *= weights[:, None]
        return values @ weights, (self.X.astype(np.float64).T @ slopes).T, slopes.sum(axis=0)

    def targets_on(self, backend: Backend) -> Targets:
        return replace(self.targets.converted(backend.put), y=backend.put(self.targets.y))

    def solve(self, backend: Backend, X: Any = None) -> list[np.ndarray]:
        """The backend's value, dW and db. `X` may be the same rows in another layout."""
        matrix = backend.matrix(self.X if X is None else X)
        b = None if self.b is None else backend.put(self.b)
        found = matrix.loss_and_grad(self.loss, self.targets_on(backend), backend.put(self.W), b)
        return [backend.get(part) for part in found]

    def error(self, found: list[np.ndarray]) -> float:
        return float(np.max([*map(relative_error, found, self.exact())]))


def random_problem(
    loss: Loss, n: int, d: int, K: int, stored: str = "float32", density: float = 1.0, seed: int = 0
) -> Problem:
    """With row weights, a bias, and the table or the costs that this loss reads.

    Rows that rounding could carry across a kink get weight 0, since either slope is right there.
    """
    rng = np.random.default_rng(seed)
    dtype = np.float64 if stored == "float64" else np.float32
    X = rng.standard_normal((n, d)).astype(dtype_named(stored))
    if density < 1:
        # The first feature is in every row, as a frequent word would be.
        X = scipy.sparse.csr_array(X * (rng.random((n, d)) < np.r_[1, np.full(d - 1, density)]))
    y = rng.integers(K if loss.coupled else max(K, 2), size=n)
    y[-1] = max(y.max(), K - 1)
    table = cost = None
    if isinstance(loss, ProximalLoss | SoftLabelSoftmax | CoupledQuadratic | SeparateQuadratic):
        table = rng.dirichlet(np.ones(K), size=n)
    if isinstance(loss, KinkedLoss | ProximalLoss) and loss.coupled and K <= 2048:
        cost = rng.uniform(0.5, 2, (K, K)) * (1 - np.eye(K))
    targets = Targets(y, rng.uniform(0.5, 2, n), table, cost).converted(lambda a: a.astype(dtype))
    W = rng.standard_normal((K, d)) / np.sqrt(d * density)
    problem = Problem(loss, X, targets, W.astype(dtype), rng.standard_normal(K).astype(dtype))

    slopes, nudge = problem.exact_rows()[2], 1e-4 * rng.choice([-1, 1], (4, K))
    for step in (*nudge, *-nudge) if table is None else ():
        moved = replace(problem, b=problem.b + step).exact_rows()[2]
        targets.weights[np.abs(moved - slopes).max(axis=1) > 0.5] = 0  # type: ignore[index]
    return problem


@contextmanager
def tensor_cores(wanted: bool) -> Iterator[None]:
    """Set GPULIN_TENSOR_CORES for a while."""
    previous = os.environ.get("GPULIN_TENSOR_CORES")
    os.environ["GPULIN_TENSOR_CORES"] = str(int(wanted))
    try:
        yield
    finally:
        del os.environ["GPULIN_TENSOR_CORES"]
        if previous is not None:
            os.environ["GPULIN_TENSOR_CORES"] = previous


def _pass_error(backend: Backend, problem: Problem) -> float:
    """A second pass must give the same bits."""
    found = problem.solve(backend)
    repeated = all(map(np.array_equal, found, problem.solve(backend)))
    return problem.error(found) if repeated else np.inf


def _row_error(backend: Backend, problem: Problem) -> float:
    scores = problem.exact_rows()[0].astype(problem.W.dtype)
    slopes = scores.astype(np.float64)
    values = problem.loss.evaluate(slopes, problem.targets.converted(lambda a: a.astype(float)))
    S = backend.put(scores)
    found = backend.row_loss(problem.loss, S, problem.targets_on(backend), S), S
    return float(np.max([*map(relative_error, map(backend.get, found), (values, slopes))]))


def _prediction_error(backend: Backend, problem: Problem) -> float:
    """How far the scores of the chosen classes fall short of the best."""
    scores = problem.exact_rows()[0]
    chosen = backend.matrix(problem.X).predict(backend.put(problem.W), backend.put(problem.b))
    return relative_error(scores[np.arange(len(scores)), backend.get(chosen)], scores.max(axis=1))


def _adjoint_error(backend: Backend, problem: Problem) -> float:
    slopes = problem.exact_rows()[2].astype(problem.W.dtype)
    found = backend.matrix(problem.X).adjoint(backend.put(slopes))
    return relative_error(backend.get(found), (problem.X.astype(np.float64).T @ slopes).T)


@dataclass(frozen=True)
class Check:
    regime: str
    measure: Callable[[Backend, Problem], float]
    shape: tuple[int, int, int]  # n, d, K
    loss: str = "Softmax"
    stored: str = "float32"
    density: float = 1.0
    tensor_cores: bool = False

    @property
    def name(self) -> str:
        return "{}: {}, {}, {}×{}, K={}".format(self.regime, self.loss, self.stored, *self.shape)

    def run(self, backend: Backend) -> CheckResult:
        problem = random_problem(EVERY_LOSS[self.loss], *self.shape, self.stored, self.density)
        with tensor_cores(self.tensor_cores):
            return CheckResult(self.name, self.measure(backend, problem), BOUNDS[self.stored])


def checks(backend: Backend) -> Iterator[Check]:
    """Each shape stands for one path through the CUDA backend, on every card."""
    types = [name for name in BOUNDS if name != "bfloat16" or find_spec("ml_dtypes")]
    for loss in EVERY_LOSS:
        yield Check("narrow rows", _pass_error, (301, 21, 7), loss)
        yield Check("chunks", _pass_error, (301, 21, 50), loss, "float64")
        yield Check("scores alone", _row_error, (33, 2, 333), loss)
    for stored in types:
        yield Check("few classes", _pass_error, (203, 785, 5), stored=stored)
        yield Check("chunks", _pass_error, (301, 104, 61), stored=stored)
        yield Check("many classes", _pass_error, (1030, 21, 1025), stored=stored)
        yield Check("prediction", _prediction_error, (301, 21, 50), stored=stored)
        yield Check("adjoint", _adjoint_error, (301, 21, 50), stored=stored)
    for K in (10, 601, 4001, 70001):
        yield Check("scores alone", _row_error, (7, 2, K))
        yield Check("prediction", _prediction_error, (7, 2, K))
    for stored in ("float32", "float64"):
        for K in (3, 16):
            yield Check("sparse", _pass_error, (1001, 300, K), stored=stored, density=0.02)
    if isinstance(backend, CudaBackend):
        yield Check("violators gathered", _pass_error, (5000, 768, 600), "Hinge")
        opt_in = partial(Check, "GPULIN_TENSOR_CORES=1", _pass_error, tensor_cores=True)
        yield opt_in((70, 400, 401))
        filling = 256 * backend.device.limits.multiprocessors + 3
        yield from (opt_in((filling, d, 100)) for d in (260, 261))
        for loss in EVERY_LOSS:
            yield opt_in((35, 64, 33), loss)
        for stored in types[1:]:
            yield opt_in((70, 100, 100), stored=stored)
            yield opt_in((70, 1024 if stored == "bfloat16" else 264, 32), stored=stored)


def run_checks(backend: Backend) -> Iterator[CheckResult]:
    return (check.run(backend) for check in checks(backend))
