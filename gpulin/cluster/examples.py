"""Examples in a Dask array. The client learns its sizes and classes; for folds, its labels."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from gpulin.arrays import arithmetic_dtype, is_sparse, on_host
from gpulin.backends import select
from gpulin.backends.base import Backend
from gpulin.backends.numpy import NUMPY
from gpulin.cluster.blocks import (
    active_client,
    aligned,
    computed_near,
    naming_block,
    take_seats,
    whole_rows,
)
from gpulin.cluster.shards import ClusterShards, Holding, Seat, gathered
from gpulin.inputs.labels import check_labels, class_multipliers, classes_and_indices, indices_among
from gpulin.shards import Shard
from gpulin.shards.budget import room_beside
from gpulin.shards.examples import LabelledRows, on_backend
from gpulin.shards.part import Extent
from gpulin.shards.placing import Placed, Placement, place
from gpulin.shards.shard import dealt


class _Block(NamedTuple):
    first_row: int
    examples: LabelledRows  # among the block's own classes


class _Summary(NamedTuple):
    extent: Extent
    dtype: np.dtype
    classes: np.ndarray
    soft: bool


@dataclass(frozen=True)
class _Labelling:
    """What a block cannot know by itself."""

    classes: np.ndarray
    multipliers: np.ndarray | None = None
    kept: np.ndarray | None = None  # for a fold: a bit for each row of X

    def __call__(self, block: _Block) -> LabelledRows:
        examples = block.examples.among(self.classes)
        if self.kept is not None:
            start, given = block.first_row, examples.targets.weights
            bits = np.unpackbits(self.kept[start // 8 :], count=start % 8 + examples.extent.rows)
            weights = bits[start % 8 :] * (1.0 if given is None else given)
            examples = replace(examples, targets=replace(examples.targets, weights=weights))
        return examples if self.multipliers is None else examples.scaled(self.multipliers)


@dataclass(frozen=True)
class DaskRows:
    seats: tuple[Seat, ...]
    checked_blocks: tuple[Any, ...]  # for each seat, the future of its list of `_Block`
    counts: tuple[int, ...]  # the lengths of those lists
    extent: Extent
    dtype: np.dtype
    soft: bool
    labelling: _Labelling
    class_totals: np.ndarray
    feature_names = None

    @classmethod
    def checked(cls, X: Any, y: Any, sample_weight: Any, classes: np.ndarray | None) -> "DaskRows":
        if y is None:
            check_labels(y, 0)
        client, X = active_client(), whole_rows(X)
        taken = take_seats(client, X)
        sizes = np.zeros(X.numblocks[0], np.int64)
        counted = gathered(client, [seat.submit(_row_counts) for _, seat in taken])
        for (numbers, _), counts in zip(taken, counted, strict=True):
            sizes[numbers] = counts
        if not (taken := [(numbers, seat) for numbers, seat in taken if sizes[numbers].any()]):
            raise ValueError(f"X has no rows: 0 sample(s) (shape={(0, X.shape[1])})")

        def beside(values: Any, name: str) -> list[list[Any]]:
            shares = [(seat.worker, numbers) for numbers, seat in taken]
            if values is None:
                return [[None] * len(numbers) for _, numbers in shares]
            return computed_near(client, aligned(values, sizes.tolist(), name), shares)

        starts = np.cumsum(sizes) - sizes
        columns = zip(taken, beside(y, "y"), beside(sample_weight, "sample_weight"), strict=True)
        futures = tuple(
            seat.submit(_check, numbers, starts[numbers], labels, weights, classes)
            for (numbers, seat), labels, weights in columns
        )
        seats = tuple(seat for _, seat in taken)
        by_seat = _ask(seats, futures, _summaries)
        summaries = [summary for some in by_seat for summary in some]
        first = summaries[0]
        _require_alike(summaries)
        if classes is None:
            classes = classes_and_indices(np.concatenate([s.classes for s in summaries]))[0]
        stored = sum(summary.extent.stored for summary in summaries)
        extent = first.extent._replace(rows=int(sizes.sum()), stored=stored)
        labelling = _Labelling(classes)
        totals = np.sum(_ask(seats, futures, _totals, labelling), axis=0)
        counts = tuple(map(len, by_seat))
        return cls(seats, futures, counts, extent, first.dtype, first.soft, labelling, totals)

    @property
    def classes(self) -> np.ndarray:
        return self.labelling.classes

    def among(self, classes: np.ndarray) -> "DaskRows":
        totals = np.zeros(len(classes))
        totals[indices_among(classes, self.classes)] = self.class_totals
        return replace(self, labelling=_Labelling(classes), class_totals=totals)

    def weighted(self, class_weight: Any) -> "DaskRows":
        if class_weight is None:
            return self
        return self.scaled(class_multipliers(class_weight, self.classes, self.class_totals))

    def scaled(self, multipliers: np.ndarray) -> "DaskRows":
        return self._labelled(replace(self.labelling, multipliers=multipliers))

    def subset(self, rows: np.ndarray) -> "DaskRows":
        kept = np.zeros(self.extent.rows, bool)
        kept[rows] = True
        return self._labelled(replace(self.labelling, kept=np.packbits(kept)))

    def strata(self) -> np.ndarray:
        by_seat = _ask(self.seats, self.checked_blocks, _labels, self.labelling)
        by_row = {start: y for some in by_seat for start, y in some}
        return np.concatenate([by_row[start] for start in sorted(by_row)])

    def _labelled(self, labelling: _Labelling) -> "DaskRows":
        totals = np.sum(_ask(self.seats, self.checked_blocks, _totals, labelling), axis=0)
        return replace(self, labelling=labelling, class_totals=totals)

    def place(self, backend: Backend, placement: Placement) -> Placed:
        """`backend` is the solver's; each worker chooses its own."""
        room_beside(backend, None, placement.budget.state)
        name, holdings = select.requested(placement.backend_name), []
        sharing = Counter(seat.worker for seat in self.seats)
        for seat, blocks in zip(self.seats, self.checked_blocks, strict=True):
            budget = replace(placement.budget, share=1 / sharing[seat.worker])
            own = replace(placement, backend_name=name, budget=budget)
            holdings.append(seat.submit(_place, blocks, self.labelling, own))
        names = "+".join(sorted(set(_ask(self.seats, tuple(holdings), _backend_name))))
        shards = ClusterShards(self.seats, tuple(holdings), partial(self._fetch, placement))
        return Placed(
            shards, placement.head(backend, arithmetic_dtype(self.dtype)), self.dtype, names
        )

    def _fetch(self, placement: Placement, random: np.random.Generator) -> Iterator[Shard]:
        """As many shards as there are blocks, each with some rows of every block."""
        hands, seed = sum(self.counts), int(random.integers(2**63))
        for hand in range(hands):
            by_seat = _ask(
                self.seats, self.checked_blocks, _hand, seed, hand, hands, self.labelling
            )
            examples = _joined([examples for some in by_seat for examples in some])
            if examples.class_totals.any():
                yield from examples.place(NUMPY, placement).shards.shuffled(random)


