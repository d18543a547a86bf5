"""The mini-batch perceptron. A step touches only the columns of the rows that it got wrong.

In a batch, updates along what the rows share all add up and swamp the rest. So default batches on
many rows are taken about the features' means, and a sparse column moves the less, the more rows of
a batch have it. That is the perceptron on shifted and rescaled features, so it still separates
whatever can be separated.
"""

import numpy as np

from gpulin.losses import Array
from gpulin.objective.objective import TINY, Objective
from gpulin.objective.tables import slope_table
from gpulin.shards import Shard
from gpulin.solvers.online.position import Position
from gpulin.solvers.online.steps import Steps

MANY = 1000  # examples

CROWDING = 10
"""A column's rate is one over the root of this times its rows in a batch, if that is less than 1.
From 1 to 10 did about as well on news and on a tagger."""


class PerceptronSteps(Steps):
    def __init__(
        self,
        objective: Objective,
        position: Position,
        rate: float,
        batch_size: int | None,
        average: bool,
    ) -> None:
        super().__init__(objective, position, batch_size, average)
        profile, rates = objective.profile, objective.xp.full(len(position.weights), rate)
        if not batch_size and profile.examples >= MANY:
            squares = self.measure_columns()
            if profile.sparse:
                shares = np.append(squares / (position.scales[:-1] ** 2 + TINY), 1)
                rates /= np.sqrt(np.maximum(CROWDING * self.batch_size * shares, 1))
                # The intercept's column is as large as a typical entry.
                rates[-1] *= squares.sum() * profile.rows / max(profile.stored, 1)
        rates[-1] *= objective.layout.intercept
        self.rates = (rates * (profile.examples / profile.weight)).astype(objective.dtype)[:, None]
        self.shifted = objective.xp.flatnonzero(position.offsets)
        self.offsets = position.offsets[self.shifted].astype(objective.dtype)

    def one_pass(self) -> None:
        """The sum of the iterates is steps·weights, less each move times the steps before it."""
        position, first = self.position, self.position.steps
        self.weights, self.done = position.weights.astype(self.objective.dtype), 0
        super().one_pass()
        position.weights, position.steps = self.weights.astype(np.float64), first + self.done
        if position.totals is not None:
            position.totals += self.done * position.weights

    def step(self, batch: Shard) -> None:
        weights, head, shifted = self.weights, batch.head, self.shifted
        b = weights[-1] - self.offsets @ weights[shifted] if len(shifted) else weights[-1]
        slopes = slope_table(batch, self.objective.loss, weights[:-1].T, b)
        wrong = np.flatnonzero((slopes != 0).any(axis=1))
        self.may_separate = not len(wrong) or self.objective.profile.examples < MANY
        if len(wrong):
            slopes, own = slopes[wrong] / len(batch), batch.targets.weights
            slopes = head.adjoint(slopes if own is None else slopes * own[wrong][:, None])
            used, matrix = batch.rows(wrong).compact()
            db = slopes.sum(axis=0)
            self._move(slice(0, -1) if isinstance(used, slice) else used, matrix.adjoint(slopes).T)
            self._move(slice(-1, None), db)
            if len(shifted):
                self._move(shifted, -self.offsets[:, None] * db)
        self.done += 1

    def _move(self, rows: Array | slice, gradient: Array) -> None:
        move = gradient * self.rates[rows]
        self.weights[rows] -= move
        if self.position.totals is not None:
            self.position.totals[rows] += self.done * move
