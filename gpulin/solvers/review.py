"""Judges the iterates of a method that knows only gradients."""

import math
from dataclasses import replace

from gpulin.losses import Array
from gpulin.objective.objective import Objective
from gpulin.objective.values import loss_alone, loss_and_mistakes
from gpulin.solvers.iterate import Iterate, Stop
from gpulin.solvers.line_search import point_at
from gpulin.solvers.smooth import duality_gap


class Review:
    def __init__(self, tol: float, rate: float | None, patience: float = math.inf) -> None:
        """Give up after `patience` reviews in a row without a gain of `tol`."""
        self.tol, self.rate, self.patience = tol, rate, patience
        self.best, self.idle = math.inf, 0

    def __call__(self, objective: Objective, theta: Array, steps: int) -> Iterate:
        gap = math.inf
        if not objective.loss.penalised:
            value, mistakes = loss_and_mistakes(objective, theta)
        elif self.idle and self.tol:  # the gap needs a gradient, and is open while F falls quickly
            point = point_at(objective, theta)
            value, gap = point.value, duality_gap(objective, point, self.tol)
        else:
            value = float(objective.penalty(theta) + loss_alone(objective, objective.loss, theta))
        if not math.isfinite(value):
            raise ValueError(f"the fit diverged: learning_rate={self.rate} is too large for X")
        iterate = Iterate(objective, theta, value, gap, steps)

        measure, gain = value, self.tol * value
        if not objective.loss.penalised:
            measure, gain = mistakes, self.tol * objective.profile.weight
            if not measure:
                return replace(iterate, stop=Stop.NO_MISTAKES)
        self.idle = 0 if measure < self.best - gain else self.idle + 1
        self.best = min(self.best, measure)
        stuck = self.tol > 0 and self.idle >= self.patience and gap > self.tol * value
        return replace(iterate, stop=Stop.NO_PROGRESS) if stuck else iterate
