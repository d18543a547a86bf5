"""The Hessian of F at a point, held as the examples that have curvature there."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gpulin.losses import Array, Loss, SmoothLoss, Targets
from gpulin.losses.base import flat_positions, sums_along
from gpulin.losses.quadratic import CoupledQuadratic, SeparateQuadratic
from gpulin.objective.objective import Objective, loss_and_grad
from gpulin.shards import Revision, Shard, Shards, add_up

PIECE_SCORES = {"numpy": 1 << 22, "cuda": 1 << 24}
"""The most scores whose curvature is held at once when it is not stored."""

MOST_COPIED_ENTRIES = 1 << 28
SLIGHT = 0.1


class Hessian:
    """Sums over curvature that is computed a piece at a time, so memory does not grow with n."""

    def __init__(self, objective: Objective, theta: Array, gradient: Array, value: float) -> None:
        self.objective = objective
        self.model = objective.model(theta)
        self.examples = objective.profile.examples
        self.pairs = objective.profile.scores - objective.loss.coupled * self.examples
        self.weight_ridge = objective.weight_ridge(theta, gradient)
        # An intercept may have no curvature at all; this keeps its step to a few units of score.
        pull = gradient[objective.layout.weights :]
        self.intercept_ridge = 0.3 * np.abs(pull) + 1e-10 * abs(value) + 1e-200

    def sum(self, terms: Callable[..., tuple[Any, ...]], *args: Any) -> tuple[Any, ...]:
        """Add up `terms(shard, *args)` over shards whose tables hold the curvature q."""
        self.objective.charge(0.5)
        loss = self.objective.loss
        return self.objective.shards.sum(_sum_in_pieces, loss, *self.model, terms, *args)

    def connectivity(self) -> float:
        """Near 0 if the classes fall into clusters that are seldom confused, and near 1 if not.

        Moving a whole cluster then has far less curvature than moving any one of its classes. This
        is the second eigenvalue of the normalised Laplacian that the rows' Hessians sum to.
        """
        (confusions,) = self.sum(_confusions)
        links = self.objective.shards.backend.get(confusions).astype(np.float64)
        np.fill_diagonal(links, 0)
        unit = (links.sum(axis=1) + 1e-250) ** -0.5
        return float(1 - np.linalg.eigvalsh(links * unit * unit[:, None])[-2])

    def only(self) -> Shard | None:
        """The one shard of curvature, if all examples are at hand."""
        shard = self.objective.shards.only()
        if shard is None:
            return None
        return shard.revised(_curvature(shard, self.objective.loss, *self.model))


class StoredHessian(Hessian):
    """Keeps the curvature, for products. Examples that have none are dropped."""

    def __init__(self, objective: Objective, theta: Array, gradient: Array, value: float) -> None:
        super().__init__(objective, theta, gradient, value)
        objective.charge(0.5)
        norm = objective.profile.squared_norm
        beside_ridge = (objective.l2 + objective.l1 * norm**0.5) / (objective.C * norm)
        self.shards: Shards = objective.shards.map(
            _curved_examples, objective.loss, *self.model, beside_ridge
        )
        examples, entries = self.shards.sum(_counts)
        self.examples = int(examples)
        self.pairs = int(entries) - objective.loss.coupled * self.examples
        self.loss = CoupledQuadratic() if objective.loss.coupled else SeparateQuadratic()

    def sum(self, terms: Callable[..., tuple[Any, ...]], *args: Any) -> tuple[Any, ...]:
        return self.shards.sum(terms, *args)

    def only(self) -> Shard | None:
        return self.shards.only()

    @property
    def product_seconds(self) -> float:
        objective = self.objective
        vectors = 10 * objective.layout.size * objective.rates.entry + 70 * objective.rates.call
        return objective.pass_seconds * self.examples / objective.profile.examples + vectors

    def product(self, vector: Array, coarse: bool) -> Array:
        objective, weights = self.objective, self.objective.layout.weights
        objective.charge(self.examples / objective.profile.examples)
        _, dW, db = self.shards.sum(loss_and_grad, self.loss, *objective.model(vector, coarse))
        product = objective.layout.gradient(dW, db, vector.dtype)
        product *= objective.C
        product[:weights] += self.weight_ridge * vector[:weights]
        if objective.layout.intercept:
            pull = self.intercept_ridge * vector[weights:]
            product[weights:] += pull - pull.mean() if objective.loss.coupled else pull
        return product


def slope_table(
    shard: Shard,
    loss: Loss,
    W: Array,
    b: Array | None,
    finish: Callable[[Array, Targets], Array] = lambda slopes, targets: slopes,
) -> Array:
    """Every example's slopes, unweighted and passed through `finish`."""
    table = shard.backend.table(len(shard), shard.head.classes(len(W)), W.dtype)

    def fill(examples: slice, S: Array) -> None:
        targets = shard.targets[examples]
        shard.backend.row_loss(loss, S, targets, S)
        table[examples] = finish(S, targets)

    shard.matrix.map_scores(fill, W, b, shard.head)
    return table


