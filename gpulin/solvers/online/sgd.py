"""Mini-batch SGD.

A step touches only the columns that its batch uses. Each column remembers when it was last
touched, and then catches up on its penalty and its share of the average in closed form. So a sparse
step costs its non-zeros, and gives what the same step on dense rows would.

Without a learning rate, steps are AdaGrad's (Duchi, Hazan and Singer, 2011) in each column's own
units, about the column's mean where that is far from zero.
"""

from dataclasses import replace

import numpy as np

from gpulin.losses import Array
from gpulin.objective.l1 import shrink
from gpulin.objective.objective import TINY, Objective, loss_and_grad
from gpulin.shards import Shard
from gpulin.solvers.online.position import Position
from gpulin.solvers.online.steps import Steps

BOLDNESS = 4.0
"""AdaGrad's step in score units. From 3 to 10 all did well on images, embeddings and raw tables."""


class SgdSteps(Steps):
    def __init__(
        self,
        objective: Objective,
        position: Position,
        rate: float | None,
        batch_size: int | None,
        average: bool,
    ) -> None:
        super().__init__(objective, position, batch_size, average)
        xp, d, self.rate = objective.xp, objective.layout.features, rate
        self.l2, self.l1 = (
            xp.concatenate([xp.full(d, penalty / objective.C / position.weight_seen), xp.zeros(1)])
            for penalty in (objective.l2, objective.l1)
        )
        self.touched = xp.full(d + 1, position.steps)
        if not rate:
            lengths = self.measure_columns() / (position.scales[:-1] ** 2 + TINY)
            self.reach = float(1 + lengths.sum()) ** 0.5  # a row's, in the columns' own units
        self.always = xp.concatenate([xp.flatnonzero(position.offsets), xp.full(1, d)])

    def one_pass(self) -> None:
        super().one_pass()
        self._catch_up(slice(None))

    def _rates(self, rows: Array | slice) -> Array:
        if self.rate:
            return np.full_like(self.l2[rows], self.rate)
        spread = self.position.scales[rows] * np.sqrt(self.position.squares[rows])
        return (spread > 0) * (BOLDNESS / self.reach) / (spread + TINY)

    def step(self, batch: Shard) -> None:
        objective, position = self.objective, self.position
        used, matrix = batch.matrix.compact()
        rows: Array | slice = slice(None)
        inner: Array | slice = slice(0, -1)
        if not isinstance(used, slice):
            rows = np.concatenate([used, self.always])
            if len(self.always) > 1:
                rows = np.unique(rows)
                inner = np.searchsorted(rows, used)
            self._catch_up(rows)
        weights, offsets = position.weights[rows], position.offsets[rows]
        W = weights[inner].T.astype(objective.dtype)
        b = (weights[-1] - offsets @ weights).astype(objective.dtype)
        _, dW, db = loss_and_grad(replace(batch, matrix=matrix), objective.loss, W, b)

        gradient = np.zeros_like(weights)
        gradient[inner] = dW.T
        if objective.layout.intercept:
            gradient[-1] = db
            if len(self.always) > 1:
                gradient -= offsets[:, None] * db
        gradient *= objective.profile.examples / (objective.profile.weight * len(batch))
        if not self.rate:
            position.squares[rows] += np.einsum("jk,jk->j", gradient, gradient)
        rates = self._rates(rows)
        gradient *= rates[:, None]
        if objective.l2:
            weights *= self._decay(rows, rates)[:, None]
        weights -= gradient
        if objective.l1:
            weights = shrink(weights, (rates * self.l1[rows])[:, None])
        position.weights[rows] = weights
        if position.totals is not None:
            position.totals[rows] += weights
        position.steps += 1
        self.touched[rows] = position.steps

    def _decay(self, rows: Array | slice, rates: Array) -> Array:
        return np.maximum(1 - rates * self.l2[rows], 0)

    def _catch_up(self, rows: Array | slice) -> None:
        """Take the steps in which these columns had no gradient but the penalty's."""
        objective, position = self.objective, self.position
        missed = position.steps - self.touched[rows]
        self.touched[rows] = position.steps
        if not (objective.l2 or objective.l1):
            if position.totals is not None:
                position.totals[rows] += position.weights[rows] * missed[:, None]
            return
        rates = self._rates(rows)
        weights, decay = position.weights[rows], self._decay(rows, rates)
        kept = decay**missed
        series = np.where(decay < 1, (1 - kept) / np.maximum(1 - decay, TINY), missed)
        if position.totals is not None:
            position.totals[rows] += weights * (decay * series)[:, None]
        weights = weights * kept[:, None]
        if objective.l1:
            weights = shrink(weights, (rates * self.l1[rows] * series)[:, None])
        position.weights[rows] = weights
