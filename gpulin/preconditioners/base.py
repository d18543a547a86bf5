"""What the preconditioners share: their interface, row samples and safe factorisation."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gpulin.losses import Array
from gpulin.objective.hessian import Hessian, class_curvature, spread_evenly
from gpulin.objective.objective import Objective
from gpulin.shards import Shard

Inverse = Callable[[Array], Array]

MOST_ENTRIES = 1 << 25
"""Of any one preconditioner's matrices: 256 MiB in float64."""

PIECE_ENTRIES = 1 << 21
MOST_LEVERAGE = 1e3
"""A cap, so that a few wild rows do not use up a sample."""


class Shape(NamedTuple):
    """What is known of a problem before its examples are placed."""

    outputs: int
    classes: int
    width: int  # features, and one more for an intercept
    scores: int
    coupled: bool
    sparse: bool
    models: int = 1


class Size(NamedTuple):
    entries: int = 0  # of its matrices
    row_entries: int = 0  # of each row of the sample that it is built from


class Preconditioner:
    """One kind of approximation."""

    needs_all_rows = False
    """Whether it needs the examples in one resident shard."""

    def size(self, shape: Shape) -> Size:
        """The most that it holds, beside a few arrays like W."""
        return Size()

    def seconds(self, hessian: Hessian) -> float:
        """The expected cost of `build`; infinite where this kind does not apply."""
        raise NotImplementedError

    def apply_seconds(self, hessian: Hessian) -> float:
        """The expected cost of one use."""
        raise NotImplementedError

    def build(self, hessian: Hessian) -> Inverse:
        raise NotImplementedError


@dataclass(frozen=True)
class Sampling:
    """Sent to each shard: how to weigh its examples, and what share of them to use."""

    coupled: bool
    intercept: bool
    share: float

    @classmethod
    def of(cls, hessian: Hessian, wanted: float) -> "Sampling":
        objective = hessian.objective
        share = sample_size(hessian, wanted) / hessian.examples if hessian.examples else 1
        return cls(objective.loss.coupled, objective.layout.intercept, share)

    def pick(self, shard: Shard, curvature: Array) -> tuple[Array, Array]:
        """Examples drawn in proportion to their part in the Hessian, and 1/chance for each."""
        if self.share >= 1:
            examples = np.flatnonzero(curvature > 0)
            return examples, np.ones_like(curvature[examples])
        chances = curvature * np.minimum(shard.targets.leverage, MOST_LEVERAGE)
        chances = chances.astype(np.float64)
        for _ in range(3):
            chances = np.minimum(chances * (self.share * len(shard) / (chances.sum() + 1e-250)), 1)
        examples = spread_evenly(chances)
        return examples, (1 / chances[examples]).astype(curvature.dtype)

    def rows(
        self, shard: Shard, examples: Array | slice, centre: Array | None, dtype: Any
    ) -> Array:
        """A dense copy of these examples' rows about the centre, with a 1 for the intercept."""
        X = shard.rows(examples).dense(dtype)
        n, d = X.shape
        rows = shard.backend.xp.empty((n, d + self.intercept), dtype)
        np.subtract(X, 0 if centre is None else centre.astype(dtype), out=rows[:, :d])
        rows[:, d:] = 1
        return rows

    def output_curvature(self, shard: Shard) -> Array:
        """The diagonal of each example's weighted Hessian in the matrix's outputs."""
        targets = shard.targets
        if shard.head.features is None:
            return class_curvature(targets, self.coupled)
        q, features = (
            targets.curvature,
            shard.head.features.astype(targets.curvature.dtype, copy=False),
        )
        second = q @ features**2
        h = np.maximum(second - (q @ features) ** 2 / q.sum(axis=1)[:, None], 1e-6 * second)
        return class_curvature(replace(targets, curvature=h), coupled=False)


def sample_size(hessian: Hessian, wanted: float) -> float:
    """Sparse rows are never sampled: a rare feature's curvature would be missed altogether."""
    sparse = hessian.objective.profile.sparse
    return hessian.examples if sparse else min(wanted, hessian.examples)


def batches(count: int, entries_each: int) -> Iterator[slice]:
    most = max(PIECE_ENTRIES // entries_each, 256)
    return (slice(start, start + most) for start in range(0, count, most))


def stacked(objective: Objective, vector: Array) -> Array:
    """θ as a matrix with a row an output, and the intercept last."""
    W, b = objective.layout.split(vector)
    return W if b is None else np.concatenate([W, b[:, None]], axis=1)


def unstacked(objective: Objective, matrix: Array, dtype: Any) -> Array:
    return objective.layout.join(matrix[:, : objective.layout.features], matrix[:, -1], dtype)


def ridge_of(hessian: Hessian) -> Array:
    """The Hessian's diagonal apart from the loss, shaped as `stacked`."""
    objective = hessian.objective
    ridge = objective.xp.empty(objective.layout.size)
    ridge[: objective.layout.weights] = hessian.weight_ridge
    ridge[objective.layout.weights :] = hessian.intercept_ridge
    return stacked(objective, ridge)


def block_inverse(objective: Objective, blocks: Array, ridge: Array) -> Inverse:
    """Solve with each of C·blocks + diag(ridge), (m, p, p), for a right side of shape (m, p).

    Each block is scaled to a unit diagonal, so that features of any scale factorise alike.
    """
    xp, backend, (count, p, _) = objective.xp, objective.shards.backend, blocks.shape
    on_diagonal = xp.arange(p)
    diagonal = objective.C * blocks[:, on_diagonal, on_diagonal].astype(np.float64) + ridge
    unit = xp.where(diagonal > 0, 1 / xp.sqrt(xp.maximum(diagonal, 1e-250)), 0)
    scale = (unit * objective.C**0.5).astype(blocks.dtype)
    blocks *= scale[:, :, None]
    blocks *= scale[:, None, :]

    def factorise(damping: float) -> Callable[[Array], Array]:
        blocks[:, on_diagonal, on_diagonal] = 1 + damping
        if count > 1 and p <= objective.rates.batched_side:
            roots = xp.linalg.inv(xp.linalg.cholesky(blocks))
            if not np.isfinite(float(roots.sum())):
                raise np.linalg.LinAlgError
            inverses = roots.transpose(0, 2, 1) @ roots
            return lambda V: (inverses @ V[:, :, None])[:, :, 0]
        solvers = backend.map(lambda k: backend.cholesky(blocks[k].copy()), range(count))
        return lambda V: xp.stack([solve(v) for solve, v in zip(solvers, V, strict=True)])

    dtype = blocks.dtype
    solve = damped(factorise, 4 * np.finfo(dtype).eps * p**0.5)
    return lambda V: solve((V * unit).astype(dtype)) * unit


def damped(factorise: Callable[[float], Inverse], damping: float) -> Inverse:
    """Rounding can make a semidefinite matrix indefinite; raise its diagonal until it is not."""
    while damping < 1:
        try:
            return factorise(damping)
        except np.linalg.LinAlgError:
            damping *= 30
    raise FloatingPointError("the curvature overflowed")
