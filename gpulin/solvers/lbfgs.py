"""Preconditioned L-BFGS (Nocedal, 1980), in the compact form of Byrd, Nocedal and Schnabel.

A step is one fused pass and keeps nothing for each example, so memory does not grow with n.
"""

import math

import numpy as np

from gpulin.losses import Array
from gpulin.objective.hessian import Hessian
from gpulin.objective.objective import Objective
from gpulin.preconditioners.base import Inverse
from gpulin.preconditioners.ladder import Ladder
from gpulin.solvers.line_search import Move, Point, line_search

OPENING_PASSES = 10
"""What the first preconditioner may cost: hardly any fit is shorter."""

CHECK_SECONDS = 3e-3
"""What better curvature may always cost, to confirm that a fit has converged."""

MOST_PAIRS = 20
MOST_LINKED_CLASSES = 1024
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
        scale = (move.decrement * move.length + 1e-250) ** -0.5
        self.steps[slot], self.changes[slot] = step * scale, change * scale
        self.added += 1
        products = self._dots(self.steps, self.changes[slot])
        self.curvatures[slot] = curvature = np.maximum(products[slot], 1e-4)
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
        self.hidden: float | None = None

    @property
    def exact(self) -> bool:
        return self.ladder.exact

    def step(self, objective: Objective, point: Point, *, thorough: bool = False) -> Move:
        """With `thorough`, the decrement comes from the best fresh curvature worth its cost."""
        if thorough or self.steps >= self.rebuild_at:
            self._rebuild(objective, point, thorough)
        direction = -self.pairs.solve(point.gradient, self.ladder.apply)
        move = line_search(objective, point, direction, 0.9)
        self.steps += 1
        if move.length:
            self.pairs.add(point, move)
        if thorough:
            unaided = float(point.gradient @ self.ladder.apply(point.gradient))
            move = move._replace(decrement=max(move.decrement, unaided))
        if self.hidden and not self.exact:
            move = move._replace(decrement=move.decrement * self.hidden)
        return move

    def _rebuild(self, objective: Objective, point: Point, thorough: bool) -> None:
        """Buy the best preconditioner that costs about what the passes so far have."""
        ladder, each = self.ladder, objective.pass_seconds + 100 * objective.rates.call
        hessian = Hessian(objective, point.theta, point.gradient, point.value)
        budget = max(each * max(self.steps, OPENING_PASSES), CHECK_SECONDS * thorough)
        offer = ladder.best_within(hessian, budget)
        passes = offer.seconds / each
        same = ladder.held is not None and ladder.held.kind is offer.kind
        # Curvature changes little while F does, unless it sits in outliers.
        calm = point.value > 0.99 * self.built_value and objective.profile.outlier_ratio < 100
        if not (same and calm and (thorough or passes > 4)):
            ladder.build(offer, hessian)
            self.built_value = point.value
        if thorough and not offer.exact and self.hidden is None:
            self.hidden = _hidden_factor(hessian)
        # Next when the steps have doubled, or sooner if a rebuild costs little beside them.
        self.rebuild_at = self.steps + math.ceil(max(min(self.steps, 4 * passes), passes / 2, 5))


def _hidden_factor(hessian: Hessian) -> float:
    """How many times too small a decrement may be that treats each class on its own."""
    objective = hessian.objective
    if not (objective.shift_invariant and 2 < objective.layout.outputs <= MOST_LINKED_CLASSES):
        return 1.0
    return 1 + 0.05 / max(hessian.connectivity(), 1e-4)