def class_curvature(targets: Targets, coupled: bool) -> Array:
    """The diagonal of each example's weighted Hessian, (n, K)."""
    q = targets.table
    if coupled:
        # Summing the rivals apart keeps 1 - p accurate where the true class has nearly all of p.
        h = q.copy(order="K")
        flat, label = flat_positions(h, targets.y)
        own = flat[label]
        flat[label] = 0
        rivals = sums_along(h, 1)
        share = 1 / (rivals + own)
        h *= 1 - h * share[:, None]
        flat[label] = own * rivals * share
        q = np.maximum(h, 0, out=h)
    return q if targets.weights is None else q * targets.weights[:, None]


def spread_evenly(chances: Array) -> Array:
    """Pick each index with its chance, by a golden-ratio sequence: no state, and the same twice."""
    draws = np.arange(1, len(chances) + 1, dtype=np.float64, like=chances) * 0.6180339887498949
    return np.flatnonzero(draws - np.floor(draws) < chances)


def _curvature(shard: Shard, loss: Loss, W: Array, b: Array | None) -> Revision:
    assert isinstance(loss, SmoothLoss)
    table = slope_table(shard, loss, W, b, loss.curvature)
    return Revision(replace(shard.targets, table=table, cost=None))


def _sum_in_pieces(
    shard: Shard, loss: Loss, W: Array, b: Array | None, terms: Any, *args: Any
) -> tuple[Any, ...]:
    most = PIECE_SCORES[shard.backend.name] // max(shard.head.classes(len(W)), len(W))
    pieces = shard.pieces(most)
    return add_up(terms(piece.revised(_curvature(piece, loss, W, b)), *args) for piece in pieces)


def _curved_examples(
    shard: Shard, loss: Loss, W: Array, b: Array | None, beside_ridge: float
) -> Revision:
    """Drop examples whose curvature is slight beside both the average and the penalty's."""
    targets = _curvature(shard, loss, W, b).targets
    trace = sums_along(targets.table, 1)
    if loss.coupled:
        # Twice the mass outside the likeliest class is within a factor of two of the trace.
        trace -= targets.table.max(axis=1)
    if targets.weights is not None:
        trace *= targets.weights
    slight = SLIGHT * np.minimum(trace.mean(), beside_ridge)
    if targets.leverage is not None:
        trace *= targets.leverage
    curved = np.flatnonzero(trace > slight)
    kept = len(curved) / len(shard)
    if kept > 0.8 or kept * shard.matrix.stored > MOST_COPIED_ENTRIES:
        return Revision(targets)
    targets = targets[curved]
    table = shard.backend.table(len(curved), targets.table.shape[1], W.dtype)
    table[...] = targets.table
    return Revision(replace(targets, table=table), curved)


def _confusions(shard: Shard) -> tuple[Array]:
    q, weights = shard.targets.table, shard.targets.weights
    return ((q.T * ((1 if weights is None else weights) / sums_along(q, 1))) @ q,)


def _counts(shard: Shard) -> tuple[int, Array]:
    return len(shard), np.count_nonzero(shard.targets.table)
