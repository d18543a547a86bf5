"""Hinge losses, by the proximal-point method on their dual (Rockafellar, 1976).

Each round smooths the hinge around the current duals, takes Newton steps on that smooth problem,
makes its slopes the new duals, and stiffens the smoothing. The duality gap certifies the stop. It
has two parts: the slack, by which the duals are not yet subgradients of the hinge, and the residual
‖gradient‖²/(2·l2) of the smooth problem. The residual is dear to remove, and is left until last.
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

T=dict(s0=.6,cond=300,k=.02,g1=3,g2=2,g3=1.3,v=0,lbk=.05,lbg=1.3,fin=1,lbn=3,lbmax=12,sw=3,ratio=10,sep=.2,warm=1)
MOST_ROUND_STEPS = 30


class ProximalPoint:
    """Keeps its last duals, as a start for the same examples at another C."""

    def __init__(self, ladder: Ladder) -> None:
        self.ladder = ladder
        self.last: Objective | None = None

    def minimise(self, objective: Objective, theta: Array, tol: float, progress: Progress) -> Stop:
        hinge, newton = objective.loss, Newton(self.ladder)
        assert isinstance(hinge, KinkedLoss)
        bound, natural = DualBound(objective, hinge), _natural_stiffness(objective)
        objective, stiffness = self._start(objective, natural)
        # L-BFGS takes fewer passes while the smoothing is soft, Newton's method once it is stiff.
        lbfgs: Lbfgs | None = Lbfgs(objective, self.ladder)
        best, upper, lower, slack, stalls = theta, np.inf, 0.0, np.inf, 0
        separable = False
        while True:
            objective = replace(objective, loss=hinge.proximal(stiffness))
            point = point_at(objective, theta)
            limit = np.inf
            if slack < tol * upper:
                limit = objective.l2 * tol * upper
            elif separable and not lbfgs:
                # Rows that barely touch the margin pin W, so a small step proves nothing.
                limit = objective.l2 * slack * T['sep']
            for steps in range(1, (T['lbmax'] if lbfgs else MOST_ROUND_STEPS) + 1):
                if lbfgs:
                    move = lbfgs.step(objective, point)
                else:
                    move = newton.step(objective, point, residual_limit=limit / 2)
                point, progress.iterations = move.point, progress.iterations + 1
                target = T['lbk' if lbfgs else 'k'] * min(slack, abs(point.value))
                solved = move.decrement <= target and point.steepness <= limit
                if (solved and steps >= (T['lbn'] if lbfgs else 1)) or not move.length or progress.exhausted:
                    break
            theta, objective = point.theta, with_duals_at(objective, point.theta)
            self.last = objective
            dual, minorant = bound(objective, theta, point.gradient)
            separable = minorant < 0.1 * point.penalty
            candidate, value = _best_multiple(objective, hinge, point, tol if separable else 0)
            slack, earlier_gap = max(value - point.penalty - minorant, 0), upper - lower
            if value < upper:
                best, upper = candidate, value
            lower = max(lower, dual)
            progress.record(objective, best, upper, max(upper - lower, 0))
            if T['v']: print(f"s {stiffness:.1e} steps {steps} passes {objective.meter.passes:.0f} t {progress.history[-1].seconds:.3f}/{objective.meter.seconds:.3f} F {value:.7g} gap {(upper-lower)/upper:.1e} slack {slack/upper:.1e} res {point.steepness/2/objective.l2/upper:.1e} b {(value-slack-dual)/upper:.1e}", type(self.ladder.held.kind).__name__, objective.dtype, solved, bool(lbfgs))
            if upper - lower <= tol * upper:
                return Stop.TOLERANCE
            if progress.exhausted:
                return Stop.MAX_ITER

            if lbfgs:
                lagging = point.steepness / (2 * objective.l2) > T['ratio'] * slack
                if not solved or (lagging and stiffness > T['sw'] * natural):
                    lbfgs = None
                elif slack > 0.4 * tol * upper:
                    stiffness *= T['g1'] if stiffness < T['s0'] * natural and steps <= T['lbn'] else T['lbg']
                continue
            stalls = stalls + 1 if upper - lower > 0.95 * earlier_gap and not solved else 0
            if (stalls >= 2 or not (solved or move.length)) and objective.dtype != np.float64:
                objective, stalls = objective.widened(), 0
            if stalls >= 10:
                return Stop.PRECISION
            if not solved:
                stiffness /= 2
            elif slack > 0.4 * tol * upper:
                stiffness *= T['g1'] if steps <= 2 else T['g2'] if steps <= 5 else T['g3'] if steps < 15 else 1

    def _start(self, objective: Objective, natural: float) -> tuple[Objective, float]:
        """The objective with duals, and a stiffness at which the first round is easy."""
        last, profile = self.last, objective.profile
        if last is not None and last.profile is profile:
            resumed = replace(objective, shards=last.shards, dtype=last.dtype)
            stiffness = min(last.loss.parameter, T['warm'] * natural)
            return resumed.widened() if objective.dtype != last.dtype else resumed, stiffness
        curvature = objective.C * profile.weight / profile.examples * profile.squared_norm
        return with_zero_duals(objective), min(T['s0'] * natural, T['cond'] * objective.l2 / curvature)


def _natural_stiffness(objective: Objective) -> float:
    """One over the typical target margin, which is each term's loss at zero scores."""
    if not objective.loss.coupled:
        return 1.0
    losses = float(loss_alone(objective, objective.loss, objective.xp.zeros(objective.layout.size)))
    return objective.C * objective.profile.weight / losses if losses else 1.0


def _best_multiple(
    objective: Objective, hinge: KinkedLoss, point: Point, tol: float
) -> tuple[Array, float]:
    """θ and its F, or θ stretched a little: on separable data that clears every last violation."""
    theta, value = point.theta, point.penalty + float(loss_alone(objective, hinge, point.theta))
    if tol:
        stretch = 1 + tol / 8
        losses = float(loss_alone(objective, hinge, theta * stretch))
        if stretch**2 * point.penalty + losses < value:
            return theta * stretch, stretch**2 * point.penalty + losses
    return theta, value
