"""Newton steps for an L1 penalty, within the orthant of the weights' signs (Andrew and Gao, 2007).

Inside an orthant ‖W‖₁ is linear. Weights that a step would carry through zero are set to exactly
zero, and the step is solved again for the others.
"""

from dataclasses import replace

import numpy as np

from gpulin.losses import Array
from gpulin.objective.hessian import StoredHessian
from gpulin.objective.objective import Objective
from gpulin.preconditioners.ladder import Ladder
from gpulin.solvers.line_search import Move, Point, point_at
from gpulin.solvers.newton import Newton

MOST_RESOLVES = 4
MOST_HALVINGS = 20


def shrink(values: Array, amount: Array | float) -> Array:
    """Move towards zero by `amount`, and stop there."""
    return np.sign(values) * np.maximum(np.abs(values) - amount, 0)


class OrthantNewton:
    def __init__(self, ladder: Ladder) -> None:
        self.newton = Newton(ladder)
        self.caution = 1.0

    @property
    def exact(self) -> bool:
        return self.newton.exact

    def step(self, objective: Objective, point: Point, *, thorough: bool = False) -> Move:
        count, l1 = objective.layout.weights, objective.l1
        w, slope, signs = point.theta[:count], point.gradient.copy(), np.zeros_like(point.theta)
        slope[:count] = np.where(w != 0, slope[:count] + l1 * np.sign(w), shrink(slope[:count], l1))
        signs[:count] = np.where(w != 0, np.sign(w), -np.sign(slope[:count]))
        steepest, largest, size = objective.read(
            np.abs(slope[:count]).max(), np.abs(w).max(), np.abs(w).sum()
        )
        # Without l2 some directions are flat; this ridge vanishes as the slope does.
        ridge = self.caution * steepest / max(largest, objective.profile.squared_norm**-0.5)
        damped = replace(objective, l2=objective.l2 + ridge)
        hessian = StoredHessian(damped, point.theta, point.gradient, point.value)
        first, resolved = self._steps(hessian, point.theta, slope, signs, 0.05 if thorough else 0.3)
        (decrement,) = objective.read(-slope @ first)

        start = point.value + l1 * size
        trials = [(resolved, 1.0), *((first, 0.5**k) for k in range(MOST_HALVINGS))]
        for tried, (step, length) in enumerate(trials[resolved is first :]):
            theta = point.theta + length * step
            theta *= theta * signs >= 0
            reached = point_at(objective, theta)
            size, promised = objective.read(
                np.abs(theta[:count]).sum(), slope @ (theta - point.theta)
            )
            if promised < 0 and reached.value + l1 * size <= start + 1e-3 * promised:
                self.caution *= 3 ** min(tried, 3) if tried else 0.3
                return Move(reached, decrement * max(self.caution, 1), length)
        return Move(point, decrement, 0.0)

    def _steps(
        self, hessian: StoredHessian, theta: Array, slope: Array, signs: Array, forcing: float
    ) -> tuple[Array, Array]:
        """The Newton step on every weight that may move, and the one that keeps all signs."""
        free = (signs != 0).astype(hessian.objective.dtype)
        free[hessian.objective.layout.weights :] = 1

        def solve(residual: Array) -> Array:
            def product(vector: Array) -> Array:
                return hessian.product(vector) * free

            return self.newton.solve(hessian, product, residual * free, forcing, free=free)

        step = first = solve(-slope)
        for _ in range(MOST_RESOLVES):
            crossing = (theta + step) * signs < 0
            if not crossing.any():
                break
            free *= ~crossing
            step = np.where(crossing, -theta, step)
            step = step + solve(-slope - hessian.product(step))
        return first, step
