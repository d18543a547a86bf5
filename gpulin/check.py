"""Every kernel of a backend against float64 on the same inputs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gpulin.backends.base import Backend
from gpulin.backends.cuda.backend import CudaBackend
from gpulin.backends.cuda.plan.job import Job, Method, Path
from gpulin.backends.cuda.plan.paths import nearest_path
from gpulin.backends.reference import (
    BOUNDS,
    SIGMA,
    KnownPass,
    adjoint_error,
    backpropagation_error,
    off_the_kinks,
    pass_error,
    prediction_error,
    random_problem,
    row_error,
    score_error,
)
from gpulin.losses import LOSSES, Loss, Targets
from gpulin.losses.quadratic import CoupledQuadratic, SeparateQuadratic
from gpulin.losses.softmax import SoftLabelSoftmax
from gpulin.trainer import Trainer

EVERY_LOSS: dict[str, Loss] = {
    type(loss).__name__: loss
    for loss in (
        *LOSSES.values(),
        *(loss.proximal(SIGMA) for loss in LOSSES.values() if loss.proximal),
        SoftLabelSoftmax(),
        CoupledQuadratic(),
        SeparateQuadratic(),
    )
}

FMAS = Path(Method.CUBLAS, Method.CUBLAS)
SHORT_CUBLAS = Path(Method.SHORT_CUBLAS, Method.SHORT_CUBLAS)
TENSOR_ONE_READ = Path(Method.TENSOR_ONE_READ)
FUSED = Path(Method.TENSOR_SLOPES)
TENSOR_PRODUCTS = Path(Method.TENSOR_PRODUCT, Method.TENSOR_PRODUCT)


@dataclass(frozen=True)
class CheckResult:
    name: str
    error: float
    bound: float

    @property
    def passed(self) -> bool:
        return self.error <= self.bound  # false for NaN


def uncentred(problem: KnownPass) -> KnownPass:
    """Positive X, balanced classes and W near 0. The gradient is then a small difference of long
    sums of like terms, which shows any bias in their rounding."""
    (n, d), K, random = problem.X.shape, len(problem.W), np.random.default_rng(0)
    X = random.random((n, d), np.float32).astype(problem.X.dtype)
    W = (problem.W.astype(problem.dtype) / 100).astype(problem.W.dtype)
    targets = Targets(random.permutation(n) % K)
    return off_the_kinks(replace(problem, X=X, targets=targets, W=W, b=None))


def along_class_means(problem: KnownPass) -> KnownPass:
    """Each row of W along its class's mean, so that all the terms of a true score add up."""
    (n, d), K, random = problem.X.shape, len(problem.W), np.random.default_rng(0)
    means, y = random.standard_normal((K, d)), np.arange(n) % K
    X = (means[y] + random.standard_normal((n, d))).astype(problem.X.dtype)
    W = (means * (8 / d)).astype(problem.W.dtype)
    return off_the_kinks(replace(problem, X=X, targets=Targets(y), W=W, b=None))


def at_the_minimum(problem: KnownPass) -> KnownPass:
    """The weights of a softmax fit to positive X, where the rows' terms cancel."""
    problem = uncentred(problem)
    X, y = problem.X.astype(np.float64), problem.targets.y
    X += 0.3 * np.random.default_rng(1).random((len(problem.W), X.shape[1]))[y]
    fitted, X = Trainer(backend="numpy").fit(X, y), X.astype(problem.X.dtype)
    W, b = fitted.coef_.astype(problem.W.dtype), fitted.intercept_.astype(problem.dtype)
    return off_the_kinks(replace(problem, X=X, targets=Targets(y), W=W, b=b))


