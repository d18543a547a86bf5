"""Seeded problems with their answers in float64, and a backend's errors on them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse

from gpulin.arrays import arithmetic_dtype
from gpulin.backends.base import Backend
from gpulin.backends.heads import PLAIN, Head, LabelFeatureHead
from gpulin.losses import Loss, Targets

BOUNDS = {"float64": 1e-12, "float32": 2e-5, "float16": 1e-3, "bfloat16": 5e-3}
"""On the relative error of the loss and of each gradient, by the type that X is stored in."""

SIGMA = 0.7
"""Of the proximal losses in these problems."""


def relative_error(found: Any, expected: Any, least: float = 0.0) -> float:
    """In norm, relative to that of `expected` or to `least`. NaN if anything found is NaN."""
    difference = np.linalg.norm(np.asarray(found, np.float64) - expected)
    return float(difference / max(float(np.linalg.norm(expected)), least, 1e-300))


def dtype_named(name: str | np.dtype) -> np.dtype:
    if isinstance(name, str) and name == "bfloat16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(name)


@dataclass(frozen=True)
class KnownPass:
    """One pass, on the host."""

    loss: Loss
    X: Any
    targets: Targets
    W: np.ndarray
    b: np.ndarray | None
    head: Head = PLAIN

    @property
    def dtype(self) -> np.dtype:
        return arithmetic_dtype(self.W.dtype)

    @property
    def bound(self) -> float:
        short = self.X.dtype.itemsize == 2 and self.dtype == np.float32
        return BOUNDS[self.X.dtype.name if short else self.dtype.name]

    def exact_scores(self) -> np.ndarray:
        outputs = self.X.astype(np.float64) @ self.W.astype(np.float64).T
        return self.head.scores(outputs if self.b is None else outputs + self.b)

    def exact_rows(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Scores, values and slopes in float64, without row weights."""
        scores = self.exact_scores()
        slopes = scores.copy()
        targets = self.targets.converted(lambda array: array.astype(np.float64))
        return scores, self.loss.evaluate(slopes, targets), slopes

    def exact(self) -> tuple[float, np.ndarray, np.ndarray]:
        values, slopes = self.weighted_rows()
        return values.sum(), (self.X.astype(np.float64).T @ slopes).T, slopes.sum(axis=0)

    def weighted_rows(self) -> tuple[np.ndarray, np.ndarray]:
        _, values, slopes = self.exact_rows()
        weights = np.ones(len(values)) if self.targets.weights is None else self.targets.weights
        return values * weights, self.head.adjoint(slopes * weights[:, None])

    def chance_sizes(self) -> list[float]:
        """The norms that the value, dW and db would have if the rows' terms had random signs."""
        values, slopes = self.weighted_rows()
        X, squares = self.X.astype(np.float64), (slopes**2).sum(axis=1)
        return np.sqrt([values @ values, squares @ (X * X).sum(axis=1), squares.sum()]).tolist()

    def targets_on(self, backend: Backend) -> Targets:
        return replace(self.targets.converted(backend.put), y=backend.put(self.targets.y))

    def model_on(self, backend: Backend) -> tuple[Any, Any, Head]:
        head = self.head.converted(backend.put)
        return backend.put(self.W), None if self.b is None else backend.put(self.b), head

    def solve(self, backend: Backend, X: Any = None) -> list[np.ndarray]:
        """The backend's value, dW and db. `X` may be the same rows in another layout."""
        matrix = backend.matrix(self.X if X is None else X)
        found = matrix.loss_and_grad(self.loss, self.targets_on(backend), *self.model_on(backend))
        return [backend.get(part) for part in found]

    def error(self, found: list[np.ndarray], *, cancelling: bool = False) -> float:
        """Where the rows' terms may be `cancelling`, a sum is not taken as smaller than chance."""
        least = self.chance_sizes() if cancelling else [0.0] * 3
        return float(np.max([*map(relative_error, found, self.exact(), least)]))


