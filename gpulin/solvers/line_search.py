"""A step along a direction of a convex function, by interpolating its slope."""

import math
from typing import NamedTuple

import numpy as np

from gpulin.losses import Array
from gpulin.objective.objective import Objective

MOST_TRIALS = 30


class Point(NamedTuple):
    theta: Array
    value: float
    penalty: float  # its part of the value
    gradient: Array  # of all but the L1 term
    steepness: float  # the squared norm of the weights' gradient
    imbalance: float  # the sum of magnitudes of the intercepts' gradient


class Move(NamedTuple):
    point: Point
    decrement: float
    """-gradient·direction where the move began: twice the gain that its model promised."""
    length: float
    """In units of the direction; 0 if no lower point was found."""


class _Trial(NamedTuple):
    length: float
    value: float
    slope: float


def point_at(objective: Objective, theta: Array) -> Point:
    return _point_and_slopes(objective, theta, None)[0]


def _point_and_slopes(
    objective: Objective, theta: Array, direction: Array | None, *gradients: Array
) -> tuple[Point, list[float]]:
    """The point, and the slopes along `direction` there and at `gradients`, in one wait."""
    losses, gradient = objective.evaluate(theta)
    pull = gradient[: objective.layout.weights]
    slopes = [] if direction is None else [g @ direction for g in (gradient, *gradients)]
    losses, penalty, steepness, imbalance, *slopes = objective.read(
        losses, objective.penalty(theta), pull @ pull, np.abs(gradient[len(pull) :]).sum(), *slopes
    )
    return Point(theta, losses + penalty, penalty, gradient, steepness, imbalance), slopes


def line_search(objective: Objective, start: Point, direction: Array, flatness: float) -> Move:
    """Find a lower point whose slope is within `flatness` of the start's. One wait a pass."""
    direction = direction.astype(np.float64, copy=False)
    noise = 4 * np.finfo(objective.dtype).eps * abs(start.value)
    best, length = Move(start, 0.0, 0.0), 1.0
    low: _Trial | None = None
    high: _Trial | None = None
    for _ in range(MOST_TRIALS):
        theta = start.theta + (direction if length == 1 else length * direction)
        point, (slope, first) = _point_and_slopes(objective, theta, direction, start.gradient)
        value = point.value
        if not first < 0:
            return best._replace(decrement=abs(first))
        low = low or _Trial(0.0, start.value, first)
        move = Move(point, -first, length)
        if abs(slope) <= -flatness * first and value <= start.value + noise:
            return move
        best = move if value < best.point.value - noise else best._replace(decrement=-first)
        trial = _Trial(length, value, slope)
        if slope < 0 and value <= low.value + noise:
            low, reach = trial, low.slope / min(low.slope - slope, 1e-9 * low.slope)
            if high is None:
                length *= min(max(reach, 1.5), 10)
                continue
        else:
            high = trial
        if (high.length - low.length) * -low.slope < noise / 100:
            break
        length = low.length + (high.length - low.length) * _fraction(low, high, noise)
    return best


def _fraction(low: _Trial, high: _Trial, noise: float) -> float:
    """Where the slope crosses zero, if it rises from `low` to `high` as a power of the distance."""
    rise, width = high.slope - low.slope, high.length - low.length
    if not (math.isfinite(high.value) and 0 < high.slope < math.inf):
        return 0.1
    excess = high.value - low.value - low.slope * width
    power = rise * width / excess - 1 if excess > 10 * noise else 1.0
    return min(max((-low.slope / rise) ** (1 / min(max(power, 0.5), 10)), 1e-3), 0.9)
