"""No kernel is trusted on a card until it has matched float64 there, on a small seeded problem.

A path is tried on a miniature of the job, which launches the same kernels, and the verdict is kept
for the life of the process.
"""

import warnings
from collections.abc import Callable
from copy import copy
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gpulin.backends import reference
from gpulin.backends.base import Backend
from gpulin.backends.cuda.device import Device
from gpulin.backends.cuda.plan.job import ON_THE_HOST, Job, Path, Task
from gpulin.backends.cuda.plan.limits import Launch
from gpulin.backends.cuda.plan.paths import paths
from gpulin.backends.heads import GroupHead, Head
from gpulin.losses import LOSSES, Loss

MOST_ROWS = 333  # two tiles of the largest kernel, the second ragged
MOST_SCORES = 1 << 17
FEATURES = 160  # in chunks: several of the deepest rooms
LONG_ROW = 40_000  # classes: too many for registers
MANY_OUTPUTS = 1024  # past this, a product's kernel does not change

MEASURES = {
    Task.GRADIENT: reference.pass_error,
    Task.BACKPROPAGATION: reference.backpropagation_error,
    Task.PREDICTION: reference.prediction_error,
    Task.SCORES: reference.score_error,
    Task.ADJOINT: reference.adjoint_error,
    Task.SQUARED_ADJOINT: reference.squared_adjoint_error,
    Task.ROW_LOSS: reference.row_error,
}

BackendOf = Callable[[Any, Callable[[Job], Path]], Backend]
"""From a device and a choice of paths."""


class KernelWarning(UserWarning):
    """A kernel failed its trial on this card, and another path took its place."""


class Verdict(NamedTuple):
    fault: str  # empty if the path is sound
    kernels: tuple[str, ...] = ()


class _Witness:
    """The device, noting what is launched. It has one multiprocessor, so that blocks loop."""

    def __init__(self, device: Device) -> None:
        self._device, self.limits = device, device.limits._replace(multiprocessors=1)
        self.kernels: dict[str, None] = {}

    def launch(self, launch: Launch, *arguments: Any) -> None:
        self.kernels[launch.kernel] = None
        self._device.launch(launch, *arguments)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._device, name)


def first_sound_path(device: Device, job: Job, loss: Loss | None, backend_of: BackendOf) -> Path:
    failures, verdict = [], Verdict("")
    for path in paths(device.limits, job):
        if path == ON_THE_HOST:
            verdict = Verdict("")
            break
        key = (path, miniature(job, path))
        if (known := device.verdicts.get(key)) is None:
            known = device.verdicts[key] = _trial(device, *key, loss, backend_of)
            failures += [known] * bool(known.fault)
        if not (verdict := known).fault:
            break
    if failures:
        _warn(device, failures, verdict, path)
    return path


@lru_cache(1024)
def miniature(job: Job, path: Path) -> Job:
    """A small job with the same kernels. Sizes keep their remainders, which set the alignment."""

    def at_most(size: int, most: int) -> int:
        return min(size, most + size % 8)

    has_rows = job.loss and not job.head_classes
    K = at_most(job.K, LONG_ROW if has_rows else MANY_OUTPUTS)
    classes, span = at_most(job.head_classes, LONG_ROW), at_most(job.span, LONG_ROW)
    d = job.d if path.reads_once else 2 if job.task is Task.ROW_LOSS else FEATURES + job.d % 8
    examples = min(max(MOST_SCORES // max(K, classes), 5), max(MOST_ROWS // span, 5))
    job = job._replace(n=examples * span, d=d, K=K, head_classes=classes, span=span, entries=0)
    return job._replace(contiguous=path.reads_once and job.contiguous)


def _trial(
    device: Device, path: Path, job: Job, loss: Loss | None, backend_of: BackendOf
) -> Verdict:
    witness, problem = _Witness(device), _problem(job, loss)
    backend = backend_of(witness, lambda job: path)
    try:
        with np.errstate(all="ignore"):
            error = MEASURES[job.task](backend, problem, _laid_out(backend, job, problem.X))
    except MemoryError:  # no fault of the kernels'
        raise
    except Exception as failure:
        reason = str(failure).strip().partition("\n")[0]
        return Verdict(f"{type(failure).__name__}: {reason}", tuple(witness.kernels)[-1:])
    bound = problem.bound
    fault = "" if error <= bound else f"an error of {error:.1e}, against a bound of {bound:.0e}"
    return Verdict(fault, tuple(witness.kernels))


def _problem(job: Job, loss: Loss | None) -> reference.KnownPass:
    if loss and loss.parameter:
        loss = copy(loss)
        loss.parameter = reference.SIGMA  # a fit's own may be too large to compare
    head: Head | int | None = job.head_classes or None
    if job.span > 1 or (job.K == job.head_classes == 1):
        head = GroupHead(job.span)
    return reference.random_problem(
        loss or LOSSES["ova_logistic"],
        job.n // job.span,
        job.d,
        job.K,
        job.stored,
        density=0.1 if job.index_bytes else 1.0,
        weights=job.weights,
        costs=job.costs,
        head=head,
    )


def _laid_out(backend: Backend, job: Job, X: Any) -> Any:
    """With the job's alignment, or its type of index."""
    if job.index_bytes:
        X.indices, X.indptr = (A.astype(f"i{job.index_bytes}") for A in (X.indices, X.indptr))
        return X
    if not job.alignment:
        return backend.put(X.repeat(2, axis=1))[:, ::2]
    offset = job.alignment % 16 // X.itemsize
    return backend.put(np.concatenate([X.flat[:offset], X.ravel()]))[offset:].reshape(X.shape)


def _warn(device: Device, failures: list[Verdict], sound: Verdict, path: Path) -> None:
    """Once for each kernel, however many shapes it fails on."""
    named = device.verdicts.setdefault("named", set())
    # A kernel that another path has just used soundly is not to blame.
    blamed = [[k for k in f.kernels if k not in sound.kernels] or ["cuBLAS"] for f in failures]
    news = [
        f"{' or '.join(kernels)} ({failure.fault})"
        for kernels, failure in zip(blamed, failures, strict=True)
        if not named.issuperset(kernels)
    ]
    named.update(*blamed)
    if news:
        warnings.warn(
            f"a CUDA kernel failed its check on this card: {'; '.join(news)}. gpulin uses {path} "
            "instead, which is right but may be slower. Please report this with `gpulin check`",
            KernelWarning,
            stacklevel=2,
        )
