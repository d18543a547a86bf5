"""What is learnt of the features once, before any solver runs."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpulin.arrays import arithmetic_dtype
from gpulin.losses import Array
from gpulin.losses.base import float64_sum
from gpulin.shards import Revision, Shard, Shards

SAMPLE_ROWS = 127
SAMPLE_ENTRIES = 1 << 22
PIECE_ENTRIES = {"numpy": 1 << 17, "cuda": 1 << 24}

FAR_OFFSET = 3
"""Spreads from zero, past which a sparse column is centred. Nearer ones would cost time in vain."""

LEAST_SPREAD = 1e-100
"""A narrower column counts as constant: its squares would vanish."""

FLOAT32_OFFSET = 300  # spreads from zero, at which a feature's scores keep only four digits
FLOAT32_OUTLIER = 1e4

WILD_SCALE = 30
"""Of a sparse column's root mean square to its typical entry: past it, outliers set the first."""


@dataclass(frozen=True)
class Profile:
    examples: int
    rows: int  # more than the examples where each offers several candidates
    stored: int  # entries of X
    scores: int  # of all examples together
    weight: float
    sparse: bool
    centre: Array = None  # a typical row; for sparse X, only in columns that lie far from zero
    spread: Array = None  # each feature's typical distance from the centre; never 0
    squared_norm: float = 1.0  # of a typical row about the centre
    scale_ratio: float = 1.0  # of the widest feature to the narrowest
    offset_ratio: float = 1.0  # of a feature's distance from zero to its width, at worst
    outlier_ratio: float = 1.0  # of the furthest row's distance from the centre to a typical one
    own_rows: bool = False  # whether each model of a stack has its own X

    @property
    def mean_weight(self) -> float:
        return self.weight / self.examples

    @property
    def needs_float64(self) -> bool:
        return self.offset_ratio > FLOAT32_OFFSET or self.outlier_ratio > FLOAT32_OUTLIER

    @cached_property
    def magnitudes(self) -> Array:
        """Each feature's typical distance from zero."""
        return self.spread if self.centre is None else self.spread + np.abs(self.centre)


