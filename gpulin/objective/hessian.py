"""The Hessian of F at a point, held as the examples that have curvature there."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gpulin.losses import Array, Loss, Targets
from gpulin.losses.base import count_of, flat_positions, sums_along
from gpulin.losses.quadratic import quadratic_like
from gpulin.objective import tables
from gpulin.objective.objective import LONGEST_STEP, TINY, Objective, loss_and_grad
from gpulin.objective.tables import FromSlopes
from gpulin.shards import Revision, Shard, Shards, add_up

MOST_COPIED_ENTRIES = 1 << 28
MOST_COPIED_SHARE = 0.8  # of a shard's rows: a copy of more would not pay for itself
SLIGHT = 0.1
WILD_OUTLIER = 1e3

LEAST_RIDGE = {"float32": 1e-10, "float64": 1e-15}
"""Times F. An intercept may have no curvature at all, and no gradient either."""


class Hessian:
    """Sums over curvature that is computed a piece at a time, so memory does not grow with n."""

    def __init__(
        self,
        objective: Objective,
        theta: Array,
        gradient: Array,
        value: float,
        curvature: FromSlopes | None = None,
    ) -> None:
        """`curvature` takes the place of the loss's own."""
        self.objective, self._curvature = objective, curvature or objective.loss.curvature
        self.model = objective.model(theta)
        self.examples = objective.profile.examples
        self.pairs = objective.profile.scores - objective.loss.coupled * self.examples
        self.loss = quadratic_like(objective.loss)
        self.product_passes = 2.0  # the curvature is found anew each time
        self.weight_ridge = objective.weight_ridge(theta, gradient)
        pull = gradient[objective.layout.weights :]
        least = LEAST_RIDGE[objective.dtype.name] * abs(value) + TINY
        self.intercept_ridge = np.abs(pull) / LONGEST_STEP + least

    def sum(self, terms: Callable[..., tuple[Any, ...]], *args: Any) -> tuple[Any, ...]:
        """Add up `terms(shard, *args)` over shards whose tables hold the curvature q."""
        self.objective.charge(0.5)
        at = (self.objective.loss, self._curvature, *self.model)
        return self.objective.shards.sum(_sum_in_pieces, *at, terms, *args)

    @property
    def product_seconds(self) -> float:
        objective = self.objective
        vectors = 10 * objective.layout.size * objective.rates.entry + 70 * objective.rates.call
        return objective.pass_seconds * self.product_passes + vectors

    def of_loss(self, vector: Array, coarse: bool) -> Array:
        """The product without any ridge."""
        objective = self.objective
        objective.charge(self.examples / objective.profile.examples)
        _, dW, db = self.sum(loss_and_grad, self.loss, *objective.model(vector, coarse))
        product = objective.layout.gradient(dW, db, vector.dtype)
        product *= objective.C
        return product

    def product(self, vector: Array, coarse: bool) -> Array:
        objective, weights = self.objective, self.objective.layout.weights
        product = self.of_loss(vector, coarse)
        product[:weights] += self.weight_ridge * vector[:weights]
        if objective.layout.intercept:
            pull = self.intercept_ridge * vector[weights:]
            if objective.loss.coupled:
                objective.centre_classes(pull)
            product[weights:] += pull
        return product

    def of_intercept(self) -> Array:
        """Each model's intercept block, or for one-vs-all its diagonal, without any ridge."""
        (block,) = self.sum(intercept_block, self.loss.coupled)
        return self.objective.C * block.astype(np.float64)

    def only(self) -> Shard:
        """The one shard of curvature, if the objective's shards are whole."""
        return tables.unpacked(self._curved().only(), self.objective.layout.outputs)

    def _curved(self) -> Shards:
        objective = self.objective
        return objective.shards.map(_curvature, objective.loss, self._curvature, *self.model)


class StoredHessian(Hessian):
    """Keeps the curvature, for products. Examples that have none are dropped."""

    def __init__(self, objective: Objective, theta: Array, gradient: Array, value: float) -> None:
        super().__init__(objective, theta, gradient, value)
        objective.charge(0.5)
        norm = objective.profile.squared_norm
        beside_ridge = (objective.l2 + objective.l1 * norm**0.5) / (objective.C * norm)
        if objective.profile.sparse and objective.profile.outlier_ratio > WILD_OUTLIER:
            beside_ridge = 0  # sparse rows have no leverage to tell an outlier's curvature by
        self.shards: Shards = objective.shards.map(
            _curved_examples, objective.loss, *self.model, beside_ridge
        )
        examples, entries = self.shards.sum(_counts)
        self.examples = int(examples)
        self.pairs = int(entries) - objective.loss.coupled * self.examples
        self.product_passes = self.examples / objective.profile.examples

    def sum(self, terms: Callable[..., tuple[Any, ...]], *args: Any) -> tuple[Any, ...]:
        return self.shards.sum(_sum_stored, self.objective.layout.outputs, terms, *args)

    def _curved(self) -> Shards:
        return self.shards


