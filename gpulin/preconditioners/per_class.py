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
        rates, K = objective.rates, objective.layout.outputs
        p = objective.layout.size // K
        if K * p * p > MOST_ENTRIES:
            return np.inf
        width = objective.dtype.itemsize / 4
        factors = K * (p**3 / 6 * width * rates.factor + 8 * p * p * rates.entry)
        return min(_gram_seconds(hessian)) + factors + p * rates.column

    def apply_seconds(self, hessian: Hessian) -> float:
        layout = hessian.objective.layout
        return layout.size**2 / layout.outputs * hessian.objective.rates.entry

    def build(self, hessian: Hessian) -> Inverse:
        objective, layout = hessian.objective, hessian.objective.layout
        sampling = Sampling.of(hessian, _wanted_rows(layout.size // layout.outputs))
        by_class, by_feature = _gram_seconds(hessian)
        terms = _grams_by_class if by_class <= by_feature else _grams_by_feature
        (grams,) = hessian.sum(terms, sampling, layout.centre, layout.outputs)
        solve = block_inverse(objective, grams, ridge_of(hessian))
        return lambda vector: unstacked(objective, solve(stacked(objective, vector)), vector.dtype)


def _gram_seconds(hessian: Hessian) -> tuple[float, float]:
    """A class at a time, and a feature at a time if those are the fewer."""
    objective, n = hessian.objective, hessian.examples
    rates, profile, K = objective.rates, objective.profile, objective.layout.outputs
    p, product = objective.layout.size // K, rates.product * objective.dtype.itemsize / 4
    rows = min(K * sample_size(hessian, _wanted_rows(p)), hessian.pairs + n)
    by_class = rows * profile.rows / profile.examples * p * (p * product + 6 * rates.entry)
    by_class += K * (60 * rates.call + 20 * n * rates.entry)
    by_feature = n * p * (p * K * product + (p + K) / 2 * rates.entry) + 6 * p * rates.call
    return by_class, by_feature if p < K else np.inf


def _grams_by_feature(
    shard: Shard, sampling: Sampling, centre: Array | None, outputs: int
) -> tuple[Array]:
    """One product gives a row of every class's block. It takes all the examples."""
    h, p = sampling.output_curvature(shard), shard.matrix.shape[1] + sampling.intercept
    grams = np.zeros_like(h, shape=(p, p, outputs), order="C")
    for batch in batches(len(shard), 2 * p):
        examples = slice(batch.start, min(batch.stop, len(shard)))
        columns = sampling.rows(shard, examples, centre, h.dtype).T.copy()
        for j in range(p):
            grams[j, j:] += (columns[j:] * columns[j]) @ h[examples]
    for j in range(p - 1):
        grams[j + 1 :, j] = grams[j, j + 1 :]
    return (grams.transpose(2, 0, 1).copy(),)


def _grams_by_class(
    shard: Shard, sampling: Sampling, centre: Array | None, outputs: int
) -> tuple[Array]:
    """Each from its own sample of the examples."""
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
