"""Hinge losses, by the proximal-point method on their dual (Rockafellar, 1976).

Each round smooths the hinge around the current duals, takes Newton steps on that smooth problem,
makes its slopes the new duals, and stiffens the smoothing. The duality gap certifies the stop.
"""

from dataclasses import replace

import numpy as np

from gpulin.losses import Array, KinkedLoss
from gpulin.objective.dual import DualBound, with_duals_at, with_zero_duals
from gpulin.objective.objective import Objective
from gpulin.objective.values import loss_alone
from gpulin.preconditioners.ladder import Ladder
from gpulin.solvers.lbfgs import Lbfgs
from gpulin.solvers.line_search import Point, point_at
from gpulin.solvers.newton import Newton
from gpulin.solvers.progress import Progress, Stop

T = dict(s0=0.3, cond=300, k=0.02, g1=4, g2=2, g3=1.3, v=0, lb=0, lbk=0.1, lbg=1.3)


class ProximalPoint:
    def __init__(self, ladder: Ladder) -> None:
        self.ladder = ladder

    def minimise(self, objective: Objective, theta: Array, tol: float, progress: Progress) -> Stop:
        ladder = self.ladder
        hinge, profile = objective.loss, objective.profile
        assert isinstance(hinge, KinkedLoss)
        bound, newton = DualBound(objective, hinge), Newton(ladder)
        objective = with_zero_duals(objective)
        per_example = objective.C * profile.weight / profile.examples
        stiffness = min(T["s0"], T["cond"] * objective.l2 / (per_example * profile.squared_norm))
        upper, lower, slack = np.inf, 0.0, np.inf
        stalls = 0
        lb = Lbfgs(objective, ladder) if T["lb"] else None
        while True:
            objective = replace(objective, loss=hinge.proximal(stiffness))
            point = point_at(objective, theta)
            steps, stuck = 0, False
            finishing = slack < 0.6 * tol * upper
            largest = 2 * objective.l2 * max(0.3 * tol * upper, 0) if finishing else np.inf
            while not progress.exhausted:
                if lb:
                    move = lb.step(objective, point)
                else:
                    move = newton.step(objective, point, largest_residual=largest / 2)
                point, steps = move.point, steps + 1
                progress.iterations += 1
                stuck = not move.length
                target = (T["lbk"] if lb else T["k"]) * min(slack, abs(point.value))
                if (
                    stuck
                    or steps >= 30
                    or (
                        move.decrement <= target
                        and _residual(objective, point) <= largest
                        and (not lb or steps > 2)
                    )
                ):
                    break
            theta = point.theta
            objective = with_duals_at(objective, theta)
            candidate, linear = bound(objective, theta, point.gradient)
            w = theta[: objective.layout.weights]
            penalty, losses, aligned = objective.read(
                objective.l2 / 2 * (w @ w),
                loss_alone(objective, hinge, theta),
                point.gradient @ theta,
            )
            value, best = penalty + losses, theta
            slack = max(losses - (linear + aligned - 2 * penalty), 0)
            if losses < 0.1 * penalty or penalty + linear + aligned - 2 * penalty < 1.1 * penalty:
                stretch = 1 + tol / 8
                (stretched,) = objective.read(loss_alone(objective, hinge, theta * stretch))
                if stretch**2 * penalty + stretched < value:
                    slack = max(
                        slack - (value - stretch**2 * penalty - stretched), tol / 4 * penalty
                    )
                    value, best = stretch**2 * penalty + stretched, theta * stretch
            gap = upper - lower
            upper, lower = min(upper, value), max(lower, candidate)
            progress.record(objective, best, value, max(value - lower, 0))
            if T["v"]:
                print(
                    f"s {stiffness:.1e} steps {steps} passes {objective.meter.passes:.0f} t {progress.history[-1].seconds:.3f}/{objective.meter.seconds:.3f} F {value:.7g} gap {(upper - lower) / upper:.1e} slack {slack / upper:.1e} res {point.steepness / 2 / objective.l2 / upper:.1e} b {(value - slack - candidate) / upper:.1e}",
                    type(ladder.kind).__name__,
                    objective.dtype,
                    stuck,
                )
            if upper - lower <= tol * upper:
                return Stop.TOLERANCE
            if progress.exhausted:
                return Stop.MAX_ITER
            stalls = stalls + 1 if upper - lower > 0.95 * gap and (stuck or steps >= 30) else 0
            if stalls >= 1 and objective.dtype != np.float64:
                objective, stalls = objective.widened(), 0
            if stalls >= 6:
                return Stop.PRECISION
            if not finishing:
                stiffness *= (
                    T["lbg"]
                    if lb
                    else T["g1"]
                    if steps <= 2
                    else T["g2"]
                    if steps <= 5
                    else T["g3"]
                    if steps < 15
                    else 1
                )


def _residual(objective: Objective, point: Point) -> float:
    return point.steepness
