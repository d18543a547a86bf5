"""The textbook's gradient descent: a fixed step on F / (C Σw), with a proximal step for L1."""

from collections.abc import Iterator

from gpulin.objective.l1 import shrink
from gpulin.objective.objective import Objective, loss_and_grad
from gpulin.objective.profile import weighted_squares
from gpulin.solvers.iterate import Iterate
from gpulin.solvers.review import Review

REVIEW_GROWTH = 8
"""Reviews wait for the device, so each comes after one more step in so many."""


def safe_rate(objective: Objective) -> float:
    """1/L for every smooth loss here, none of which curves by more than 2."""
    xp, profile = objective.xp, objective.profile
    (squares,) = objective.shards.sum(weighted_squares, objective.dtype)
    reach = float(squares.sum()) / profile.weight + objective.layout.intercept
    if objective.head.features is not None:
        reach *= float(xp.square(objective.head.features).sum(axis=1).max())
    return 1 / (2 * reach + objective.l2 / (objective.C * profile.weight) or 1)


def gradient_descent(
    rate: float | None, start: Iterate, tol: float, last_step: int
) -> Iterator[Iterate]:
    objective, taken = start.objective, start.steps
    layout, shards, loss = objective.layout, objective.shards, objective.loss
    step = (rate or safe_rate(objective)) / objective.profile.weight
    decay, threshold = 1 - step * objective.l2 / objective.C, step * objective.l1 / objective.C
    theta, review = start.theta.copy(), Review(tol, rate)
    W, b = layout.split(theta)
    while True:
        yield review(objective, theta.copy(), taken)
        steps = min(1 + taken // REVIEW_GROWTH, last_step - taken)
        for _ in range(steps):
            _, dW, db = shards.sum(loss_and_grad, loss, *objective.model(theta))
            if decay != 1:
                W *= decay
            W -= step * dW
            if threshold:
                W[...] = shrink(W, threshold)
            if b is not None:
                b -= step * db
        taken += steps
        objective.charge(steps)
