"""Newton's method, with each step found by preconditioned conjugate gradients.

Products with the Hessian use only the examples that have curvature. With an exact preconditioner
one or two are enough.
"""

import numpy as np

from gpulin.losses import Array
from gpulin.objective.hessian import Hessian, StoredHessian
from gpulin.objective.objective import Objective
from gpulin.objective.tables import keeps_tables
from gpulin.preconditioners.base import Inverse
from gpulin.preconditioners.ladder import Ladder
from gpulin.solvers.line_search import Move, Point, line_search

MOST_PRODUCTS = 250
FORCING = 0.3
FLATNESS = 0.5

LEAST_RESIDUAL = 1e-3
"""Of the first, squared. Past it, the quadratic model is less right than the solution of it."""

MOST_TURN = 0.01
"""Of a direction's curvature, what its rounding may add: it then stays conjugate to within 10%."""


def conjugate_gradients(
    hessian: Hessian,
    inverse: Inverse,
    gradient: Array,
    gradient_goal: float,
    coarse: bool,
) -> tuple[Array, int]:
    """Minimise ½xᵀHx + gradient·x until the k-th gain is under FORCING/k of the total (Nash, 1984).

    Goes on while the residual's norm is over the goal. Returns x and the products taken. If
    `coarse`, each direction is rounded to X's 16-bit type, for as long as that hardly turns it.
    """
    objective = hessian.objective
    residual = (-gradient).astype(objective.dtype, copy=False)
    step, direction = np.zeros_like(residual), inverse(residual)
    size = first_size = residual @ direction
    total = 0.0
    for count in range(1, MOST_PRODUCTS + 1):
        aim, direction = direction, objective.rounded(direction) if coarse else direction
        curved = hessian.product(direction, coarse)
        fall, curvature = residual @ direction if coarse else size, direction @ curved
        length = fall / curvature
        residual -= length * curved
        eased = inverse(residual)
        size, previous = residual @ eased, size
        blur = [(direction - aim) @ curved / curvature] if coarse else []
        gain, left, plain, *blur = objective.read(
            length * fall, size / first_size, residual @ residual, *blur
        )
        coarse = coarse and abs(blur[0]) < MOST_TURN
        if not 0 < gain < np.inf:
            return step if total else aim, count
        step += length * direction
        total += gain
        tapered = count > 1 and count * gain < FORCING * total
        if left < LEAST_RESIDUAL or (tapered and plain**0.5 <= gradient_goal):
            break
        direction *= size / previous
        direction += eased
    return step, count


class Newton:
    def __init__(self, objective: Objective, ladder: Ladder) -> None:
        self.ladder = ladder

    def step(self, objective: Objective, point: Point, *, gradient_goal: float) -> Move:
        return line_search(
            objective, point, self.direction(objective, point, gradient_goal), FLATNESS
        )

    def direction(self, objective: Objective, point: Point, gradient_goal: float) -> Array:
        kind = StoredHessian if keeps_tables(objective.loss, objective.profile.scores) else Hessian
        hessian = kind(objective, point.theta, point.gradient, point.value)
        self.ladder.prepare_for_solve(hessian)
        step, products = conjugate_gradients(
            hessian, self.ladder.apply, point.gradient, gradient_goal, objective.short is not None
        )
        self.ladder.learn(products)
        return step
