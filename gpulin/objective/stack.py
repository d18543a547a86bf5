"""The models of a stack, whose F is the sum of theirs: fewer of them, or each by itself."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpulin.backends.numpy import NUMPY
from gpulin.losses import Array, Loss, Targets
from gpulin.losses.base import sums_along
from gpulin.objective.certificate import lower_bound
from gpulin.objective.layout import Layout
from gpulin.objective.objective import Objective
from gpulin.objective.tables import pieces
from gpulin.shards import Revision, Shard, add_up
from gpulin.shards.local import LocalShards


class Audit(NamedTuple):
    """One model of a stack, on the host."""

    objective: Objective  # it has no examples, so it can make no pass
    theta: Array
    value: float
    gap: float


def audits(objective: Objective, theta: Array, gradient: Array | None) -> Iterator[Audit]:
    """Each model's own duality gap: at its slopes if F's gradient is given, else at its duals."""
    shards, layout, get = objective.shards, objective.layout, objective.shards.backend.get
    objective.charge(0.5)
    losses, weights = map(get, shards.sum(_losses, objective.loss, *objective.model(theta)))
    if gradient is None:
        objective.charge(0.5)
        offsets, dW, db = shards.sum(_minorants, objective.loss, layout.outputs)
        offsets, pull = objective.C * get(offsets), objective.C * layout.gradient(dW, db)
    else:
        offsets, pull = None, objective.pull(theta, gradient)

    single, count = _on_host(objective), layout.models
    thetas, pulls = (_by_model(layout, get(vector)) for vector in (theta, pull))
    moments = {
        name: layout.by_model(get(array))
        for name in ("label_weights", "label_means")
        if (array := getattr(objective, name)) is not None
    }
    for m in range(count):
        profile = replace(single.profile, weight=weights[m])
        own = replace(single, profile=profile, **{name: A[m] for name, A in moments.items()})
        loss = objective.C * losses[m]
        offset = loss - pulls[m] @ thetas[m] if offsets is None else offsets[m]
        value = float(loss + own.penalty(thetas[m]))
        gap = max(value - lower_bound(own, thetas[m], pulls[m], offset), 0)
        yield Audit(own, thetas[m], value, gap)


def of_models(objective: Objective, theta: Array, models: np.ndarray) -> tuple[Objective, Array]:
    """The stack of only these, with any duals."""
    layout, profile, count = objective.layout, objective.profile, len(models)
    chosen = objective.shards.backend.put(models)

    def kept(array: Array) -> Array:
        return (
            None if array is None else layout.by_model(array)[chosen].reshape(-1, *array.shape[1:])
        )

    shards = objective.shards.map(_of_models, chosen)
    weight = float(shards.sum(_weights)[0].sum()) / count
    fewer = replace(layout, outputs=layout.classes * count, models=count)
    return replace(
        objective,
        shards=shards,
        layout=fewer,
        profile=replace(profile, weight=weight, scores=profile.examples * fewer.outputs),
        label_weights=kept(objective.label_weights),
        label_means=kept(objective.label_means),
    ), fewer.join(*map(kept, layout.split(theta)))


def _on_host(objective: Objective) -> Objective:
    """What the stack's models have in common."""
    layout, profile, get = objective.layout, objective.profile, objective.shards.backend.get
    centre, middle = (None if row is None else get(row) for row in (layout.centre, profile.centre))
    scores = profile.scores // layout.models
    return replace(
        objective,
        shards=LocalShards(NUMPY, ()),
        profile=replace(profile, centre=middle, spread=get(profile.spread), scores=scores),
        layout=Layout(layout.classes, layout.features, layout.intercept, centre=centre),
        loss=objective.loss.each,
    )


def _by_model(layout: Layout, vector: np.ndarray) -> np.ndarray:
    """A row for each, laid out as in `_on_host`."""
    parts = [part for part in layout.split(vector) if part is not None]
    return np.hstack([part.reshape(layout.models, -1) for part in parts])


def _column_sums(values: Array) -> Array:
    return sums_along(values.astype(np.float64), 0)


def _weights(shard: Shard) -> tuple[Array]:
    return (_column_sums(shard.targets.weights),)


def _losses(shard: Shard, loss: Loss, W: Array, b: Array | None) -> tuple[Array, ...]:
    def sums(examples: slice, S: Array) -> tuple[Array]:
        targets = shard.targets[examples]
        return (_column_sums(shard.backend.row_loss(loss, S, targets, S) * targets.weights),)

    return *add_up(shard.matrix.map_scores(sums, W, b)), *_weights(shard)


def _minorants(shard: Shard, loss: Loss, outputs: int) -> tuple[Array, ...]:
    def sums(piece: Shard) -> tuple[Array, ...]:
        targets = piece.targets
        slopes = targets.duals * targets.score_weights(outputs)
        offsets = _column_sums(loss.dual_values(targets.duals, targets) * targets.weights)
        return offsets, piece.matrix.adjoint(slopes), _column_sums(slopes)

    return add_up(map(sums, pieces(shard, outputs)))


def _of_models(shard: Shard, models: Array) -> Revision:
    def kept(array: Array) -> Any:
        if array is None:
            return None
        by_model = array.reshape(len(shard), shard.targets.y.shape[1], -1)
        return by_model.take(models, axis=1).reshape(len(shard), -1)

    given = shard.targets
    targets = Targets(kept(given.y), kept(given.weights), duals=kept(given.duals))
    return Revision(replace(targets, leverage=given.leverage), models=models)
