"""Preconditioned L-BFGS (Nocedal, 1980), in the compact form of Byrd, Nocedal and Schnabel.

A step is one fused pass and keeps nothing for each example, so memory does not grow with n.
"""

import math

import numpy as np

from gpulin.losses import Array
from gpulin.objective.hessian import Hessian
from gpulin.objective.objective import TINY, Objective
from gpulin.preconditioners.base import Inverse
from gpulin.preconditioners.ladder import Ladder
from gpulin.solvers.line_search import Move, Point, line_search

OPENING_PASSES = 10
"""What the first preconditioner may cost: hardly any fit is shorter."""

FLATNESS = 0.9
STEP_CALLS = 100  # array operations

CALM = 0.99
"""But for outliers, curvature changes little while F stays above this share of its value."""
CALM_OUTLIERS = 100

CHEAP_PASSES = 4  # a preconditioner that costs no more is rebuilt even so
LEAST_REUSE = {"cold": 5, "stack": 8, "warm": 20}
"""Steps. A stack's one rebuild suits none of its models in particular, and near another fit's end
curvature changes slowly."""

LEAST_CURVATURE = 1e-4  # of a pair, against the 1 that its model promised

MOST_PAIRS = 20
MOST_PAIR_ENTRIES = 1 << 24


def pair_count(size: int) -> int:
    return min(max(MOST_PAIR_ENTRIES // size, 5), MOST_PAIRS)


class SecantPairs:
    """The latest steps S and gradient changes Y in a ring, with the inverse of triu(SYᵀ).

    An empty slot is all zeros and drops out of every product, so nothing waits for the device.
    """

    def __init__(self, objective: Objective) -> None:
        xp, size = objective.xp, objective.layout.size
        slots = pair_count(size)
        self.steps = xp.zeros((slots, size), objective.dtype)
        self.changes = xp.zeros((slots, size), objective.dtype)
        self.curvatures = xp.zeros(slots)
        self.triangle = xp.zeros((slots, slots))
        self.added = 0

    def add(self, start: Point, move: Move) -> None:
        slot = self.added % len(self.steps)
        step, change = move.point.theta - start.theta, move.point.gradient - start.gradient
        # A pair may be scaled freely; this keeps it within float32's range.
        scale = (move.decrement * move.length + TINY) ** -0.5
        self.steps[slot], self.changes[slot] = step * scale, change * scale
        self.added += 1
        products = self._dots(self.steps, self.changes[slot])
        self.curvatures[slot] = curvature = np.maximum(products[slot], LEAST_CURVATURE)
        self.triangle[slot] = self.triangle[:, slot] = 0
        used = len(products)
        self.triangle[:used, slot] = self.triangle[:used, :used] @ products / -curvature
        self.triangle[slot, slot] = 1 / curvature

    def _dots(self, ring: Array, vector: Array) -> Array:
        return ring[: self.added] @ vector.astype(ring.dtype, copy=False)

    def _blend(self, ring: Array, amounts: Array) -> Array:
        return amounts.astype(ring.dtype) @ ring[: self.added]

    def solve(self, gradient: Array, inverse: Inverse) -> Array:
        """The approximate inverse Hessian times `gradient`."""
        if not self.added:
            return inverse(gradient)
        used, slot = min(self.added, len(self.steps)), (self.added - 1) % len(self.steps)
        triangle, latest = self.triangle[:used, :used], self.changes[slot]
        amounts = triangle @ self._dots(self.steps, gradient)
        step = inverse(gradient - self._blend(self.changes, amounts))
        step *= self.curvatures[slot] / (latest @ inverse(latest) + 1e-30)
        corrections = self.curvatures[:used] * amounts - self._dots(self.changes, step)
        step += self._blend(self.steps, corrections @ triangle)
        return step


class Lbfgs:
    def __init__(self, objective: Objective, ladder: Ladder) -> None:
        self.ladder = ladder
        self.pairs = SecantPairs(objective)
        self.steps = 0
        self.rebuild_at = 0
        self.built_value = np.inf
        start = "warm" if ladder.held else "stack" if objective.layout.models else "cold"
        self.least_reuse = LEAST_REUSE[start]

    def step(self, objective: Objective, point: Point, *, gradient_goal: float) -> Move:
        if self.steps >= self.rebuild_at:
            self._rebuild(objective, point)
        direction = -self.pairs.solve(point.gradient, self.ladder.apply)
        move = line_search(objective, point, direction, FLATNESS)
        self.steps += 1
        if move.length:
            self.pairs.add(point, move)
        return move

    def _rebuild(self, objective: Objective, point: Point) -> None:
        """Buy the best preconditioner that costs about what the passes so far have."""
        ladder, each = self.ladder, objective.pass_seconds + STEP_CALLS * objective.rates.call
        hessian = Hessian(objective, point.theta, point.gradient, point.value)
        offer = ladder.best_within(hessian, each * max(self.steps, OPENING_PASSES))
        passes = offer.seconds / each
        same = ladder.held is not None and ladder.held.kind is offer.kind
        calm = point.value > CALM * self.built_value
        calm = calm and objective.profile.outlier_ratio < CALM_OUTLIERS
        if not (same and calm and passes > CHEAP_PASSES):
            ladder.build(offer, hessian)
            self.built_value = point.value
        # Next when the steps have doubled, or sooner if a rebuild costs little beside them.
        reuse = max(min(self.steps, CHEAP_PASSES * passes), passes / 2, self.least_reuse)
        self.rebuild_at = self.steps + math.ceil(reuse)
