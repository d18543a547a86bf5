"""A hinge's duals: a slope for each example and class, in the shards."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np

from gpulin.losses import Array, Loss
from gpulin.objective import tables
from gpulin.objective.objective import Objective
from gpulin.objective.tables import Entries
from gpulin.objective.values import weighted_sum
from gpulin.shards import Revision, Shard

AnyObjective = TypeVar("AnyObjective", bound=Objective)


def with_zero_duals(objective: Objective) -> Objective:
    return with_duals(objective, Entries(*np.zeros((3, 0), np.int64)))


def with_duals(objective: Objective, duals: Entries) -> Objective:
    """From the host, in ascending order of the examples' rows in X."""
    put, values = objective.shards.backend.put, duals.values.astype(objective.dtype)
    arrays = map(put, (duals.examples, duals.classes, values))
    sizes = objective.layout.outputs, objective.profile.scores
    return replace(objective, shards=objective.shards.map(_given, *sizes, *arrays))


def with_dual_table(objective: Objective, table: Array) -> Objective:
    """Of an objective that has one shard."""
    shards = objective.shards.map(_whole, table.astype(objective.dtype, copy=False))
    return replace(objective, shards=shards)


def duals_of(objective: Objective) -> Entries:
    """As `with_duals` takes them, however the examples are shared out."""
    arrays = objective.shards.sum(_numbered, join=_one_after_another)
    duals = Entries(*map(objective.shards.backend.get, arrays))
    order = np.argsort(duals.examples, kind="stable")
    return Entries(*(array[order] for array in duals))


def with_scaled_duals(objective: Objective, scale: float) -> Objective:
    if scale == 1:
        return objective
    return replace(objective, shards=objective.shards.map(_scaled, scale))


def with_duals_at(proximal: AnyObjective, loss: Loss, theta: Array) -> tuple[AnyObjective, Array]:
    """Take the slopes at θ of the loss's proximal form as its new centre.

    Returns too C Σ w·(the value at zero scores of each row's linear minorant with those slopes).
    """
    proximal.charge(0.5)
    shards = proximal.shards.map(_slopes, proximal.loss, loss, *proximal.model(theta))
    return replace(proximal, shards=shards), proximal.C * shards.sum(_dual_sum)[0]


def _given(shard: Shard, outputs: int, scores: int, *arrays: Array) -> Revision:
    entries, classes = Entries(*arrays), None
    if len(entries.values):
        numbers = shard.numbers()
        order = np.argsort(numbers)
        places = np.minimum(np.searchsorted(numbers[order], entries.examples), len(order) - 1)
        own = np.flatnonzero(numbers[order[places]] == entries.examples)
        own = own[np.argsort(order[places[own]], kind="stable")]
        entries = Entries(order[places[own]], entries.classes[own], entries.values[own])
    if tables.packs_tables(scores, shard.head.classes(outputs) // shard.targets.models):
        duals, classes = tables.packed(entries, len(shard))
    else:
        duals = tables.spread(shard, outputs, entries)
    return Revision(replace(shard.targets, duals=duals, packed_classes=classes))


def _whole(shard: Shard, table: Array) -> Revision:
    return Revision(replace(shard.targets, duals=table, packed_classes=None))


def _numbered(shard: Shard) -> Entries:
    entries = tables.entries_of(shard.targets.duals, shard.targets.packed_classes)
    return entries._replace(examples=shard.numbers()[entries.examples])


def _one_after_another(first: Array, second: Array) -> Array:
    return np.concatenate([first, second])


def _scaled(shard: Shard, scale: float) -> Revision:
    return Revision(replace(shard.targets, duals=shard.targets.duals * scale))


def _slopes(shard: Shard, proximal: Loss, loss: Loss, W: Array, b: Array | None) -> Revision:
    values = []

    def slopes() -> Iterator[Array]:
        for piece in tables.with_whole_tables(shard, len(W)):
            table = tables.slope_table(piece, proximal, W, b)
            values.append(loss.dual_values(table, piece.targets))  # before packing drops any
            yield table

    duals, classes = tables.joined(shard, slopes())
    whole = values[0] if len(values) == 1 else np.concatenate(values)
    return Revision(replace(shard.targets, duals=duals, packed_classes=classes, dual_values=whole))


def _dual_sum(shard: Shard) -> tuple[Array]:
    return (weighted_sum(shard.targets.dual_values, shard.targets),)
