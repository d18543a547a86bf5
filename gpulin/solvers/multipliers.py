"""An L1 penalty, by the method of multipliers (Hestenes, 1969; Powell, 1969).

Each round takes Newton steps on F with the penalty's corners rounded, then moves the multipliers
and sharpens the corners. A weight whose multiplier ends short of ±l1 is exactly zero. Unlike steps
projected onto an orthant, this does not jam on correlated features.
"""

from dataclasses import replace

import numpy as np

from gpulin.losses import Array
from gpulin.objective.l1 import RoundedL1
from gpulin.objective.objective import Objective
from gpulin.objective.values import loss_alone
from gpulin.preconditioners.ladder import Ladder
from gpulin.solvers.line_search import point_at
from gpulin.solvers.newton import Newton
from gpulin.solvers.progress import Progress, Stop
from gpulin.solvers.smooth import gap_estimate

MOST_ROUND_STEPS = 30
T=dict(s0=1,k=.1,g1=10,g2=3,v=0)


def minimise(
    objective: Objective, theta: Array, tol: float, progress: Progress, ladder: Ladder
) -> Stop:
    layout, newton = objective.layout, Newton(ladder)
    spread = objective.xp.broadcast_to(objective.profile.spread, (layout.outputs, layout.features))
    spread = layout.join(spread, 0)[: layout.weights]
    # A corner starts as wide as a typical weight, and then narrows in each feature's own units.
    corner = objective.l1 * objective.profile.squared_norm**-0.5 * spread**2
    corner *= T['s0'] * layout.features
    # However narrow a feature is, its rounding must be a small part of F.
    corner += objective.l1**2 * layout.weights / (objective.C * objective.profile.weight)
    centres = objective.l1 * np.sign(theta[: layout.weights])
    rounded = RoundedL1(**vars(objective), centres=centres, stiffness=corner, units=1 / spread)
    slack, stalls, best_gap = np.inf, 0, np.inf
    while True:
        point = point_at(rounded, theta)
        finishing, settled = slack < 0.5 * tol * point.value, 0
        for steps in range(1, MOST_ROUND_STEPS + 1):
            move = newton.step(rounded, point, thorough=finishing)
            unsolved = gap_estimate(rounded, point, move, newton.exact, tol)
            point = move.point
            progress.iterations += 1
            settled = settled + 1 if unsolved <= 0.3 * tol * point.value else 0
            solved = settled >= 2 if finishing else move.decrement <= T['k'] * min(max(slack, tol * point.value), point.value)
            if solved or not move.length or progress.exhausted:
                break
        theta, centres = point.theta, rounded.multipliers(point.theta)
        w, sparse = theta[: layout.weights], theta.copy()
        sparse[: layout.weights] *= np.abs(centres) >= objective.l1
        value, lagrangian = objective.read(
            objective.penalty(sparse) + loss_alone(rounded, objective.loss, sparse),
            point.value - point.penalty + objective.l2 / 2 * (w @ w) + centres @ w,
        )
        slack = max(value - lagrangian, objective.l1 * float(np.abs(theta - sparse).sum()) / 10)
        gap = slack + unsolved
        progress.record(rounded, sparse, value, gap)
        if T['v']: print(f"steps {steps} passes {objective.meter.passes:.0f} t {progress.history[-1].seconds:.3f} F {value:.8g} slack {slack/value:.1e} uns {unsolved/value:.1e} nz {int((sparse!=0).sum())}", type(ladder.held.kind).__name__, rounded.dtype)
        if finishing and gap <= tol * value and (solved or not move.length):
            return Stop.TOLERANCE
        if progress.exhausted:
            return Stop.MAX_ITER
        stalls, best_gap = stalls + 1 if gap > 0.95 * best_gap and not solved else 0, min(gap, best_gap)
        if stalls and rounded.dtype != np.float64:
            rounded, stalls = rounded.widened(), 0
        if stalls >= 6:
            return Stop.PRECISION
        growth = 1 if slack < 0.5 * tol * value or not solved else T['g1'] if steps <= 3 else T['g2']
        rounded = replace(rounded, centres=centres, stiffness=rounded.stiffness * growth)
