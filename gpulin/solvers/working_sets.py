"""An L1 penalty on many features, where almost every weight stays zero.

A round finds the gradient of all the weights, and keeps the columns that are in use or nearly so.
On those it takes Newton steps within an orthant (Bertsekas, 1982): a weight that would change its
sign stops at zero, and only the worst violators leave zero, so that the support at most doubles.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpulin.losses import Array
from gpulin.objective.l1 import Orthant
from gpulin.objective.objective import Objective
from gpulin.preconditioners.ladder import Ladder
from gpulin.shards.local import LocalShards
from gpulin.solvers.iterate import Iterate, Stalls
from gpulin.solvers.line_search import Point, point_at
from gpulin.solvers.newton import Newton
from gpulin.solvers.smooth import duality_gap

LEAST_ENTERING = 200  # weights in a step
ROOM = 4  # new columns in a round, for each in use
FIRST_STEPS = 3  # in a round; they double while no column outside wants to enter
NEARLY = 0.9  # of l1: a column with so large a gradient may soon be in use
BACKTRACK, MOST_TRIALS = 0.4, 20
MOST_STALLS = 3  # rounds


def working_sets(start: Iterate, tol: float, last_step: int) -> Iterator[Iterate]:
    objective, steps, ladder = start.objective, start.steps, Ladder()
    layout, stalls, most = objective.layout, Stalls(objective), FIRST_STEPS
    point, columns = point_at(objective, start.theta), slice(0)
    while True:
        gap = duality_gap(objective, point, tol)
        yield Iterate(objective, point.theta, point.value, gap, steps)
        if stalls.after(point.value, gap) >= MOST_STALLS:
            return
        pulls = np.abs(layout.split(point.gradient)[0]).max(axis=0)
        outside = pulls.copy()
        outside[columns] = 0
        most = FIRST_STEPS if float(outside.max()) > objective.l1 else 2 * most
        columns = _working_set(objective, point.theta, pulls)

        part, rough = _in_columns(objective, columns)
        theta, gradient = (
            part.layout.join(W[:, columns], b)
            for W, b in map(layout.split, (point.theta, point.gradient))
        )
        point = point._replace(theta=theta, gradient=gradient)
        for _ in range(min(most, last_step - steps)):
            before, point, steps = point, _step(part, rough, point, ladder), steps + 1
            if point is before or duality_gap(part, point, tol) <= tol * point.value / 2:
                break

        theta = objective.xp.zeros(layout.size)
        layout.split(theta)[0][:, columns] = part.layout.split(point.theta)[0]
        theta[layout.weights :] = point.theta[part.layout.weights :]
        point = point_at(objective, theta)


def _working_set(objective: Objective, theta: Array, pulls: Array) -> Array:
    """The columns in use, and the worst violators. Never empty."""
    used = (objective.layout.split(theta)[0] != 0).any(axis=0)
    excess = (pulls - NEARLY * objective.l1) / objective.profile.spread
    chosen = used | _largest(excess * ~used, ROOM * max(int(used.sum()), LEAST_ENTERING))
    chosen[pulls.argmax()] = True
    return np.flatnonzero(chosen)


def _in_columns(objective: Objective, columns: Array) -> tuple[Objective, Objective]:
    """F where the other columns' weights are zero; and the same in float32, for directions."""

    def kept(array: Array) -> Array:
        return None if array is None else array[..., columns]

    layout, profile, shard = objective.layout, objective.profile, objective.shards.only()
    part = replace(shard, matrix=shard.matrix.take_columns(columns, shard.matrix.dtype))
    stored = part.matrix.stored
    exact = replace(
        objective,
        shards=LocalShards(shard.backend, (part,)),
        profile=replace(
            profile, stored=stored, centre=kept(profile.centre), spread=kept(profile.spread)
        ),
        layout=replace(layout, features=len(columns), centre=kept(layout.centre)),
        label_means=kept(objective.label_means),
        share=stored / max(profile.stored, 1),
    )
    if shard.matrix.dtype != np.float64 or profile.needs_float64:
        return exact, exact
    single = np.dtype(np.float32)
    targets = shard.targets.converted(lambda array: array.astype(single))
    part = replace(shard, matrix=shard.matrix.take_columns(columns, single), targets=targets)
    return exact, replace(exact, shards=LocalShards(shard.backend, (part,)), dtype=single)


def _largest(merits: Array, most: int) -> Array:
    """Flags for the positive ones, or about so many of the largest."""
    positive = merits[merits > 0]
    if len(positive) <= most:
        return merits > 0
    return merits >= np.partition(positive, -most)[-most]


def _step(objective: Objective, rough: Objective, start: Point, ladder: Ladder) -> Point:
    """To a lower point, if there is one."""
    layout, count, l1 = objective.layout, objective.layout.weights, objective.l1
    w, g = start.theta[:count], start.gradient[:count]
    used = w != 0
    excess = (np.abs(g) - l1) / layout.per_weight(objective.profile.spread)
    entering = _largest(excess * ~used, max(int(used.sum()), LEAST_ENTERING))
    signs = np.sign(w) - np.sign(g) * entering
    gradient = start.gradient.copy()
    gradient[:count] = (g + l1 * signs) * (signs != 0)
    orthant = Orthant.of(rough, inert=signs == 0)
    direction = Newton(orthant, ladder).direction(
        orthant, start._replace(gradient=gradient), np.inf
    )
    for trial in range(MOST_TRIALS):
        theta = start.theta + BACKTRACK**trial * direction
        theta[:count] *= theta[:count] * signs > 0
        point = point_at(objective, theta)
        if point.value <= start.value * (1 + objective.value_noise):
            return point
    return start