def class_curvature(targets: Targets, coupled: bool) -> Array:
    """The diagonal of each example's weighted Hessian, (n, K)."""
    unfold, targets = targets.unfold, targets.folded()
    q = targets.curvature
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
    return unfold(q if targets.weights is None else q * targets.weights[:, None])


def spread_evenly(chances: Array) -> Array:
    """Pick each index with its chance, by a golden-ratio sequence: no state, and the same twice."""
    draws = np.arange(1, len(chances) + 1, dtype=np.float64, like=chances) * 0.6180339887498949
    return np.flatnonzero(draws - np.floor(draws) < chances)


def _curvature(shard: Shard, loss: Loss, of: FromSlopes, W: Array, b: Array | None) -> Revision:
    pieces = tables.with_whole_tables(shard, len(W))
    table, classes = tables.joined(shard, (tables.slope_table(p, loss, W, b, of) for p in pieces))
    y, weights, leverage = shard.targets.y, shard.targets.weights, shard.targets.leverage
    return Revision(Targets(y, weights, curvature=table, leverage=leverage, packed_classes=classes))


def _sum_in_pieces(
    shard: Shard, loss: Loss, of: FromSlopes, W: Array, b: Array | None, terms: Any, *args: Any
) -> tuple[Any, ...]:
    pieces = (p.revised(_curvature(p, loss, of, W, b)) for p in tables.pieces(shard, len(W)))
    return add_up(terms(piece, *args) for piece in pieces)


def _sum_stored(shard: Shard, outputs: int, terms: Any, *args: Any) -> tuple[Any, ...]:
    return add_up(terms(piece, *args) for piece in tables.with_whole_tables(shard, outputs))


def _curved_examples(
    shard: Shard, loss: Loss, W: Array, b: Array | None, beside_ridge: float
) -> Revision:
    """Drop examples whose curvature is slight beside both the average and the penalty's."""
    targets = _curvature(shard, loss, loss.curvature, W, b).targets
    trace = targets.unfold(_rough_trace(targets.folded(), loss.coupled))
    if targets.weights is not None:
        trace *= targets.weights
    trace = trace if trace.ndim == 1 else trace.max(axis=1)
    slight = SLIGHT * np.minimum(trace.mean(), beside_ridge)
    if targets.leverage is not None:
        trace *= targets.leverage
    curved = np.flatnonzero(trace > slight)
    kept = len(curved) / len(shard)
    if kept > MOST_COPIED_SHARE or kept * shard.matrix.stored > MOST_COPIED_ENTRIES:
        return Revision(targets)
    targets = targets[curved]
    table = shard.backend.table(len(curved), targets.curvature.shape[1], W.dtype)
    table[...] = targets.curvature
    return Revision(replace(targets, curvature=table), curved)


def _rough_trace(targets: Targets, coupled: bool) -> Array:
    """Of each row's Hessian. Twice the mass outside the likeliest class is within a factor of 2."""
    q = targets.curvature
    if not coupled:
        return sums_along(q, 1)
    if targets.packed_classes is not None:
        return sums_along(q, 1) - q.max(axis=1)
    flat, label = flat_positions(q, targets.y)
    own, flat[label] = flat[label], 0
    rivals, likeliest = sums_along(q, 1), q.max(axis=1)
    flat[label] = own
    return rivals - np.maximum(likeliest - own, 0)


def intercept_block(shard: Shard, coupled: bool) -> tuple[Array]:
    diagonal = sums_along(class_curvature(shard.targets, coupled), 0)
    if not coupled:
        return (diagonal,)
    own, each = shard.targets.folded(), (*shard.targets.y.shape, -1)
    q = own.curvature
    scaled = q * (-(1 if own.weights is None else own.weights) / sums_along(q, 1))[:, None]
    block = np.moveaxis(scaled.reshape(each), 0, -1) @ np.moveaxis(q.reshape(each), 0, -2)
    classes = np.arange(q.shape[1], like=block)
    block[..., classes, classes] = diagonal.reshape(block.shape[:-1])
    return (block,)


def solve_blocks(block: Array, ridge: Array, excess: Array) -> Array:
    """With the result of `intercept_block`, plus a ridge."""
    if block.ndim == 1:
        return excess / (block + ridge)
    classes, each = np.arange(block.shape[-1], like=block), block.shape[:-1]
    block = block.astype(np.float64)
    block[..., classes, classes] += ridge.reshape(each)
    return np.linalg.solve(block, excess.reshape(*each, 1)).reshape(-1)


def _counts(shard: Shard) -> tuple[int, Array]:
    return len(shard), count_of(shard.targets.curvature)
