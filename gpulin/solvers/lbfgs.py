"""Preconditioned L-BFGS (Nocedal, 1980), in the compact form of Byrd, Nocedal and Schnabel.

A step is one fused pass and keeps nothing for each example, so memory does not grow with n.
"""

import numpy as np

from gpulin.losses import Array
from gpulin.objective.hessian import Hessian
from gpulin.objective.objective import Objective
from gpulin.preconditioners.base import Inverse
from gpulin.preconditioners.ladder import Ladder
from gpulin.solvers.line_search import Move, Point, line_search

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

    @property
    def exact(self) -> bool:
        return self.ladder.kind.exact

    def step(self, objective: Objective, point: Point, *, thorough: bool = False) -> Move:
        """With `thorough`, the decrement comes from the best fresh curvature worth its cost."""
        if thorough or self.steps >= self.rebuild_at:
            self._rebuild(objective, point, thorough)
        inverse = self.ladder.inverse
        assert inverse is not None
        move = line_search(objective, point, -self.pairs.solve(point.gradient, inverse), 0.9)
        self.steps += 1
        if move.length:
            self.pairs.add(point, move)
        if thorough:
            (unaided,) = objective.read(point.gradient @ inverse(point.gradient))
            move = move._replace(decrement=max(move.decrement, unaided))
        return move

    def _rebuild(self, objective: Objective, point: Point, thorough: bool) -> None:
        ladder = self.ladder
        hessian = Hessian(objective, point.theta, point.gradient, point.value)
        kind, seconds = ladder.best(hessian, ladder.budget(objective, thorough))
        similar = type(kind) is type(ladder.kind) and point.value > 0.99 * self.built_value
        if similar and thorough and objective.profile.outlier_ratio < 30:
            return
        ladder.build(kind, hessian)
        self.built_value = point.value
        in_passes = seconds / (objective.pass_seconds + 40 * objective.rates.call)
        self.rebuild_at = self.steps + min(
            max(T["a"] * self.steps, T["b"]), max(T["c"] * in_passes, T["d"])
        )


T = dict(a=2, b=3, c=4, d=5)
