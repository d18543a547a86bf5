"""An L1 penalty, by the method of multipliers (Hestenes, 1969; Powell, 1969).

Each round takes Newton steps on F with the penalty's corners rounded, then moves the multipliers
and sharpens the corners. A weight whose multiplier ends short of ±l1 is exactly zero. Unlike steps
projected onto an orthant, this does not jam on correlated features. The loss's own slopes at the
end of a round are the duals of the certificate.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpulin.losses import Array
from gpulin.objective.certificate import lower_bound
from gpulin.objective.dual import with_duals_at, with_zero_duals
from gpulin.objective.l1 import RoundedL1
from gpulin.objective.objective import Objective
from gpulin.objective.values import loss_alone
from gpulin.preconditioners.ladder import Ladder
from gpulin.solvers.iterate import Iterate, Stalls
from gpulin.solvers.line_search import Point, point_at
from gpulin.solvers.newton import Newton
from gpulin.solvers.proximal_point import RETREAT, SEPARABLE_SHARE, stretched
from gpulin.solvers.rescaling import rescaled_bound
from gpulin.solvers.smooth import DISTRUST, MOST_STALLS, minorant

MOST_ROUND_STEPS = 30
DECREMENT = 0.1  # of the slack, at which a round is solved
ENOUGH_SLACK = 0.5  # of tol: below it the corners stay, and the rest of the gap is closed
QUICK_ROUND, QUICK_GROWTH, SLOW_GROWTH = 3, 3, 2  # steps, and σ's factor after as few or more
FIRST_CONDITION = 10  # of a row's curvature to the penalty's


def l1_multipliers(start: Iterate, tol: float, last_step: int) -> Iterator[Iterate]:
    """If the start has a σ, the loss is smoothed about duals too, as in `proximal_point`."""
    objective, theta, steps, sigma = start.objective, start.theta, start.steps, start.sigma
    loss, ladder = objective.loss, Ladder(start.ladder)
    rounded, newton = _rounded(objective, theta), Newton(objective, ladder)
    best, upper, lower, slack, stalls = theta, start.value, 0.0, np.inf, Stalls(objective)
    while True:
        if sigma and loss.proximal:
            rounded = replace(rounded, loss=loss.proximal(sigma))
        point, taken, solved = _round(newton, rounded, theta, slack, tol, last_step - steps)
        theta, steps = point.theta, steps + taken
        following = replace(rounded, centres=rounded.multipliers(theta))
        pull, offset = minorant(rounded, point)
        if sigma:
            following, offset = with_duals_at(following, loss, theta)
        sparse, value, slack = _with_exact_zeros(
            objective, theta, following.centres, offset + pull @ theta, tol
        )
        if value <= upper * (1 + objective.value_noise):
            best, upper = sparse, value
        closing, goal = slack < ENOUGH_SLACK * tol * value, (1 - tol) * upper
        lower = max(lower, lower_bound(rounded, theta, pull, offset))
        if closing and stalls.count:
            smooth = replace(objective, loss=rounded.loss, shards=rounded.shards)
            for multipliers in _balances(rounded, theta, pull):
                if lower < goal:
                    bound = rescaled_bound(smooth, loss, point, pull, goal, multipliers)
                    lower = max(lower, bound)
        yield Iterate(objective, best, upper, max(upper - lower, 0), steps, ladder=ladder)

        if stalls.after(upper, upper - lower, point.gradient_norm) and (closing or not solved):
            ladder.impatience *= DISTRUST
            if stalls.count >= MOST_STALLS[objective.dtype.name]:
                return
        growth: float = QUICK_GROWTH if taken <= QUICK_ROUND else SLOW_GROWTH
        growth = RETREAT if not solved else 1 if closing else growth
        rounded, sigma = replace(following, sigma=rounded.sigma * growth), sigma * growth


def with_soft_margins(start: Iterate, tol: float, last_step: int) -> Iterator[Iterate]:
    """Afresh, for a squared hinge so stiff that each row at the margin cuts Newton's step short."""
    objective = with_zero_duals(start.objective)
    penalty = objective.l2 + objective.l1 * objective.profile.squared_norm**0.5
    sigma = FIRST_CONDITION * penalty / objective.row_curvature
    afresh = Iterate(objective, np.zeros_like(start.theta), steps=start.steps, sigma=sigma)
    for iterate in l1_multipliers(afresh, tol, last_step):
        kept = replace(start, steps=iterate.steps, gap=min(start.gap, iterate.gap))
        yield iterate if iterate.value <= start.value else kept


