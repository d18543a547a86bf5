"""What dense and sparse rows share: each call becomes a job, and runs on its first sound path."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from gpulin.arrays import arithmetic_dtype
from gpulin.backends.base import Backend
from gpulin.backends.cuda import launch
from gpulin.backends.cuda.device import Device
from gpulin.backends.cuda.host import HostPasses
from gpulin.backends.cuda.passes import Passes
from gpulin.backends.cuda.plan.job import ON_THE_HOST, Job, Path, Task
from gpulin.backends.heads import PLAIN, Head
from gpulin.losses import Array, Loss, Targets

T = TypeVar("T")


class Card(Backend, Protocol):
    @property
    def device(self) -> Device: ...

    def path_for(self, job: Job, loss: Loss | None = None) -> Path: ...


def loss_fields(loss: Loss, targets: Targets) -> dict[str, Any]:
    """Of a `Job`."""
    return {
        "loss": type(loss).__name__,
        "one_rival": loss.one_rival,
        "table": loss.table is not None,
        "costs": targets.cost is not None,
    }


@dataclass(frozen=True, eq=False)
class CudaMatrix:
    """A subclass holds the rows."""

    backend: Card
    spare: int | None  # bytes into which chunks may grow; None for whatever is free

    @property
    def device(self) -> Device:
        return self.backend.device

    @property
    def shape(self) -> tuple[int, int]:
        raise NotImplementedError

    def job(self, task: Task, K: int, weights: np.dtype, **fields: Any) -> Job:
        raise NotImplementedError

    def spare_bytes(self) -> int:
        return self.device.free_bytes() if self.spare is None else self.spare

    def within(self, spare_bytes: int) -> Self:
        return replace(self, spare=spare_bytes)

    def loss_and_grad(
        self,
        loss: Loss,
        targets: Targets,
        W: Array,
        b: Array | None,
        head: Head = PLAIN,
        *,
        centring: bool = False,
    ) -> tuple[Array, Array, Array]:
        xp, dtype = self.device.xp, arithmetic_dtype(W.dtype)
        if not self.shape[0]:
            return xp.zeros((), np.float64), xp.zeros(W.shape, dtype), xp.zeros(len(W), dtype)
        targets = launch.kernel_ready(self.device, loss, targets, dtype)
        fields = loss_fields(loss.each, targets) | _head_fields(head, len(W))
        if loss.each is not loss:  # as with a head, the rows of scores are not those of the outputs
            fields["head_classes"] = len(W) // targets.models
        passes = self._passes(self.job(Task.GRADIENT, len(W), W.dtype, **fields), loss.each)
        return passes.loss_and_grad(loss, targets, W, self._bias(b, dtype), head, centring)

    def predict(self, W: Array, b: Array | None) -> Array:
        if not self.shape[0]:
            return self.device.xp.empty(0, np.int64)
        job = self.job(Task.PREDICTION, len(W), W.dtype, loss="BestClass")
        return self._passes(job).predict(W, self._bias(b, job.dtype))

    def map_scores(
        self, visit: Callable[[slice, Array], T], W: Array, b: Array | None, head: Head = PLAIN
    ) -> list[T]:
        if not self.shape[0]:
            return []
        job = self.job(Task.SCORES, len(W), W.dtype, **_head_fields(head, len(W)))
        return self._passes(job).map_scores(visit, W, b, head)

    def adjoint(self, slopes: Array, *, squared: bool = False) -> Array:
        if not self.shape[0]:
            return self.device.xp.zeros((slopes.shape[1], self.shape[1]), slopes.dtype)
        task = Task.SQUARED_ADJOINT if squared else Task.ADJOINT
        return self._passes(self.job(task, slopes.shape[1], slopes.dtype)).adjoint(slopes)

    def _passes(self, job: Job, loss: Loss | None = None) -> Passes | HostPasses:
        path = self.backend.path_for(job, loss)
        return HostPasses(self, job) if path == ON_THE_HOST else Passes(self, job, path)

    def _bias(self, b: Array | None, dtype: np.dtype) -> Array | None:
        return None if b is None else launch.aligned(self.device, b, dtype)


def _head_fields(head: Head, outputs: int) -> dict[str, int]:
    return {} if head is PLAIN else {"head_classes": head.classes(outputs), "span": head.span}
