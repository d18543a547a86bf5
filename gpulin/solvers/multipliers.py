"""An L1 penalty, by the method of multipliers (Hestenes, 1969; Powell, 1969).

Each round takes Newton steps on F with the penalty's corners rounded, then moves the multipliers
and sharpens the corners. A weight whose multiplier ends short of ±l1 is exactly zero. Unlike steps
projected onto an orthant, this does not jam on correlated features.
"""

from dataclasses import fields, replace

import numpy as np

from gpulin.losses import Array
from gpulin.objective.l1 import RoundedL1
from gpulin.objective.objective import Objective
from gpulin.objective.values import loss_alone
from gpulin.preconditioners.ladder import Ladder
from gpulin.solvers.line_search import Point, point_at
from gpulin.solvers.newton import Newton
from gpulin.solvers.progress import Progress, Stop
from gpulin.solvers.smooth import gap_estimate

MOST_ROUND_STEPS = 30


def minimise(
    objective: Objective, theta: Array, tol: float, progress: Progress, ladder: Ladder
) -> Stop:
    rounded, newton = _rounded(objective, theta), Newton(ladder)
    slack, stalls, best_gap = np.inf, 0, np.inf
    while True:
        point, steps, settled, solved = point_at(rounded, theta), 0, 0, False
        finishing = slack < 0.5 * tol * point.value
        while not (solved or progress.exhausted) and steps < MOST_ROUND_STEPS:
            move = newton.step(rounded, point, thorough=finishing)
            unsolved = gap_estimate(rounded, point, move, newton.exact, tol)
            point, steps, progress.iterations = move.point, steps + 1, progress.iterations + 1
            settled = settled + 1 if unsolved <= 0.3 * tol * point.value else 0
            enough = 0.1 * min(max(slack, tol * point.value), point.value)
            solved = settled > bool(move.length) if finishing else move.decrement <= enough
            if not move.length:
                break
        theta, rounded = point.theta, replace(rounded, centres=rounded.multipliers(point.theta))
        sparse, value, slack = _with_exact_zeros(objective, rounded, point)
        gap = slack + unsolved if steps else np.inf
        progress.record(rounded, sparse, value, gap)
        if finishing and solved and gap <= tol * value:
            return Stop.TOLERANCE
        if progress.exhausted:
            return Stop.MAX_ITER

        stalls = stalls + 1 if gap > 0.95 * best_gap and not solved else 0
        best_gap = min(gap, best_gap)
        if stalls and rounded.dtype != np.float64:
            rounded, stalls = rounded.widened(), 0
        if stalls >= 6:
            return Stop.PRECISION
        ladder.impatience *= 4 if stalls else 1
        if solved and slack >= 0.5 * tol * value:
            rounded = replace(rounded, stiffness=rounded.stiffness * (3 if steps <= 3 else 2))


def _rounded(objective: Objective, theta: Array) -> RoundedL1:
    """Corners start about as wide as a typical weight, in each feature's own units."""
    layout, profile, l1 = objective.layout, objective.profile, objective.l1
    spread = objective.xp.broadcast_to(profile.spread, (layout.outputs, layout.features))
    spread = layout.join(spread, 0)[: layout.weights]
    stiffness = l1 * layout.features * profile.squared_norm**-0.5 * spread**2
    # However narrow a feature is, its rounding must be a small part of F.
    stiffness += l1**2 * layout.weights / (objective.C * profile.weight)
    return RoundedL1(
        **{field.name: getattr(objective, field.name) for field in fields(Objective)},
        centres=l1 * np.sign(theta[: layout.weights]),
        stiffness=stiffness,
        units=1 / spread,
    )


def _with_exact_zeros(
    objective: Objective, rounded: RoundedL1, point: Point
) -> tuple[Array, float, float]:
    """θ with its held weights at zero, F there, and how far that is above the Lagrangian."""
    count, sparse = objective.layout.weights, point.theta.copy()
    w, multipliers = point.theta[:count], rounded.centres
    sparse[:count] *= np.abs(multipliers) >= objective.l1
    value, lagrangian, removed = objective.read(
        objective.penalty(sparse) + loss_alone(rounded, objective.loss, sparse),
        point.value - point.penalty + objective.l2 / 2 * (w @ w) + multipliers @ w,
        np.abs(point.theta - sparse).sum(),
    )
    # The difference is only of second order in the weights removed, and would vanish too soon.
    return sparse, value, max(value - lagrangian, objective.l1 * removed / 10)
