"""A pass over the examples in random batches."""

from itertools import pairwise

import numpy as np

from gpulin.losses import Array
from gpulin.objective.objective import Objective
from gpulin.objective.profile import column_peaks
from gpulin.shards import Shard
from gpulin.solvers.online.position import Position

BATCHES, BATCH_SIZES = 128, (8, 1024)  # in a pass by default, within these sizes
GATHERS, MOST_GATHERED = 16, 8  # a shard's at the least; and batches in one, which share its calls
MOSTLY_MEAN = 0.501  # of a column's mean square: such a column is non-zero in most rows


class Steps:
    """A subclass gives the step on one batch."""

    may_separate = False
    """Whether the last weights may have no mistakes left, and the fit should look."""

    def __init__(
        self, objective: Objective, position: Position, batch_size: int | None, average: bool
    ) -> None:
        self.objective, self.position, examples = objective, position, objective.profile.examples
        self.batch_size = batch_size or int(np.clip(examples // BATCHES, *BATCH_SIZES))
        self.size_is_given = bool(batch_size)
        position.weight_seen += objective.profile.weight
        if not average:
            position.totals = None
        elif position.totals is None:
            position.totals = position.weights * position.steps

    def measure_columns(self) -> Array:
        """Set the columns' scales and offsets, and return their mean squares about the offsets."""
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
        return variances

    def step(self, batch: Shard) -> None:
        raise NotImplementedError

    def one_pass(self) -> None:
        position = self.position
        random = np.random.default_rng([position.seed, position.epochs])
        for shard in self.objective.shards.shuffled(random):
            order = shard.backend.put(random.permutation(len(shard)))
            cuts = self._cuts(len(shard))
            together = max(min(len(cuts) // GATHERS, MOST_GATHERED), 1)
            for first in range(0, len(cuts) - 1, together):
                ends = cuts[first : first + together + 1]
                rows = shard[order[ends[0] : ends[-1]]]
                for start, stop in pairwise(ends):
                    self.step(rows[start - ends[0] : stop - ends[0]])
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


def _column_moments(shard: Shard, weight: float) -> tuple[Array, ...]:
    column, matrix = shard.row_weights(np.float64) / weight / shard.head.span, shard.matrix
    return tuple(matrix.adjoint(column, squared=squared)[0] for squared in (False, True))
