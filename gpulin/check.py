"""Every kernel of a backend against float64 on the same inputs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse

from gpulin.backends.base import Backend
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
    previous = os.environ.get("GPULIN_TENSOR_CORES", "0")
    os.environ["GPULIN_TENSOR_CORES"] = str(int(wanted))
    try:
        yield
    finally:
        os.environ["GPULIN_TENSOR_CORES"] = previous