def profile_of(
    shards: Shards, outputs: int, dtype: np.dtype, *, in_depth: bool
) -> tuple[Shards, Profile]:
    """Count the data. In depth, measure the features too, and give dense rows their leverage."""
    examples, rows, stored, scores, weight, sparse = shards.sum(_sizes, outputs)
    sizes = Profile(int(examples), int(rows), int(stored), int(scores), float(weight), bool(sparse))
    if not in_depth:
        return shards, sizes
    if sparse:
        return shards, _sparse_profile(shards, sizes)

    centre, spread = (shards.backend.get(total) / rows for total in shards.sum(_centre_and_spread))
    spread = spread * (spread > LEAST_SPREAD)
    varying = spread[spread > 0] if spread.any() else np.ones(1)
    offset_ratio = float(np.max(np.abs(centre)[spread > 0] / spread[spread > 0], initial=0))
    # A column that looks constant may be a rare feature, whose rows must not be sampled away.
    spread = np.where(spread > 0, spread, np.sort(varying)[len(varying) // 2])
    centre, unit = shards.backend.put(centre), shards.backend.put(1 / spread)
    shards = shards.map(_with_leverage, centre.astype(dtype), unit.astype(dtype))
    (leverage,) = shards.sum(_largest_leverage, join=np.maximum)
    return shards, replace(
        sizes,
        centre=centre,
        spread=1 / unit,
        squared_norm=float(varying @ varying),
        scale_ratio=float(varying.max() / varying.min()),
        offset_ratio=offset_ratio,
        outlier_ratio=float(leverage) ** 0.5,
    )


def _sparse_profile(shards: Shards, sizes: Profile) -> Profile:
    """A column's spread is its root mean square, unless an offset or outliers dominate that."""
    examples, rows, weight = sizes.examples, sizes.rows, sizes.weight
    get, put = shards.backend.get, shards.backend.put
    squares = get(shards.sum(weighted_squares, np.dtype(np.float64))[0]) * (
        examples / rows / weight
    )
    centre, distance, share, peaks = map(get, (*shards.sum(_sparse_sample), column_peaks(shards)))
    # Each shard gave its own times its rows. A column counts only where a shard's sample has it.
    centre, distance = centre / rows, distance / np.maximum(share, 1)
    far = (np.abs(centre) > FAR_OFFSET * distance) & (centre != 0)
    typical = np.where(far, distance, np.maximum(distance, np.abs(centre)))
    spread = np.sqrt(squares)
    spread = np.where(far | ((spread > WILD_SCALE * typical) & (typical > 0)), typical, spread)
    spread = spread * (spread > LEAST_SPREAD)
    varying = spread[spread > 0] if spread.any() else np.ones(1)
    norm, seen = float(varying @ varying), typical > 0
    centre = centre * far
    return replace(
        sizes,
        centre=put(centre) if far.any() else None,
        spread=put(np.where(spread > 0, spread, (norm / len(spread)) ** 0.5)),
        squared_norm=norm,
        scale_ratio=float(varying.max() / varying.min()),
        offset_ratio=float(np.max(np.abs(centre[seen]) / typical[seen], initial=0)),
        outlier_ratio=float(np.max((peaks - np.abs(centre))[seen] / typical[seen], initial=1)),
    )


def _sparse_sample(shard: Shard) -> tuple[Array, ...]:
    """The medians of the sample's columns, times the rows of the shard, and those rows."""
    xp, (n, d) = shard.backend.xp, shard.matrix.shape
    m = min(n, SAMPLE_ROWS, max(int((SAMPLE_ENTRIES * n / max(shard.matrix.stored, 1)) ** 0.5), 3))
    columns, sample = shard.matrix.take(xp.arange(m) * n // m).compact()
    whole = xp.zeros((3, d))
    if sample.shape[1]:
        whole[0, columns], whole[1, columns] = _medians(sample.dense(np.float64))
        whole[2, columns] = 1
    return tuple(whole * n)


def _sizes(shard: Shard, outputs: int) -> tuple[Any, ...]:
    n, matrix, weights = len(shard), shard.matrix, shard.targets.weights
    weight = n if weights is None else float64_sum(weights) / shard.targets.models
    scores = n * shard.head.classes(outputs)
    return n, matrix.shape[0], matrix.stored, scores, weight, int(matrix.is_sparse)


def weighted_squares(shard: Shard, dtype: np.dtype) -> tuple[Array]:
    """Σ wᵢxᵢ² for each column."""
    return (shard.matrix.adjoint(shard.row_weights(dtype), squared=True)[0].astype(np.float64),)


def _centre_and_spread(shard: Shard) -> tuple[Array, ...]:
    """Each times the shard's rows."""
    xp, (n, d) = shard.backend.xp, shard.matrix.shape
    m = min(n, SAMPLE_ROWS, max(SAMPLE_ENTRIES // d, 3))
    sample = shard.matrix.take(xp.arange(m) * n // m)
    sample = sample.dense(arithmetic_dtype(sample.dtype))
    return tuple(medians * n for medians in _medians(sample))


def _medians(sample: Array) -> tuple[Array, Array]:
    """Of each column, and of its non-zero distances from that. Outliers move neither."""
    (m, d), columns = sample.shape, sample.T.copy()
    columns.sort()
    centre = columns[:, m // 2].copy()
    columns -= centre[:, None]
    np.abs(columns, out=columns).sort()
    middle_of_nonzero = m - 1 - (columns > 0).sum(axis=1) // 2
    distance = columns[np.arange(d, like=sample), middle_of_nonzero]
    return centre.astype(np.float64), distance.astype(np.float64)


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


def _largest_leverage(shard: Shard) -> tuple[Array]:
    return (shard.targets.leverage.max(),)


def column_peaks(shards: Shards) -> Array:
    """The largest magnitude in each column."""
    return shards.sum(_peaks, join=np.maximum)[0]


def _peaks(shard: Shard) -> tuple[Array]:
    return (shard.matrix.peaks(),)