def _joined(sets: list[LabelledRows]) -> LabelledRows:
    first = sets[0]
    stack = scipy.sparse.vstack if is_sparse(first.X) else np.concatenate
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(each.targets, name) for each in sets])
        for name in ("y", "weights", "soft_labels")
        if getattr(first.targets, name) is not None
    }
    return replace(
        first, X=stack([each.X for each in sets]), targets=replace(first.targets, **arrays)
    )


def _ask(seats: tuple[Seat, ...], futures: tuple[Any, ...], question: Any, *args: Any) -> list[Any]:
    pairs = zip(seats, futures, strict=True)
    return gathered(
        seats[0].client, [seat.submit(question, future, *args) for seat, future in pairs]
    )


def _require_alike(summaries: list[_Summary]) -> None:
    kinds = {
        f"{'sparse' if s.extent.sparse else 'dense'} {s.dtype} with {s.extent.features} columns"
        for s in summaries
    }
    if len(kinds) > 1:
        raise ValueError(f"the blocks of X must be alike, but are {' and '.join(sorted(kinds))}")


# These run on the workers. Each is first given its seat's blocks of X.


def _row_counts(X: list[Any]) -> list[int]:
    return [block.shape[0] for block in X]


def _check(
    X: list[Any], numbers: list[int], starts: np.ndarray, y: Any, weights: Any, classes: Any
) -> list[_Block]:
    blocks = []
    for number, start, rows, labels, own in zip(numbers, starts, X, y, weights, strict=True):
        if rows.shape[0]:
            with naming_block(number):
                blocks.append(_Block(int(start), LabelledRows.checked(rows, labels, own, classes)))
    return blocks


def _summaries(X: list[Any], blocks: list[_Block]) -> list[_Summary]:
    return [_Summary(e.extent, e.X.dtype, e.classes, e.soft) for _, e in blocks]


def _labels(X: list[Any], blocks: list[_Block], labelling: _Labelling) -> list[Any]:
    return [(block.first_row, labelling(block).targets.y) for block in blocks]


def _totals(X: list[Any], blocks: list[_Block], labelling: _Labelling) -> Any:
    return sum(labelling(block).class_totals for block in blocks)


def _place(X: list[Any], blocks: list[_Block], labelling: _Labelling, how: Placement) -> Holding:
    labelled = list(map(labelling, blocks))
    with on_backend(how.backend_name, how.budget.outputs, labelled) as (backend, sets):
        pairs = zip(blocks, sets, strict=True)
        parts = [replace(rows.part(), first_row=block.first_row) for block, rows in pairs]
        return Holding(place(backend, parts, how).shards)


def _backend_name(X: list[Any], holding: Holding) -> str:
    return holding.shards.backend.name


def _hand(
    X: list[Any], blocks: list[_Block], seed: int, hand: int, hands: int, labelling: _Labelling
) -> list[LabelledRows]:
    def share(block: _Block) -> LabelledRows:
        examples, random = labelling(block), np.random.default_rng([seed, block.first_row])
        # Each block starts its deal elsewhere, or the last hands of tiny blocks would all be empty.
        rows = dealt(random, examples.extent.rows, hands)[(hand + block.first_row) % hands]
        return replace(examples, X=on_host(examples.X[rows]), targets=examples.targets[rows])

    return list(map(share, blocks))
