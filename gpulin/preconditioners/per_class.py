"""Each class's own d×d block of the Hessian, from the rows that have curvature in that class.

This is the whole Hessian of a one-vs-all loss, and of candidates, which have one output.
"""

import numpy as np

from gpulin.losses import Array
from gpulin.objective.hessian import Hessian
from gpulin.preconditioners.base import (
    MOST_ENTRIES,
    Inverse,
    Preconditioner,
    Sampling,
    Shape,
    Size,
    batches,
    block_inverse,
    ridge_of,
    sample_size,
    stacked,
    unstacked,
)
from gpulin.shards import Shard


def _wanted_rows(width: int) -> int:
    return 4 * width + 1000


class PerClass(Preconditioner):
    def size(self, shape: Shape) -> Size:
        return Size(shape.outputs * shape.width**2, shape.width)

    def seconds(self, hessian: Hessian) -> float:
        objective = hessian.objective
        rates, profile, K = objective.rates, objective.profile, objective.layout.outputs
        p = objective.layout.size // K
        if K * p * p > MOST_ENTRIES:
            return np.inf
        rows = K * sample_size(hessian, _wanted_rows(p))
        rows = min(rows, hessian.pairs + hessian.examples) * profile.rows / profile.examples
        width = objective.dtype.itemsize / 4
        grams = rows * p * (p * rates.product * width + 6 * rates.entry)
        factors = K * (p**3 / 6 * width * rates.factor + 8 * p * p * rates.entry)
        picks = K * (60 * rates.call + 20 * hessian.examples * rates.entry)
        return grams + factors + picks + p * rates.column

    def apply_seconds(self, hessian: Hessian) -> float:
        layout = hessian.objective.layout
        return layout.size**2 / layout.outputs * hessian.objective.rates.entry

    def build(self, hessian: Hessian) -> Inverse:
        objective, layout = hessian.objective, hessian.objective.layout
        sampling = Sampling.of(hessian, _wanted_rows(layout.size // layout.outputs))
        (grams,) = hessian.sum(_grams, sampling, layout.centre, layout.outputs)
        solve = block_inverse(objective, grams, ridge_of(hessian))
        return lambda vector: unstacked(objective, solve(stacked(objective, vector)), vector.dtype)


def _grams(shard: Shard, sampling: Sampling, centre: Array | None, outputs: int) -> tuple[Array]:
    span, p = shard.head.span, shard.matrix.shape[1] + sampling.intercept
    h = sampling.output_curvature(shard)
    grams = np.zeros_like(h, shape=(outputs, p, p), order="C")

    def fill(k: int) -> None:
        curvature = h.sum(axis=1) if span > 1 else h[:, k]
        examples, boost = sampling.pick(shard, curvature)
        for batch in batches(len(examples), p * span):
            roots = sampling.rows(shard, examples[batch], centre, h.dtype)
            if span > 1:
                _scale_within_groups(roots, shard, examples[batch], boost[batch])
            else:
                roots *= np.sqrt(curvature[examples[batch]] * boost[batch])[:, None]
            grams[k] += roots.T @ roots

    if len(shard) * p > 1 << 17:
        shard.backend.map(fill, range(outputs))
    else:
        for k in range(outputs):
            fill(k)
    return (grams,)


def _scale_within_groups(rows: Array, shard: Shard, examples: Array, boost: Array) -> None:
    """A group's Hessian is the scatter of its candidates about their q-weighted mean."""
    targets = shard.targets[examples]
    q, groups = targets.curvature, rows.reshape(len(examples), shard.head.span, -1)
    groups -= (q / q.sum(axis=1)[:, None])[:, None, :] @ groups
    weights = boost if targets.weights is None else boost * targets.weights
    groups *= np.sqrt(q * weights[:, None])[:, :, None]
