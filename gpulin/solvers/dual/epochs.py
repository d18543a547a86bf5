"""Epochs of dual steps on some of the rows, in float32.

The weights follow the duals: W = -C Σ wᵢβᵢxᵢᵀ / l2. In a block, each row steps as if it were alone,
and a line search shortens the joint step where they get in each other's way. They would always do
so along directions that many rows share, such as frequent words, and the intercept has no penalty
at all. So an epoch works on

    F(W) + l2/2 ‖W - anchor‖², in the metric M - I,

and the anchor then moves on with momentum, as in Catalyst (Lin, Mairal and Harchaoui, 2015).
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpulin.backends.numpy.blocks import Block, blocks_of
from gpulin.losses import Array, Targets
from gpulin.losses.dual_step import dual_step, mobility
from gpulin.objective.objective import TINY, Objective
from gpulin.shards import Shard
from gpulin.solvers.dual.metric import DiagonalMetric, FullMetric, Metric
from gpulin.solvers.dual.pair import Pair, pull_of

BLOCK_SECONDS = 250e-6
"""A block's work: several times the fixed cost of its NumPy calls, and still within the cache."""
SCORE_SECONDS, ENTRY_SECONDS = 7e-9, {True: 4e-10, False: 2.5e-11}  # the second by sparsity
LEAST_BLOCKS, LEAST_BLOCK_ROWS = 16, 32
SAMPLED_BLOCKS = 24

MOST_INTERCEPT_INERTIA = 3
"""A heavier intercept leaves the duals further from the zero sum that a certificate needs."""

OVERSHOOT = 1.2
"""Of the best length for a joint step. Whole steps are worth it: they put duals on bounds."""

LEAST_STIFFNESS = 1e-6  # of an empty row
LEAST_GAIN = 1e-6  # of the first epoch's, which bounds an epoch's vote


class Pace(NamedTuple):
    inertia: float  # M - I over the curvature of a block
    momentum: float


class _Step(NamedTuple):
    examples: Array
    rows: Block
    sides: Array  # (B, 2): x̃·pending, and 1
    targets: Targets
    weights: Array  # of mean 1
    stiffness: Array  # how far a unit of a row's duals moves its scores
    total: Array  # of the duals over the epochs, if they are averaged


