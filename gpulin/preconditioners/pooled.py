"""Every class has its own weight aₖ and mean row μₖ, but all share one covariance B:

    Hₖ ≈ ridge + aₖ (B + μₖμₖᵀ).

One eigendecomposition of B inverts all K blocks, so the cost hardly grows with K. Where there are
fewer sampled rows than features, B is kept as its leading directions alone.
"""

import numpy as np

from gpulin.losses import Array
from gpulin.losses.base import sums_along
from gpulin.objective.hessian import Hessian
from gpulin.preconditioners.base import (
    MOST_ENTRIES,
    Inverse,
    Preconditioner,
    Sampling,
    Shape,
    Size,
    sample_size,
)
from gpulin.shards import Shard

MOST_FULL_RANK = 2048
MOST_SCALE_RATIO = 1e6
"""Beyond this, small eigenvalues are lost in the rounding of large ones."""


class Pooled(Preconditioner):
    def size(self, shape: Shape) -> Size:
        d = 0 if shape.sparse or shape.width > MOST_FULL_RANK + 1 else shape.width
        return Size(d * d, d)

    def _rank_and_rows(self, hessian: Hessian) -> tuple[int, float]:
        d = hessian.objective.layout.features
        if d <= min(MOST_FULL_RANK, 1.5 * hessian.objective.profile.examples):
            return d, sample_size(hessian, 4 * d + 500)
        rows = sample_size(hessian, min(MOST_FULL_RANK // 2, MOST_ENTRIES // d))
        return int(rows), rows

    def seconds(self, hessian: Hessian) -> float:
        objective = hessian.objective
        profile, rates, d = objective.profile, objective.rates, objective.layout.features
        rank, rows = self._rank_and_rows(hessian)
        if profile.sparse or objective.head.span > 1 or objective.l1:
            return np.inf
        # A feature too narrow to count beside the penalty does no harm.
        reach = (
            objective.C * profile.weight * profile.squared_norm / (objective.l2 + 1e-250)
        ) ** 0.5
        if min(profile.scale_ratio, reach) * profile.outlier_ratio > MOST_SCALE_RATIO:
            return np.inf
        if rank < d and not (objective.shards.is_whole and objective.l2):
            return np.inf
        moments = objective.pass_seconds * hessian.examples / profile.examples
        eigenvectors = 7 * rank**3 * rates.factor + 10 * rank * rates.column
        return moments + 2 * rows * rank * d * rates.product + eigenvectors + 100 * rates.call

    def apply_seconds(self, hessian: Hessian) -> float:
        size, rates = hessian.objective.layout.size, hessian.objective.rates
        return size * (6 * self._rank_and_rows(hessian)[0] * rates.product + 10 * rates.entry)

    def build(self, hessian: Hessian) -> Inverse:
        objective = hessian.objective
        layout, xp, dtype = objective.layout, objective.xp, objective.dtype
        rank, rows = self._rank_and_rows(hessian)
        sampling = Sampling.of(hessian, rows)
        if rank == layout.features:
            totals, sums, gram = hessian.sum(_gram, sampling, layout.outputs)
            spread, basis = xp.linalg.eigh(gram.astype(np.float64))
        else:
            totals, sums, roots = _roots(hessian.only(), sampling, layout.outputs)
            spread, basis = _leading_directions(roots)
        totals = totals.astype(np.float64) + 1e-250
        largest = spread[-1] if len(spread) else 0
        spread = xp.maximum(spread, 1e-14 * largest) / totals.sum()
        weight = objective.C * totals
        means = sums / totals[:, None] - (0 if layout.centre is None else layout.centre)
        basis = basis.astype(dtype)
        unit = 1 / (objective.l2 + weight[:, None] * spread + 1e-250)
        rest = 0.0
        if rank < layout.features:
            # Directions outside a sample have about as much curvature as the least inside it.
            unseen = spread[len(spread) // 8] if sampling.share < 1 and len(spread) else 0
            rest = 1 / (objective.l2 + weight[:, None] * unseen)
            unit -= rest

        def within(G: Array) -> Array:
            return ((G.astype(dtype) @ basis) * unit).astype(dtype) @ basis.T + rest * G

        if layout.intercept:
            total = weight + hessian.intercept_ridge
            means *= (weight / total)[:, None]
        else:
            pulled = within(means)
            pulled /= (1 / weight + (pulled * means).sum(axis=1))[:, None] ** 0.5

        def apply(vector: Array) -> Array:
            G, g = layout.split(vector)
            if g is None:
                W = within(G) - pulled * (pulled * G).sum(axis=1)[:, None]
                return layout.join(W, None, vector.dtype)
            W = within(G - g[:, None] * means)
            return layout.join(W, g / total - (W * means).sum(axis=1), vector.dtype)

        return apply


def _roots(shard: Shard, sampling: Sampling, outputs: int) -> tuple[Array, Array, Array]:
    """Each class's curvature, its weighted sum of rows, and Z with ZᵀZ ≈ the scatter within."""
    if not len(shard):
        zeros = np.zeros_like(shard.targets.curvature, shape=(outputs, shard.matrix.shape[1]))
        return zeros[:, 0], zeros, zeros[:0]
    h = sampling.output_curvature(shard)
    totals, sums, trace = sums_along(h, 0), shard.matrix.adjoint(h), sums_along(h, 1)
    examples, boost = sampling.pick(shard, trace)
    blend = h[examples] / trace[examples][:, None]
    roots = shard.rows(examples).dense(h.dtype) - blend @ (sums / (totals[:, None] + 1e-30))
    roots *= np.sqrt(trace[examples] * boost)[:, None]
    return totals, sums, roots


def _gram(shard: Shard, sampling: Sampling, outputs: int) -> tuple[Array, ...]:
    totals, sums, roots = _roots(shard, sampling, outputs)
    return totals, sums, roots.T @ roots


def _leading_directions(roots: Array) -> tuple[Array, Array]:
    """The eigenvalues and eigenvectors of ZᵀZ, from the smaller ZZᵀ."""
    spread, left = np.linalg.eigh((roots @ roots.T).astype(np.float64))
    reliable = np.flatnonzero(spread > 1e3 * np.finfo(roots.dtype).eps * spread[-1:])
    spread, left = spread[reliable], left[:, reliable]
    return spread, roots.T @ (left / np.sqrt(spread)).astype(roots.dtype)
