"""Mini-batch SGD, which for the perceptron losses is the perceptron algorithm.

A step touches only the columns that its batch uses. Each column remembers when it was last
touched, and then catches up on its penalty and its share of the average in closed form. So a sparse
step costs its non-zeros, and gives what the same step on dense rows would.

Without a learning rate, steps are AdaGrad's (Duchi, Hazan and Singer, 2011) in each column's own
units, about the column's mean where that is far from zero. Default batches of a perceptron on many
rows are taken about those means too.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from itertools import count, pairwise
from typing import Any

import numpy as np

from gpulin.losses import Array
from gpulin.objective.l1 import shrink
from gpulin.objective.objective import TINY, Objective, loss_and_grad
from gpulin.objective.profile import column_peaks
from gpulin.objective.values import mistakes
from gpulin.shards import Shard
from gpulin.solvers.iterate import Iterate, Stop
from gpulin.solvers.review import Review

MANY = 1000  # examples
BATCHES, BATCH_SIZES = 128, (8, 512)  # in a pass by default, within these sizes
PATIENT_STEPS, PATIENCE = 2000, (5, 50)  # without a gain, in a number of passes within these
MOSTLY_MEAN = 0.501  # of a column's mean square: such a column is non-zero in most rows
BOLDNESS = 4.0
"""AdaGrad's step in score units. From 3 to 10 all did well on images, embeddings and raw tables."""


@dataclass
class Position:
    """All that another pass needs. Arrays have a row for each column of X, and one for b."""

    weights: Array  # (d + 1, K); the last row is the score at `offsets`
    totals: Array  # of the weights over all steps, when averaging; else None
    squares: Array  # (d + 1,) sums of squared gradients
    scales: Array  # (d + 1,)
    offsets: Array  # (d + 1,)
    seed: int
    steps: int = 0
    epochs: int = 0
    weight_seen: float = 0.0

    @classmethod
    def at(cls, objective: Objective, theta: Array, seed: int) -> "Position":
        xp, (W, b) = objective.xp, objective.layout.split(theta)
        K, d = W.shape
        weights = xp.zeros((d + 1, K))
        weights[:d], weights[d] = W.T, 0 if b is None else b
        return cls(weights, None, xp.zeros(d + 1), xp.zeros(d + 1), xp.zeros(d + 1), seed)

    def spread_over(self, columns: np.ndarray, features: int) -> "Position":
        """On the host, for an X of which these were the columns in use."""

        def spread(array: np.ndarray) -> np.ndarray:
            whole = np.zeros((features + 1, *array.shape[1:]))
            whole[np.append(columns, features)] = array
            return whole

        return self.converted(spread)

    def converted(self, convert: Any) -> "Position":
        arrays = {f.name: getattr(self, f.name) for f in fields(self)}
        return replace(self, **{k: convert(v) for k, v in arrays.items() if hasattr(v, "ndim")})


def stochastic(
    rate: float | None,
    batch_size: int | None,
    average: bool | None,
    start: Iterate,
    tol: float,
    last_step: int,
) -> Iterator[Iterate]:
    """An iterate a pass. By default a perceptron is averaged, unless its last weights separate."""
    objective, perceptron = start.objective, not start.objective.loss.penalised
    position = start.position.converted(lambda array: array.copy())
    steps = _Steps(
        objective, position, rate, batch_size, perceptron if average is None else average
    )
    batches = -(-objective.profile.examples // steps.batch_size)
    review = Review(tol, rate, patience=np.clip(PATIENT_STEPS // batches, *PATIENCE))
    for passes in count(start.steps + 1):
        steps.one_pass()
        iterate = review(objective, steps.theta(position.totals is not None), passes)
        if average is None and perceptron and not mistakes(objective, last := steps.theta(False)):
            iterate = Iterate(objective, last, 0.0, 0.0, passes, Stop.NO_MISTAKES)
        yield replace(iterate, position=position.converted(lambda array: array.copy()))


def _column_moments(shard: Shard, weight: float) -> tuple[Array, ...]:
    column, matrix = shard.row_weights(np.float64) / weight / shard.head.span, shard.matrix
    return tuple(matrix.adjoint(column, squared=squared)[0] for squared in (False, True))


class _Steps:
    def __init__(
        self,
        objective: Objective,
        position: Position,
        rate: float | None,
        batch_size: int | None,
        average: bool,
    ) -> None:
        xp, profile, d = objective.xp, objective.profile, objective.layout.features
        self.objective, self.position, self.rate = objective, position, rate
        self.batch_size = batch_size or int(np.clip(profile.examples // BATCHES, *BATCH_SIZES))
        self.size_is_given = bool(batch_size)
        position.weight_seen += profile.weight
        self.l2, self.l1 = (
            xp.concatenate([xp.full(d, penalty / objective.C / position.weight_seen), xp.zeros(1)])
            for penalty in (objective.l2, objective.l1)
        )
        if not average:
            position.totals = None
        elif position.totals is None:
            position.totals = position.weights * position.steps
        self.touched = xp.full(d + 1, position.steps)
        # In a batch, updates along the features' mean all add up and swamp the rest.
        recentred = not batch_size and profile.examples >= MANY
        perceptron = not objective.loss.penalised
        self.reach = self._measure_columns() if not rate or (perceptron and recentred) else 1.0
        self.always = xp.concatenate([xp.flatnonzero(position.offsets), xp.full(1, d)])

    def _measure_columns(self) -> float:
        """Set the columns' scales and offsets, and return a row's typical length in those units."""
        objective, position = self.objective, self.position
        sums, squares = objective.shards.sum(_column_moments, objective.profile.weight)
        peaks = column_peaks(objective.shards)
        offsets, scales = position.offsets[:-1], position.scales[:-1]
        if objective.layout.intercept and not position.steps:
            # Touching such columns at every step costs little.
            offsets[...] = sums * (sums**2 > MOSTLY_MEAN * squares)
            position.weights[-1] += offsets @ position.weights[:-1]
        variances = np.maximum(squares - offsets * (2 * sums - offsets), 1e-12 * squares)
        scales[...] = np.maximum(scales, np.where(offsets != 0, 3 * variances**0.5, peaks))
        position.scales[-1] = 1
        return float(1 + (variances / (scales**2 + TINY)).sum()) ** 0.5

    def one_pass(self) -> None:
        position = self.position
        random = np.random.default_rng([position.seed, position.epochs])
        for shard in self.objective.shards.shuffled(random):
            order = shard.backend.put(random.permutation(len(shard)))
            for start, stop in pairwise(self._cuts(len(shard))):
                self._step(shard[order[start:stop]])
        self._catch_up(slice(None))
        position.epochs += 1
        self.objective.charge(1)

    def _cuts(self, rows: int) -> list[int]:
        """Default batches are even: a short one would end every streamed piece on a noisy step."""
        if self.size_is_given:
            return [*range(0, rows, self.batch_size), rows]
        batches = max(round(rows / self.batch_size), 1)
        return sorted({rows * batch // batches for batch in range(batches + 1)})

    def theta(self, averaged: bool) -> Array:
        position = self.position
        weights = position.totals / position.steps if averaged else position.weights
        return self.objective.layout.join(weights[:-1].T, weights[-1] - position.offsets @ weights)

    def _rates(self, rows: Array | slice) -> Array:
        if self.rate:
            return np.full_like(self.l2[rows], self.rate)
        spread = self.position.scales[rows] * np.sqrt(self.position.squares[rows])
        return (spread > 0) * (BOLDNESS / self.reach) / (spread + TINY)

    def _step(self, batch: Shard) -> None:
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
