"""Newton's method, with each step found by preconditioned conjugate gradients.

Products with the Hessian use only the examples that have curvature. With an exact preconditioner
one or two are enough.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpulin.losses import Array
from gpulin.objective.hessian import StoredHessian
from gpulin.objective.objective import Objective
from gpulin.preconditioners.base import Inverse
from gpulin.preconditioners.ladder import Ladder
from gpulin.solvers.line_search import Move, Point, line_search

MOST_PRODUCTS = 250
T = dict(f=0.3, ft=0.05, flat=0.5, re=0.5)


class Solution(NamedTuple):
    step: Array
    gain: float
    """Twice the fall of the quadratic model."""
    settled: bool


def conjugate_gradients(
    objective: Objective,
    product: Callable[[Array], Array],
    inverse: Inverse,
    residual: Array,
    forcing: float,
    patience: float = np.inf,
    largest_residual: float = np.inf,
) -> Solution:
    """Minimise ½xᵀHx - residual·x, until the k-th gain is under forcing/k of the total (Nash).

    Gives up, unsettled, when the meter reaches `patience` seconds.
    """
    residual = residual.astype(objective.dtype)
    step, direction = np.zeros_like(residual), inverse(residual)
    size = first_size = residual @ direction
    total = 0.0
    for count in range(1, MOST_PRODUCTS + 1):
        curved = product(direction)
        curvature = direction @ curved
        length = np.where(curvature > 0, size / curvature, 0)
        step += length * direction
        residual -= length * curved
        eased = inverse(residual)
        size, previous = residual @ eased, size
        gain, left, plain = objective.read(
            length * previous, size / first_size, residual @ residual
        )
        if not 0 < gain < np.inf:
            return Solution(step if total and gain == 0 else direction, total, False)
        total += gain
        tapered = count > 1 and count * gain < forcing * total
        if (tapered or left < 0.01 * forcing**2) and (plain <= largest_residual or left < 1e-3):
            return Solution(step, total, True)
        if objective.meter.seconds > patience:
            break
        direction *= size / previous
        direction += eased
    return Solution(step, total, False)


class Newton:
    def __init__(self, ladder: Ladder) -> None:
        self.ladder = ladder
        self.exact = False
        self.solve_seconds = 0.0

    def step(
        self,
        objective: Objective,
        point: Point,
        *,
        thorough: bool = False,
        largest_residual: float = np.inf,
    ) -> Move:
        hessian = StoredHessian(objective, point.theta, point.gradient, point.value)
        forcing = T["ft"] if thorough else T["f"]
        step = self.solve(hessian, hessian.product, -point.gradient, forcing, largest_residual)
        return line_search(objective, point, step, T["flat"])

    def solve(
        self,
        hessian: StoredHessian,
        product: Callable[[Array], Array],
        residual: Array,
        forcing: float,
        largest_residual: float = np.inf,
        free: Array | None = None,
    ) -> Array:
        objective, ladder = hessian.objective, self.ladder
        # Preconditioning may cost a few times what the last system took without its help.
        budget = max(ladder.opening(objective), T["bud"] * self.solve_seconds)
        kind, seconds = ladder.best(hessian, budget)
        if ladder.inverse is not None and type(kind) is not type(ladder.kind):
            held = ladder.kind.seconds(hessian)
            if seconds < held <= 4 * budget and not kind.exact:
                kind, seconds = ladder.kind, held
        stale = ladder.since_built(objective) > T["re"] * seconds
        if ladder.inverse is None or stale or free is not None:
            ladder.build(kind, hessian, free)
        assert ladder.inverse is not None
        started = objective.meter.seconds
        solution = conjugate_gradients(
            objective, product, ladder.inverse, residual, forcing, np.inf, largest_residual
        )
        self.solve_seconds = objective.meter.seconds - started
        self.exact = ladder.kind.exact and solution.settled
        return solution.step


T["bud"] = 3
