"""What a method takes and gives.

A method is a generator of iterates, each better than the last. It does not decide when F is close
enough, and it ends only when it can make no more progress.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from gpulin.losses import Array
from gpulin.objective.objective import Objective
from gpulin.preconditioners.ladder import Ladder


class Stop(Enum):
    TOLERANCE = "tolerance: F is within tol of its minimum"
    NEARBY_TOLERANCE = (
        "tolerance, nearby: without a penalty there is no proof, but no model with weights up to "
        "twice as large is better by tol"
    )
    NO_MISTAKES = "separable: the training data are classified without any loss"
    SEPARABLE = (
        "separable: the classes can be split perfectly, so without a penalty F has no minimum"
    )
    NO_OPTIMUM = "no optimum: without a penalty, F falls for ever as some weights grow"
    PRECISION = "precision: rounding error hides any further progress"
    MAX_ITER = "max_iter: the iterations ran out"
    NO_PROGRESS = "no progress: the last passes over the data gained less than tol"
    INTERRUPTED = "interrupted"

    @property
    def converged(self) -> bool:
        return self in (Stop.TOLERANCE, Stop.NEARBY_TOLERANCE, Stop.NO_MISTAKES)


@dataclass(frozen=True)
class Iterate:
    """A model, what is known of it, and what a method needs to go on from it."""

    objective: Objective  # in the precision that has been reached, on shards with any duals
    theta: Array
    value: float = np.inf
    gap: float = np.inf  # to F's minimum: proved if it is within tol, else perhaps an estimate
    steps: int = 0
    stop: Stop | None = None  # where the method has a reason of its own
    ladder: Ladder | None = None
    sigma: float = 0.0  # of the proximal-point method; 0 if there are no duals
    separable: bool = False  # whether the duals say so
    position: Any = None  # of SGD
    # What the gap rests on, if either.
    gradient: Array = None
    has_duals: bool = False


Method = Callable[[Iterate, float, int], Iterator[Iterate]]
"""From a start, `tol`, and the count of steps at which it must yield."""


class Stalls:
    """Counts the iterates in a row that have improved on neither F, the gap nor the gradient."""

    SHARE = 0.95

    def __init__(self, objective: Objective) -> None:
        self.shares = np.array([1 - objective.value_noise, self.SHARE, self.SHARE])
        self.least, self.count = np.full(3, np.inf), 0

    def after(self, value: float, gap: float, gradient_norm: float = np.inf) -> int:
        latest = np.array([value, gap, gradient_norm])
        self.count = 0 if (latest < self.shares * self.least).any() else self.count + 1
        self.least = np.fmin(latest, self.least)
        return self.count
