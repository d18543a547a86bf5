"""Tables with a number for each example and class: slopes, duals and curvature.

A hinge's are nearly all zeros. Where they would be large they are packed: a row keeps its largest
entries and their classes, and is spread out again a piece at a time. What is dropped costs no
accuracy, since stored duals are only a start, and stored curvature only finds a direction.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpulin.losses import Array, Loss, Targets
from gpulin.shards import Shard

PIECE_SCORES = {"numpy": 1 << 22, "cuda": 1 << 24}
"""The most scores whose table is held at once when it is not stored."""

MOST_STORED_SCORES = 1 << 24
"""Past this many, a smooth loss stores no table, and a hinge with many classes packs its own."""

PACKED_WIDTH = 32
"""Near a minimum, a row has two or three."""

FromSlopes = Callable[[Array, Targets], Array]


class Entries(NamedTuple):
    """The non-zeros of a table, row by row."""

    examples: Array
    classes: Array
    values: Array


def keeps_tables(loss: Loss, scores: int) -> bool:
    """Whether a fit with so many scores in all may store tables. A hinge needs its duals."""
    return scores <= MOST_STORED_SCORES or not loss.smooth or loss.table == "duals"


def packs_tables(scores: float, classes: int) -> bool:
    return scores > MOST_STORED_SCORES and classes > 2 * PACKED_WIDTH


def slope_table(
    shard: Shard,
    loss: Loss,
    W: Array,
    b: Array | None,
    finish: FromSlopes = lambda slopes, targets: slopes,
) -> Array:
    """Every example's slopes, unweighted and passed through `finish`. The shard is not packed."""
    table = shard.backend.table(len(shard), shard.head.classes(len(W)), W.dtype)

    def fill(examples: slice, S: Array) -> None:
        targets = shard.targets[examples]
        shard.backend.row_loss(loss, S, targets, S)
        table[examples] = finish(S, targets)

    shard.matrix.map_scores(fill, W, b, shard.head)
    return table


def pieces(shard: Shard, outputs: int) -> Iterator[Shard]:
    """Consecutive ones of at most `PIECE_SCORES`, none of them packed."""
    most = PIECE_SCORES[shard.backend.name] // max(shard.head.classes(outputs), outputs)
    return (unpacked(piece, outputs) for piece in shard.pieces(most))


def with_whole_tables(shard: Shard, outputs: int) -> Iterator[Shard]:
    """The shard itself, or if it is packed its `pieces`."""
    return iter([shard]) if shard.targets.packed_classes is None else pieces(shard, outputs)


def unpacked(shard: Shard, outputs: int) -> Shard:
    targets = shard.targets
    if targets.packed_classes is None:
        return shard
    name = "duals" if targets.curvature is None else "curvature"
    entries = entries_of(getattr(targets, name), targets.packed_classes)
    table: dict[str, Any] = {name: spread(shard, outputs, entries)}
    return replace(shard, targets=replace(targets, packed_classes=None, **table))


def spread(shard: Shard, outputs: int, entries: Entries) -> Array:
    table = shard.backend.table(len(shard), shard.head.classes(outputs), entries.values.dtype)
    table[entries.examples, entries.classes] = entries.values
    return table


def entries_of(table: Array, packed_classes: Array = None) -> Entries:
    examples, columns = np.nonzero(table != 0)
    classes = columns if packed_classes is None else packed_classes[examples, columns]
    return Entries(examples, classes, table[examples, columns])


def packed(entries: Entries, examples: int) -> tuple[Array, Array]:
    """Values and their classes. A row's entries past `PACKED_WIDTH` are left out."""
    rows, shape = entries.examples, (examples, PACKED_WIDTH)
    slots = np.arange(len(rows), like=rows) - np.searchsorted(rows, rows)
    kept = np.flatnonzero(slots < PACKED_WIDTH)
    values = np.zeros_like(entries.values, shape=shape)
    classes = np.zeros_like(rows, np.int32, shape=shape)
    values[rows[kept], slots[kept]] = entries.values[kept]
    classes[rows[kept], slots[kept]] = entries.classes[kept]
    return values, classes


def joined(shard: Shard, tables: Iterator[Array]) -> tuple[Array, Array]:
    """The tables of `with_whole_tables` as one, and its classes if it is packed as the shard is."""
    if shard.targets.packed_classes is None:
        return next(tables), None
    parts = [packed(entries_of(_thinned(table)), len(table)) for table in tables]
    values, classes = map(np.concatenate, zip(*parts, strict=True))
    return values, classes


def _thinned(table: Array) -> Array:
    """In place, with only the largest entries of each row."""
    crowded = np.flatnonzero(np.count_nonzero(table, axis=1) > PACKED_WIDTH)
    for start in range(0, len(crowded), most := max(len(table) // 8, 1)):
        rows = crowded[start : start + most]
        ranked = np.argpartition(np.abs(table[rows]), -PACKED_WIDTH, axis=1)
        table[rows[:, None], ranked[:, :-PACKED_WIDTH]] = 0
    return table
