"""Columns that leave a fit without a penalty with no single answer."""

from dataclasses import replace

import numpy as np

from gpulin.losses import Array
from gpulin.objective.objective import Objective
from gpulin.preconditioners.ladder import Ladder
from gpulin.shards import Shard
from gpulin.solvers.iterate import Iterate
from gpulin.solvers.line_search import Point, point_at
from gpulin.solvers.newton import Newton

CANCELLED = 1e-14
"""Of the root of the sum of its terms' squares: what is left of a float64 sum that should be 0."""

PROBE_STEPS = 4
RUNAWAY_STEP = 0.2
"""In units of score. Down a logistic tail each Newton step is about 1, elsewhere about 0."""


def without_inert_columns(objective: Objective) -> tuple[Objective, np.ndarray]:
    """Holds at 0 the weights of columns that change no loss, and returns their numbers too.

    Such a column is constant within every group of candidates, or everywhere if there is an
    intercept, or else 0. So it cancels from a product with any slopes that sum to 0 likewise.
    """
    layout, get = objective.layout, objective.shards.backend.get
    products, squares, sums, total = map(get, objective.shards.sum(_random_products))
    if layout.intercept:
        products = products - total * sums / objective.profile.rows
    inert = np.abs(products) <= CANCELLED * np.sqrt(squares) * np.log2(objective.profile.rows + 1)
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


def runaway_columns(iterate: Iterate) -> tuple[np.ndarray, Point]:
    """Those whose weights Newton's method still moves as far as ever, though F has settled; and
    where its steps ended, which is the optimum to many digits if there are none."""
    objective = iterate.objective
    objective = objective if objective.dtype == np.float64 else objective.widened()
    newton, point = Newton(objective, Ladder(iterate.ladder)), point_at(objective, iterate.theta)
    for _ in range(PROBE_STEPS):
        before, point = point, newton.step(objective, point, gradient_goal=0.0).point
    step = objective.layout.split(point.theta - before.theta)[0] * objective.profile.spread
    sizes = objective.shards.backend.get(np.abs(step).max(axis=0))
    return np.flatnonzero(sizes > RUNAWAY_STEP), point