class Epochs:
    """Scores are x̃·W + sides·side_weights. The second term centres sparse rows, and adds b."""

    def __init__(
        self,
        objective: Objective,
        shard: Shard,
        start: Pair,
        examples: Array,
        pace: Pace,
        random: np.random.Generator,
    ) -> None:
        self.objective, self.shard, self.start = objective, shard, start
        self.pace, self.random, self.share = pace, random, len(examples) / len(shard)
        self.scale = (objective.C * objective.profile.mean_weight / objective.l2) ** 0.5
        weights = shard.score_weights(np.float64, objective.layout.outputs)
        self.row_weights = weights / objective.profile.mean_weight
        examples, cuts = random.permutation(examples), _cuts(objective, len(examples))
        self.metric, self.intercept_mass = self._measure(examples, cuts)
        self.pending = (self.scale * self.metric.pending).astype(np.float32)
        corner = self.scale**2 / self.intercept_mass + self.pending @ self.pending
        self.side_metric = np.array([[0, -1], [-1, corner]], np.float32)
        self.steps = self._prepare(examples, cuts)
        self._begin()

    def _measure(self, examples: Array, cuts: list[int]) -> tuple[Metric, float]:
        objective, inertia, profile = self.objective, self.pace.inertia, self.objective.profile
        # In a smaller sample, one entry would be enough to make a column heavy.
        blocks = max(SAMPLED_BLOCKS, int(inertia * profile.examples / profile.stored))
        cuts = cuts[: blocks + 1]
        sampled = examples[: cuts[-1]]
        sample, stiffness = self.shard[sampled], objective.row_curvature / objective.l2
        duals = np.asfortranarray(self.start.duals.take(sampled, axis=0))
        masses = mobility(objective.loss, duals, sample.targets, stiffness)
        masses *= self.row_weights[sampled] * (self.scale**2 / (len(cuts) - 1))
        kind = DiagonalMetric if profile.sparse else FullMetric
        metric = kind(sample.matrix, masses * inertia, objective.layout)
        return metric, float(masses.sum(axis=0).max()) * min(inertia, MOST_INTERCEPT_INERTIA)

    def _prepare(self, examples: Array, cuts: list[int]) -> list[_Step]:
        X, norms = self.metric.rows(self.shard.matrix, examples, self.scale)
        sides = np.ones((len(examples), 2), np.float32)
        if self.objective.layout.intercept:
            pending = np.zeros(X.shape[1], np.float32)
            pending[self.metric.tied] = self.pending
            sides[:, 0] = X @ pending
            norms += self.side_metric[1, 1] - 2 * sides[:, 0]
        weights, given = self.row_weights[examples].astype(np.float32), self.shard.targets
        stiffness = np.maximum(norms[:, None] * weights, LEAST_STIFFNESS)
        y = given.y[examples].astype(np.intp)
        cost = None if given.cost is None else given.cost.astype(np.float32)
        steps = []
        for ends, rows in zip(pairwise(cuts), blocks_of(X, cuts), strict=True):
            run = slice(*ends)
            duals = np.asfortranarray(self.start.duals.take(examples[run], axis=0))
            targets = Targets(y[run], duals=duals, cost=cost)
            total = None if self.objective.loss.smooth else np.zeros_like(duals)
            own = sides[run], targets, weights[run], stiffness[run]
            steps.append(_Step(examples[run], rows, *own, total))
        return steps

    def _begin(self) -> None:
        """Anchor at the start's θ, and find the weights that its duals then give."""
        layout, l2, metric = self.objective.layout, self.objective.l2, self.metric
        (W, b), (v, excess) = layout.split(self.start.theta), layout.split(self.start.pull)
        self.W = np.multiply(v.T, -1 / (l2 * self.scale), dtype=np.float32, order="C")
        self.side_weights = np.zeros((2, layout.outputs), np.float32)
        W, v = W.T[metric.tied], v.T[metric.tied]
        self.anchor = np.vstack([metric.raised(W) / self.scale, np.zeros(layout.outputs)])
        tied = self.anchor.copy()
        if excess is not None:
            self.anchor[-1] = b + self._offset() @ W
            tied[-1] = self.anchor[-1] - excess / (l2 * self.intercept_mass)
            v = v - self._offset()[:, None] * excess
        tied[:-1] -= metric.lowered(v / l2 + W) / self.scale
        self._set_tied(tied)
        self.latest, self.total = self.anchor, np.zeros_like(self.anchor)
        self.gains: list[float] = []
        self.vote, self.votes = 1.0, 0.0  # of the next epoch in the mean, and of those so far

    def _offset(self) -> Array:
        """From θ's centre to the metric's."""
        centre = self.objective.layout.centre
        return self.metric.centre - (0 if centre is None else centre[self.metric.tied])

    def _set_tied(self, tied: Array) -> None:
        """The tied weights, and in a last row the scores at the centre."""
        self.W[self.metric.tied] = tied[:-1]
        self.side_weights[0], self.side_weights[1] = 0, tied[-1] - self.pending @ tied[:-1]

    def _tied(self) -> Array:
        W = self.W[self.metric.tied] + self.pending[:, None] * self.side_weights[0]
        return np.vstack([W, self.side_weights[1] + self.pending @ W])

    def run(self) -> float:
        """One epoch. Returns about what its steps gained."""
        gain = sum(self._take(self.steps[i]) for i in self.random.permutation(len(self.steps)))
        earlier, self.latest = self.latest, self._tied()
        self.total, self.votes = self.total + self.vote * self.latest, self.votes + self.vote
        anchor = self.latest + self.pace.momentum * (self.latest - earlier)
        shift, self.anchor = anchor - self.anchor, anchor
        shift[:-1] -= self.metric.eased(shift[:-1])
        self._set_tied(self.latest + shift)
        self.objective.charge(self.share)
        self.gains.append(gain)
        self.vote = (
            (len(self.gains) + 1) * self.gains[0] / (gain + LEAST_GAIN * self.gains[0] + TINY)
        )
        return gain * self.objective.C * self.objective.profile.mean_weight

    def _take(self, step: _Step) -> float:
        rows, targets, intercept = step.rows, step.targets, self.objective.layout.intercept
        weights = rows.weights(self.W)
        change = rows.scores(weights)
        if intercept:
            change += (self.side_weights.T @ step.sides.T).T
        curvature = dual_step(self.objective.loss, change, targets, 1 / step.stiffness)
        change -= targets.duals
        slopes = change * step.weights
        move = rows.adjoint(slopes)

        # The dual's curvature along the step, as it is and as each row took it to be.
        bend = 0.0 if curvature is None else _dot(slopes, change / curvature)
        actual, assumed = _dot(move, move) + bend, _dot(slopes, change * step.stiffness) + bend
        if intercept:
            side_pull = step.sides.T @ slopes
            side_move = self.side_metric @ side_pull
            actual += _dot(side_pull, side_move)
        length = min(OVERSHOOT * assumed / actual, 1) if actual > 0 else 1
        if length < 1:
            change *= length
            move *= length

        targets.duals[...] += change
        weights -= move
        rows.store(self.W, weights)
        if intercept:
            self.side_weights -= length * side_move
        if step.total is not None:
            step.total[...] += self.vote * targets.duals
        return length * (assumed - length * actual / 2)

    def result(self) -> Pair:
        """Rows jitter on a hinge's kink, so there it is a mean in which calm epochs count most."""
        objective, metric, duals = self.objective, self.metric, self.start.duals.copy()
        votes = self.votes
        for step in self.steps:
            duals[step.examples] = step.targets.duals if step.total is None else step.total / votes
        tied = self.latest if objective.loss.smooth else self.total / votes
        pull = pull_of(objective, self.shard, duals)
        theta = pull * (-1 / objective.l2)
        W, b = objective.layout.split(theta)
        W.T[metric.tied] = weights = metric.restored(tied[:-1]) * self.scale
        if b is not None:
            b[...] = tied[-1] - self._offset() @ weights
        return Pair(theta, duals, pull)


def _cuts(objective: Objective, rows: int) -> list[int]:
    profile = objective.profile
    per_score = SCORE_SECONDS + ENTRY_SECONDS[profile.sparse] * profile.stored / profile.examples
    each = max(BLOCK_SECONDS / (per_score * objective.layout.outputs), LEAST_BLOCK_ROWS)
    count = min(max(round(rows / each), LEAST_BLOCKS), rows)
    return [rows * block // count for block in range(count + 1)]


def _dot(A: Array, B: Array) -> float:
    return float(A.ravel(order="K") @ B.ravel(order="K"))