@dataclass(frozen=True)
class Check:
    regime: str
    measure: Callable[[Backend, KnownPass, Any], float]
    shape: tuple[int, int, int]  # n, d, K
    loss: str = "Softmax"
    stored: str = "float32"
    weights: str | None = None  # W's type, if it is X's own
    density: float = 1.0
    data: Callable[[KnownPass], KnownPass] | None = None
    wanted: Path | None = None  # on a card: the path, or as near to it as the card allows

    def run(self, backend: Backend) -> CheckResult:
        loss, types = EVERY_LOSS[self.loss], self.stored + " with W" * bool(self.weights)
        problem = random_problem(loss, *self.shape, self.stored, self.density, weights=self.weights)
        problem = self.data(problem) if self.data else problem
        name = "{}: {}, {}, {}×{}, K={}".format(self.regime, self.loss, types, *self.shape)
        taken: list[Path] = []
        if isinstance(backend, CudaBackend):
            limits = backend.device.limits

            def untried(job: Job) -> Path:  # a faulty kernel must fail here, not give way
                taken.append(nearest_path(limits, job, self.wanted))
                return taken[-1]

            backend = CudaBackend(backend.device, untried)
        try:
            error = self.measure(backend, problem, problem.X)
        except Exception as failure:
            error, name = np.nan, f"{name} ({type(failure).__name__}: {failure})"
        return CheckResult(f"{name}, by {taken[0]}" if taken else name, error, problem.bound)


def checks(backend: Backend) -> Iterator[Check]:
    types = list(BOUNDS)
    whole_pass = partial(Check, measure=pass_error)
    for loss in EVERY_LOSS:
        yield whole_pass("narrow rows", shape=(301, 21, 7), loss=loss)
        yield whole_pass("chunks", shape=(301, 21, 50), loss=loss, stored="float64")
        yield Check("scores alone", row_error, (33, 2, 333), loss)
    for stored in types:
        yield whole_pass("few classes", shape=(203, 785, 5), stored=stored)
        yield whole_pass("many classes", shape=(1030, 21, 1025), stored=stored)
        yield Check("prediction", prediction_error, (301, 21, 50), stored=stored)
        yield Check("scores", score_error, (301, 21, 50), stored=stored)
        yield Check("adjoint", adjoint_error, (301, 21, 50), stored=stored)
        yield whole_pass("violators", shape=(700, 136, 600), loss="Hinge", stored=stored)
    for K in (10, 4000, 70001):
        yield Check("scores alone", row_error, (7, 2, K))
        yield Check("prediction", prediction_error, (7, 2, K), wanted=FMAS)
    for stored in ("float32", "float64"):
        for K in (3, 16):
            yield whole_pass("sparse", shape=(1001, 300, K), stored=stored, density=0.02)

    on_card = isinstance(backend, CudaBackend)
    for stored in types[1:]:
        own = None if stored == "float32" else stored
        products = SHORT_CUBLAS if own else TENSOR_PRODUCTS
        same = partial(whole_pass, stored=stored, weights=own)
        for wanted in (TENSOR_ONE_READ, FUSED, products) if on_card else (None,):
            yield same("uncentred", shape=(3840, 64, 32), data=uncentred, wanted=wanted)
            yield same("at a minimum", shape=(640, 64, 32), data=at_the_minimum, wanted=wanted)
        yield same("fitted", shape=(24, 4096, 200), data=along_class_means, wanted=FUSED)
        yield same("fitted", shape=(24, 4096, 300), data=along_class_means, wanted=products)
        if own:
            yield same("few classes", shape=(70, 1024, 32))
            yield whole_pass("few classes", shape=(70, 768, 32), stored=stored)
            yield whole_pass("100 classes", shape=(301, 768, 100), stored=stored)
        for loss in ("Softmax", "Hinge"):
            yield same("100 classes", shape=(301, 768, 100), loss=loss)
            for K in (100, 601) if on_card else ():
                yield Check("with dX", backpropagation_error, (133, 72, K), loss, stored, own)
    for loss in EVERY_LOSS if on_card else ():
        for wanted in (TENSOR_ONE_READ, FUSED):
            yield whole_pass("tensor cores", shape=(35, 64, 33), loss=loss, wanted=wanted)


def run_checks(backend: Backend) -> Iterator[CheckResult]:
    return (check.run(backend) for check in checks(backend))
