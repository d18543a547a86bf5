"""A step along a direction of a convex function, by interpolating its slope.

On 16-bit X a step is first tried coarsely: to the nearest point whose weights have X's type, where
a pass takes two products and not three. Once that rounding spoils a step, the rest are exact.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpulin.losses import Array
from gpulin.objective.objective import Objective

MOST_TRIALS = 50
WALL = 1e-3  # of a step: what stops it sooner is no part of its model
LEAST_GROWTH, MOST_GROWTH = 1.5, 10  # of the length, while the slope is still steep
POWERS = (0.5, 10)  # that the slope's rise is taken to have
FRACTIONS = (1e-3, 0.9)  # of a bracket, where the next trial may lie

MOST_BLUR = 0.25
"""Of the fall that a step's slope promises, what rounding it may cost: half of its likely gain."""


class Point(NamedTuple):
    theta: Array
    value: float
    penalty: float  # its part of the value
    gradient: Array  # of all but the L1 term
    gradient_norm: float  # of the weights' part
    coarse: bool = False  # whether steps from here are tried coarsely; it then proves nothing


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


def point_at(objective: Objective, theta: Array, coarse: bool = False) -> Point:
    """If `coarse`, θ must be rounded already."""
    return _point_and_dots(objective, theta, coarse, lambda gradient: [])[0]


def first_point(objective: Objective, theta: Array) -> Point:
    """θ itself, so that a warm start loses nothing, with coarse steps from there if they pay."""
    return point_at(objective, theta)._replace(coarse=objective.short is not None)


def refined(objective: Objective, point: Point) -> Point:
    """The point from an exact pass, without the shift of all classes that rounding has left."""
    return point_at(objective, objective.without_shift(point.theta.copy()))


def _point_and_dots(
    objective: Objective, theta: Array, coarse: bool, dots: Callable[[Array], list[Array]]
) -> tuple[Point, list[float]]:
    """The point, and `dots` of its gradient, in one wait."""
    losses, gradient = objective.evaluate(theta, coarse)
    pull = gradient[: objective.layout.weights]
    losses, penalty, squares, *rest = objective.read(
        losses, objective.penalty(theta), pull @ pull, *dots(gradient)
    )
    return Point(theta, losses + penalty, penalty, gradient, squares**0.5, coarse), rest


def _trial(
    objective: Objective, start: Point, direction: Array, length: float
) -> tuple[Point, list[float]]:
    """The point; the slopes there and at the start; and if it is coarse, what rounding has cost."""
    aim = start.theta + (direction if length == 1 else length * direction)
    theta = objective.rounded(aim) if start.coarse else aim

    def dots(gradient: Array) -> list[Array]:
        blur = [gradient @ (theta - aim)] if start.coarse else []
        return [gradient @ direction, start.gradient @ direction, *blur]

    return _point_and_dots(objective, theta, start.coarse, dots)


def line_search(objective: Objective, start: Point, direction: Array, flatness: float) -> Move:
    """Find a lower point whose slope is within `flatness` of the start's. One wait a pass."""
    direction = direction.astype(np.float64, copy=False)
    noise = objective.value_noise * abs(start.value)
    best, length, short = Move(start, 0.0, 0.0), 1.0, 0  # and the trials in a row that fell short
    low: _Trial | None = None
    high: _Trial | None = None
    for _ in range(MOST_TRIALS):
        point, (slope, first, *blur) = _trial(objective, start, direction, length)
        if blur and not abs(blur[0]) < -MOST_BLUR * length * first:
            return line_search(objective, refined(objective, start), direction, flatness)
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
            low, reach = trial, low.slope / min(low.slope - slope, low.slope / MOST_GROWTH)
            short += 1
            if high is None:
                length *= max(reach, LEAST_GROWTH)
                continue
        else:
            high, short = trial, 0
        # An outlier's loss is a wall. Stopping short would hide it from the next step's model.
        wall = high.length < WALL and objective.dtype == np.float64
        if wall and not short and value <= (start.value + best.point.value) / 2 + noise:
            return move
        if not wall and (high.length - low.length) * -low.slope < noise / 100:
            break
        fraction = _fraction(low, high, noise)
        fraction = max(fraction, 0.5) if short > 1 else fraction
        length = low.length + (high.length - low.length) * fraction
    return best


def _fraction(low: _Trial, high: _Trial, noise: float) -> float:
    """Where the slope crosses zero, if it rises from `low` to `high` as a power of the distance."""
    rise, width = high.slope - low.slope, high.length - low.length
    if not (math.isfinite(high.value) and 0 < high.slope < math.inf):
        return 1 / MOST_GROWTH
    excess = high.value - low.value - low.slope * width
    power = max(rise * width / excess - 1, 0) if excess > 10 * noise else 1.0
    if power < POWERS[0]:  # a corner, which lies where the two tangents meet
        return _within(power / (1 + power), FRACTIONS)
    return _within((-low.slope / rise) ** (1 / _within(power, POWERS)), FRACTIONS)


def _within(value: float, ends: tuple[float, float]) -> float:
    return min(max(value, ends[0]), ends[1])
