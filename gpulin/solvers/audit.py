"""When to stop a solver that knows only gradients.

Slow progress does not show that F is near its minimum. So once progress is slow, a smooth F is
put to the default solver's test, on a copy; the hinges have no such test and never pass.
"""

import math
from dataclasses import replace

from gpulin.losses import Array, KinkedLoss, SmoothLoss
from gpulin.objective.objective import Objective
from gpulin.objective.profile import profile_of
from gpulin.objective.values import loss_alone, mistakes
from gpulin.solvers.auto import AutoSolver
from gpulin.solvers.progress import Progress, Stop

MOST_TEST_STEPS = 100


class Audit:
    def __init__(self, tol: float, rate: float | None, patience: float = math.inf) -> None:
        """Give up after `patience` reviews in a row without a gain of `tol`."""
        self.tol, self.rate, self.patience = tol, rate, patience
        self.best, self.idle = math.inf, 0
        self.floor: float | None = None

    def review(self, objective: Objective, theta: Array, progress: Progress) -> Stop | None:
        """Record an iterate, and say whether to stop there."""
        value = float(objective.penalty(theta) + loss_alone(objective, objective.loss, theta))
        if not math.isfinite(value):
            raise ValueError(f"the fit diverged: learning_rate={self.rate} is too large for X")
        gap = math.inf if self.floor is None else max(value - self.floor, 0)
        progress.record(objective, theta, value, gap, final=True)

        if isinstance(objective.loss, SmoothLoss | KinkedLoss):
            measure, gain = value, self.tol * value
        else:
            # A perceptron's loss is 0 at W = 0, so its mistakes are counted instead.
            measure, gain = mistakes(objective, theta), self.tol * objective.profile.weight
            if not measure:
                return Stop.NO_MISTAKES
        self.idle = 0 if measure < self.best - gain else self.idle + 1
        self.best = min(self.best, measure)
        slow = self.tol > 0 and (self.idle > 0 or progress.exhausted)
        if slow and progress.iterations and isinstance(objective.loss, SmoothLoss):
            if self.floor is None:
                self.floor = self._floor(objective, theta)
            if value - self.floor <= self.tol * value:
                return Stop.TOLERANCE
        if progress.exhausted:
            return Stop.MAX_ITER
        return Stop.NO_PROGRESS if self.tol > 0 and self.idle >= self.patience else None

    def _floor(self, objective: Objective, theta: Array) -> float:
        # The default solver needs the features' spread and the rows' leverage.
        shards, profile = profile_of(objective.shards, objective.layout.outputs, objective.dtype)
        objective = replace(objective, shards=shards, profile=profile)
        trial = Progress(MOST_TEST_STEPS)
        stop = AutoSolver().solve(objective, theta, self.tol / 10, trial)
        return trial.value * (1 - self.tol / 10) if stop.converged else 0.0
