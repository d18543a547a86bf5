"""Columns that leave a fit without a penalty with no single answer."""

from dataclasses import replace

import numpy as np

from gpulin.arrays import arithmetic_dtype
from gpulin.losses import Array
from gpulin.objective.objective import Objective
from gpulin.preconditioners.ladder import Ladder
from gpulin.shards import Shard
from gpulin.solvers.iterate import Iterate
from gpulin.solvers.line_search import Point, point_at
from gpulin.solvers.newton import Newton

CANCELLED = 1e-14
"""Of the root of the sum of its terms' squares: what is left of a float64 sum that should be 0."""

NEARLY_COLLINEAR, COLLINEAR = 1e-13, 1e-20
"""Eigenvalues of a Gram matrix of unit diagonal. The first is its own rounding, or that of float32
X. In float64 so small a difference may be real, as between two times, so it is measured again."""

GRAM_WORK = 1 << 36  # multiply-adds: a few seconds of a CPU
PIECE_ENTRIES = 1 << 21

PROBE_STEPS = 4
LONGEST_REFINEMENT, RUNAWAY_STEP = 10, 0.2
"""In units of score. Down a logistic tail each Newton step is about 1, elsewhere about 0."""


def without_inert_columns(objective: Objective, stored: np.dtype) -> tuple[Objective, np.ndarray]:
    """Holds at 0 the weights of columns that change no loss, and returns their numbers too.

    Such a column is constant within every group of candidates, or everywhere if there is an
    intercept, or else 0. So it cancels from a product with any slopes that sum to 0 likewise.
    A combination of earlier columns, such as the last of a set of dummies, is held too: rounding
    would otherwise carry the weights far along the direction that changes nothing.
    """
    layout, get = objective.layout, objective.shards.backend.get
    products, squares, sums, total = map(get, objective.shards.sum(_random_products))
    if layout.intercept:
        products = products - total * sums / objective.profile.rows
    inert = np.abs(products) <= CANCELLED * np.sqrt(squares) * np.log2(objective.profile.rows + 1)
    inert[_redundant(objective, np.flatnonzero(~inert), stored)] = True
    if inert.any():
        every = np.broadcast_to(inert, (layout.outputs, layout.features))
        flat = objective.shards.backend.put(layout.join(every, 0)[: layout.weights] > 0)
        objective = replace(objective, inert=flat)
    return objective, np.flatnonzero(inert)


def _random_products(shard: Shard) -> tuple[Array, ...]:
    n, span, put = len(shard), shard.head.span, shard.backend.put
    slopes = np.random.default_rng(n).standard_normal((n, span))
    slopes = (slopes - slopes.mean(axis=1, keepdims=True) * (span > 1)).reshape(-1, 1)
    products, sums = shard.matrix.adjoint(put(np.hstack([slopes, np.ones_like(slopes)])))
    squares = shard.matrix.adjoint(put(slopes**2), squared=True)[0]
    return products, squares, sums, put(slopes).sum()


def _redundant(objective: Objective, columns: np.ndarray, stored: np.dtype) -> np.ndarray:
    """Of these, the last that the others can stand in for. With few rows they all could."""
    profile, layout, backend = objective.profile, objective.layout, objective.shards.backend
    d, first = layout.features, int(layout.intercept)
    work = max(profile.rows, 10 * d) * d * d
    if len(columns) < 2 or profile.examples < 2 * d or work > GRAM_WORK:
        return columns[:0]

    def gram_along(basis: Array) -> np.ndarray:
        (total,) = objective.shards.sum(_gram, layout.centre, profile.spread, first, basis)
        return backend.get(total)

    places = np.r_[:first, columns + first]
    gram = gram_along(None)[np.ix_(places, places)]
    if not (np.isfinite(gram).all() and (scales := np.sqrt(gram.diagonal())).all()):
        return columns[:0]
    values, vectors = np.linalg.eigh(gram / scales / scales[:, None])
    idle = vectors[:, values < NEARLY_COLLINEAR]
    if idle.size and arithmetic_dtype(stored) == np.float64:
        basis = np.zeros((d + first, idle.shape[1]))
        basis[places] = idle / scales[:, None]
        values, vectors = np.linalg.eigh(gram_along(backend.put(basis)))
        idle = idle @ vectors[:, values < COLLINEAR]
    idle, found = idle[first:], []
    for j in reversed(range(len(columns))):
        if (size := np.linalg.norm(idle[j])) > 1e-4:
            idle -= np.outer(idle @ idle[j], idle[j]) / size**2  # what is left leaves j alone
            found.append(j)
    return columns[found]


def _gram(shard: Shard, centre: Array, spread: Array, intercept: int, basis: Array) -> tuple[Array]:
    """Of rows scaled to one length, so that no outlier makes two columns look alike."""
    xp, span, d = shard.backend.xp, shard.head.span, shard.matrix.shape[1]
    gram = xp.zeros((d + intercept if basis is None else basis.shape[1],) * 2)
    for piece in shard.pieces(PIECE_ENTRIES // (d * span)):
        X = piece.matrix.dense(np.float64).reshape(-1, span, d)
        X = X - (X[:, :1] if span > 1 else 0 if centre is None else centre)
        X = xp.concatenate([xp.ones((len(X) * span, intercept)), X.reshape(-1, d) / spread], axis=1)
        X /= np.maximum(np.abs(X).max(axis=1, keepdims=True), 1)
        X = X if basis is None else X @ basis
        gram += X.T @ X
    return (gram,)


def runaway_columns(iterate: Iterate) -> tuple[np.ndarray, Point | None]:
    """Those whose weights Newton's method still moves as far as ever, though F has settled; and
    where its steps ended, if that is close by: the optimum, to many digits."""
    objective = iterate.objective
    objective = objective if objective.dtype == np.float64 else objective.widened()
    newton, point = Newton(objective, Ladder(iterate.ladder)), point_at(objective, iterate.theta)
    for _ in range(PROBE_STEPS):
        before, point = point, newton.step(objective, point, gradient_goal=0.0).point

    def moved(since: Array) -> np.ndarray:
        step = objective.layout.split(point.theta - since)[0] * objective.profile.spread
        return objective.shards.backend.get(np.abs(step).max(axis=0))

    close = moved(iterate.theta).max() < LONGEST_REFINEMENT
    return np.flatnonzero(moved(before.theta) > RUNAWAY_STEP), point if close else None
