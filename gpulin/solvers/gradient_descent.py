"""The textbook's gradient descent: a fixed step on F / (C Σw), with a proximal step for L1."""

from gpulin.backends.heads import LabelFeatureHead
from gpulin.losses import Array
from gpulin.objective.l1 import shrink
from gpulin.objective.objective import Objective, loss_and_grad
from gpulin.objective.profile import weighted_squares
from gpulin.solvers.audit import Audit
from gpulin.solvers.progress import Progress, Stop


def safe_rate(objective: Objective) -> float:
    """1/L for every smooth loss here, none of which curves by more than 2."""
    xp, profile = objective.xp, objective.profile
    (squares,) = objective.shards.sum(weighted_squares, objective.dtype)
    reach = float(squares.sum()) / profile.weight + objective.layout.intercept
    if isinstance(objective.head, LabelFeatureHead):
        reach *= float(xp.square(objective.head.features).sum(axis=1).max())
    return 1 / (2 * reach + objective.l2 / (objective.C * profile.weight) or 1)


def gradient_descent(
    objective: Objective, theta: Array, tol: float, progress: Progress, rate: float | None
) -> Stop:
    layout, shards, loss = objective.layout, objective.shards, objective.loss
    step = (rate or safe_rate(objective)) / objective.profile.weight
    decay, threshold = 1 - step * objective.l2 / objective.C, step * objective.l1 / objective.C
    theta, audit = theta.copy(), Audit(tol, rate)
    W, b = layout.split(theta)
    while True:
        if stop := audit.review(objective, theta.copy(), progress):
            return stop
        # Reviews wait for the device, so they come further and further apart.
        steps = min(1 + progress.iterations // 8, progress.max_iter - progress.iterations)
        for _ in range(steps):
            _, dW, db = shards.sum(loss_and_grad, loss, *objective.model(theta))
            if decay != 1:
                W *= decay
            W -= step * dW
            if threshold:
                W[...] = shrink(W, threshold)
            if b is not None:
                b -= step * db
        progress.iterations += steps
        objective.charge(steps)