def _round(
    newton: Newton, rounded: RoundedL1, theta: Array, slack: float, tol: float, steps_left: int
) -> tuple[Point, int, bool]:
    """Minimise to within a share of the slack, and of what the multipliers' move will gain."""
    point, steps = point_at(rounded, theta), 0
    # At the close, the certificate pays for the gradient in proportion, and not as its square.
    closing = slack < ENOUGH_SLACK * tol * point.value
    goal, accuracy = (0.0, max(tol**2, rounded.value_noise)) if closing else (np.inf, tol)
    while True:
        move = newton.step(rounded, point, gradient_goal=goal)
        point, steps = move.point, steps + 1
        shift, size = rounded.multipliers(point.theta) - rounded.centres, abs(point.value)
        gain = 0 if closing else min(slack, size, float((shift / rounded.sigma) @ shift) / 2)
        solved = move.decrement <= DECREMENT * max(gain, accuracy * size)
        if solved or not move.length or steps >= min(MOST_ROUND_STEPS, steps_left):
            return point, steps, solved


def _balances(rounded: RoundedL1, theta: Array, pull: Array) -> tuple[Array, float]:
    """Multipliers for a certificate: those nearest to balancing the pull, and zeros.

    The first need the least rescaling. The second hold where the pull is all noise.
    """
    layout, l1, count = rounded.layout, rounded.l1, rounded.layout.weights
    ridge = rounded.l2 * theta[:count]
    nearest = np.clip(-pull[:count] - ridge, -l1, l1)
    if rounded.shift_invariant:
        columns = layout.as_matrix(nearest)
        columns -= layout.as_matrix(nearest + ridge).mean(axis=0)
        columns /= np.maximum(np.abs(columns).max(axis=0) / l1, 1)
    return nearest, 0.0


def _rounded(objective: Objective, theta: Array) -> RoundedL1:
    """Corners start about as wide as a typical weight, in each feature's own units."""
    layout, profile, l1 = objective.layout, objective.profile, objective.l1
    spread = layout.per_weight(profile.spread)
    sigma = l1 * layout.features * profile.squared_norm**-0.5 * spread**2
    # However narrow a feature is, its rounding must be a small part of F.
    sigma += l1**2 * layout.weights / (objective.C * profile.weight)
    centres = l1 * np.sign(theta[: layout.weights])
    return RoundedL1.of(objective, centres=centres, sigma=sigma, units=1 / spread)


def _with_exact_zeros(
    objective: Objective, theta: Array, multipliers: Array, tangent: Array, tol: float
) -> tuple[Array, float, float]:
    """θ with its held weights at zero, F there, and how far that is above the Lagrangian."""
    count, sparse = objective.layout.weights, theta.copy()
    w = theta[:count]
    sparse[:count] *= np.abs(multipliers) >= objective.l1
    penalty, losses, tangent, linear = objective.read(
        objective.penalty(sparse),
        loss_alone(objective, objective.loss, sparse),
        tangent,
        objective.l2 / 2 * (w @ w) + multipliers @ w,
    )
    value = penalty + losses
    if objective.loss.reaches_zero and tangent < SEPARABLE_SHARE * penalty:
        sparse, value = stretched(objective, sparse, losses, tol)
    return sparse, value, max(value - tangent - linear, 0)
