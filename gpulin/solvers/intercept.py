"""A Newton step in the intercept alone, which makes the slopes sum to zero.

A certificate pays in proportion for what they sum to, and only as the square for the weights'
gradient. So near the end this step, at the price of a pass and a half, can save many.
"""

import numpy as np

from gpulin.objective.hessian import Hessian, solve_blocks
from gpulin.objective.objective import Objective
from gpulin.solvers.line_search import Point, line_search

MOST_COUPLED_CLASSES = 2048
FLATNESS = 0.1


def balanced(objective: Objective, point: Point) -> Point:
    layout, coupled, xp = objective.layout, objective.loss.coupled, objective.xp
    if not layout.intercept or (coupled and layout.classes > MOST_COUPLED_CLASSES):
        return point
    hessian = Hessian(objective, point.theta, point.gradient, point.value)
    block, ridge = hessian.of_intercept(), hessian.intercept_ridge
    excess, direction = point.gradient[layout.weights :], xp.zeros(layout.size)
    if coupled:
        # Shifting all classes alike is flat, and this keeps rounding from making it worse.
        diagonal = block.diagonal(0, -2, -1).reshape(-1)
        ridge = ridge + layout.classes * np.finfo(objective.dtype).eps * diagonal
    backend, system = objective.shards.backend, (block, ridge, excess)
    if block.ndim > 2:  # a card would take these by batched LU, which is slow past small sizes
        system = backend.get(block), backend.get(ridge), backend.get(excess)
    direction[layout.weights :] = -backend.put(solve_blocks(*system))
    return line_search(objective, point, objective.without_shift(direction), FLATNESS).point
