"""What is learnt of the features once, before any solver runs."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpulin.losses import Array
from gpulin.shards import Revision, Shard, Shards

SAMPLE_ROWS = 127
PIECE_ENTRIES = {"numpy": 1 << 17, "cuda": 1 << 24}
OUTLIER_ORDER = 8
"""The largest leverage is found as a power sum of this order, since shards can only be added."""


@dataclass(frozen=True)
class Profile:
    examples: int
    rows: int  # more than the examples where each offers several candidates
    stored: int  # entries of X
    scores: int  # of all examples together
    weight: float
    sparse: bool
    centre: Array | None  # a typical row, if X is dense
    spread: Array | None  # each feature's typical distance from the centre; never 0
    squared_norm: float  # of a typical row about the centre
    scale_ratio: float  # of the widest feature to the narrowest
    offset_ratio: float  # of a feature's distance from zero to its width, at worst
    outlier_ratio: float  # of the most unusual row's distance from the centre to a typical row's


def profile_of(
    shards: Shards, outputs: int, dtype: np.dtype, *, in_depth: bool = True
) -> tuple[Shards, Profile]:
    """Count the data. In depth, measure the features too, and give dense rows their leverage."""
    examples, rows, stored, scores, weight, sparse = shards.sum(_sizes, outputs)
    sizes = (int(examples), int(rows), int(stored), int(scores), float(weight), bool(sparse))
    if not in_depth:
        return shards, Profile(*sizes, None, None, 1.0, 1.0, 1.0, 1.0)
    if sparse:
        squares = shards.sum(weighted_squares, dtype)[0] * (examples / rows / float(weight))
        norm = float(squares.sum()) or 1.0
        spread = np.where(squares > 0, squares, norm / len(squares)) ** 0.5
        return shards, Profile(*sizes, None, spread, norm, 1.0, 1.0, 1.0)

    centre, spread = (shards.backend.get(total) / rows for total in shards.sum(_centre_and_spread))
    varying = spread[spread > 0] if spread.any() else np.ones(1)
    offset_ratio = float(np.max(np.abs(centre)[spread > 0] / spread[spread > 0], initial=0))
    # A column that looks constant may be a rare feature, whose rows must not be sampled away.
    spread = np.where(spread > 0, spread, np.sort(varying)[len(varying) // 2])
    centre, unit = shards.backend.put(centre), shards.backend.put(1 / spread)
    shards = shards.map(_with_leverage, centre.astype(dtype), unit.astype(dtype))
    (powers,) = shards.sum(_leverage_powers)
    return shards, Profile(
        *sizes,
        centre,
        1 / unit,
        squared_norm=float(varying @ varying),
        scale_ratio=float(varying.max() / varying.min()),
        offset_ratio=offset_ratio,
        outlier_ratio=float(powers) ** (0.5 / OUTLIER_ORDER),
    )


def _sizes(shard: Shard, outputs: int) -> tuple[Any, ...]:
    n, matrix, weights = len(shard), shard.matrix, shard.targets.weights
    weight = n if weights is None else weights.sum(dtype=np.float64)
    scores = n * shard.head.classes(outputs)
    return n, matrix.shape[0], matrix.stored, scores, weight, int(matrix.is_sparse)


def weighted_squares(shard: Shard, dtype: np.dtype) -> tuple[Array]:
    """Σ wᵢxᵢ² for each column."""
    return (shard.matrix.adjoint(shard.row_weights(dtype), squared=True)[0].astype(np.float64),)


def _centre_and_spread(shard: Shard) -> tuple[Array, Array]:
    """Medians, which outliers cannot move, each times the shard's rows."""
    xp, (n, d) = shard.backend.xp, shard.matrix.shape
    m = min(n, SAMPLE_ROWS, max((1 << 22) // d, 3))
    sample = shard.matrix.take(xp.arange(m) * n // m).dense(np.float64)
    centre = xp.sort(sample, axis=0)[m // 2]
    distances = xp.sort(xp.abs(sample - centre), axis=0)
    middle_of_nonzero = m - 1 - (distances > 0).sum(axis=0) // 2
    return centre * n, distances[middle_of_nonzero, xp.arange(d)] * n


def _with_leverage(shard: Shard, centre: Array, unit: Array) -> Revision:
    """1 + the mean squared distance from the centre, in each feature's own unit."""
    xp, d = shard.backend.xp, len(centre)

    def distances(piece: Shard) -> Array:
        standard = piece.matrix.dense(centre.dtype) - centre
        standard *= unit
        return xp.einsum("ij,ij->i", standard, standard)

    pieces = list(shard.pieces(PIECE_ENTRIES[shard.backend.name] // (d * shard.head.span)))
    squares = xp.concatenate(shard.backend.map(distances, pieces))
    leverage = 1 + xp.minimum(squares.reshape(len(shard), -1).mean(axis=1) / d, 1e30)
    return Revision(replace(shard.targets, leverage=leverage))


def _leverage_powers(shard: Shard) -> tuple[Array]:
    return (shard.targets.leverage.max().astype(np.float64) ** OUTLIER_ORDER,)
