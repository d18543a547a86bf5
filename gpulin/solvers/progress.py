"""The record of a running fit: its best model so far, and why it stopped."""

import time
from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

import numpy as np

from gpulin.losses import Array
from gpulin.objective.objective import Objective


class Stop(Enum):
    TOLERANCE = "tolerance: F is within tol of its minimum"
    NO_MISTAKES = "separable: the training data are classified without any loss"
    SEPARABLE = (
        "separable: the classes can be split perfectly, so without a penalty F has no minimum"
    )
    PRECISION = "precision: rounding error hides any further progress"
    MAX_ITER = "max_iter: the iterations ran out"
    NO_PROGRESS = "no progress: the last passes over the data gained less than tol"
    INTERRUPTED = "interrupted"

    @property
    def converged(self) -> bool:
        return self in (Stop.TOLERANCE, Stop.NO_MISTAKES)


class Iteration(NamedTuple):
    objective: float
    gap: float
    """The estimated distance from F to its minimum, as a fraction of F; infinite if unknown."""
    passes: float
    seconds: float


class Progress:
    def __init__(self, max_iter: int, *watchers: Callable[["Progress"], None]) -> None:
        self.max_iter = max_iter
        self.watchers = watchers
        self.started = time.perf_counter()
        self.history: list[Iteration] = []
        self.iterations = 0
        self.value = np.inf
        self.best: tuple[Objective, Array] | None = None

    @property
    def exhausted(self) -> bool:
        return self.iterations >= self.max_iter

    def record(
        self, objective: Objective, theta: Array, value: float, gap: float, *, final: bool = False
    ) -> None:
        """Note an iterate, which must not change afterwards. A `final` one replaces the best."""
        if value <= self.value or final:
            self.best, self.value = (objective, theta), value
        relative = gap / value if value > 0 else 0.0
        seconds = time.perf_counter() - self.started
        self.history.append(Iteration(value, relative, objective.meter.passes, seconds))
        for watch in self.watchers:
            watch(self)