def random_problem(
    loss: Loss,
    n: int,
    d: int,
    K: int,
    stored: str | np.dtype = "float32",
    density: float = 1.0,
    seed: int = 0,
    *,
    weights: str | np.dtype | None = None,
    costs: bool | None = None,
    head: Head | int | None = None,
) -> KnownPass:
    """With row weights and a bias, and any table and by default any costs that this loss reads.

    `weights` is W's type. A number for `head` stands for so many classes with label features.
    """
    rng, stored = np.random.default_rng(seed), dtype_named(stored)
    weights = arithmetic_dtype(stored) if weights is None else dtype_named(weights)
    dtype = arithmetic_dtype(weights)
    if isinstance(head, int):
        head = LabelFeatureHead((rng.standard_normal((head, K)) / K**0.5).astype(dtype))
    head = head or PLAIN
    X, classes = rng.standard_normal((n * head.span, d)).astype(stored), head.classes(K)
    if density < 1:
        # The first feature is in every row, as a frequent word would be.
        kept = rng.random(X.shape) < np.r_[1, np.full(d - 1, density)]
        X = scipy.sparse.csr_array(X * kept)
    y = rng.integers(classes if loss.coupled else max(classes, 2), size=n)
    y[-1] = max(y.max(), classes - 1)

    if costs is None:
        costs = loss.cost_sets == "margins" and classes <= 2048
    targets = Targets(y)
    if loss.table:
        table: dict[str, Any] = {loss.table: rng.dirichlet(np.ones(classes), size=n)}
        targets = replace(targets, **table)
    if costs:
        labels = y if (by_row := classes > 2048) else np.arange(classes)
        cost = rng.uniform(0.5, 2, (len(labels), classes)) * (labels[:, None] != np.arange(classes))
        targets = replace(targets, cost=cost, cost_by_row=by_row)
    targets = replace(targets, weights=rng.uniform(0.5, 2, n)).converted(lambda a: a.astype(dtype))
    W = (rng.standard_normal((K, d)) / np.sqrt(d * density)).astype(weights)
    return off_the_kinks(KnownPass(loss, X, targets, W, rng.standard_normal(K).astype(dtype), head))


def off_the_kinks(problem: KnownPass) -> KnownPass:
    """Give weight 0 to rows that rounding could carry across a kink, where either slope holds."""
    if problem.loss.smooth or problem.loss.table:
        return problem
    scores, _, slopes = problem.exact_rows()
    targets = problem.targets.converted(lambda array: array.astype(np.float64))
    nudges = np.random.default_rng(0).choice([-1e-4, 1e-4], (6, scores.shape[1]))
    kept = np.ones(len(scores), bool)
    for moved in (scores + step for step in (*nudges, *-nudges)):
        problem.loss.evaluate(moved, targets)
        kept &= np.abs(moved - slopes).max(axis=1) <= 0.5
    weights = kept * (1 if problem.targets.weights is None else problem.targets.weights)
    return replace(problem, targets=replace(problem.targets, weights=weights.astype(problem.dtype)))


# In each of these, `X` may be the problem's rows in another layout.


def pass_error(backend: Backend, problem: KnownPass, X: Any) -> float:
    """A second pass must give the same bits."""
    found = problem.solve(backend, X)
    pairs = zip(found, problem.solve(backend, X), strict=True)
    repeated = all(first.tobytes() == second.tobytes() for first, second in pairs)
    return problem.error(found, cancelling=True) if repeated else np.inf


def backpropagation_error(backend: Any, problem: KnownPass, X: Any) -> float:
    """Only a card's matrix has this pass."""
    W, b, _ = problem.model_on(backend)
    found = backend.matrix(X).backpropagate(problem.loss, problem.targets_on(backend), W, b)
    value, dX, dW, db = map(backend.get, found)
    exact = problem.weighted_rows()[1] @ problem.W.astype(np.float64)
    errors = relative_error(dX, exact), problem.error([value, dW, db], cancelling=True)
    return float(np.max(errors))


def row_error(backend: Backend, problem: KnownPass, X: Any) -> float:
    scores = problem.exact_scores().astype(problem.dtype)
    slopes = scores.astype(np.float64)
    values = problem.loss.evaluate(slopes, problem.targets.converted(lambda a: a.astype(float)))
    S = backend.put(scores)
    found = backend.row_loss(problem.loss, S, problem.targets_on(backend), S), S
    kept = problem.targets.weights != 0  # off the kinks
    pairs = zip(found, (values, slopes), strict=True)
    return float(np.max([relative_error(backend.get(a)[kept], exact[kept]) for a, exact in pairs]))


def score_error(backend: Backend, problem: KnownPass, X: Any) -> float:
    chunks = backend.matrix(X).map_scores(lambda _, S: S.copy(), *problem.model_on(backend))
    return relative_error(np.concatenate([*map(backend.get, chunks)]), problem.exact_scores())


def prediction_error(backend: Backend, problem: KnownPass, X: Any) -> float:
    """How far the scores of the chosen classes fall short of the best."""
    scores = problem.exact_scores()
    chosen = backend.get(backend.matrix(X).predict(*problem.model_on(backend)[:2]))
    if not 0 <= chosen.min() <= chosen.max() < scores.shape[1]:
        return np.inf
    return relative_error(scores[np.arange(len(scores)), chosen], scores.max(axis=1))


def adjoint_error(backend: Backend, problem: KnownPass, X: Any, power: int = 1) -> float:
    slopes = problem.exact_rows()[2].astype(problem.dtype)
    found = backend.matrix(X).adjoint(backend.put(slopes), squared=power == 2)
    return relative_error(
        backend.get(found), ((problem.X.astype(np.float64) ** power).T @ slopes).T
    )


def squared_adjoint_error(backend: Backend, problem: KnownPass, X: Any) -> float:
    return adjoint_error(backend, problem, X, 2)
