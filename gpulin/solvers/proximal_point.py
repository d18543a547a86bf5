"""Hinge losses, by the proximal-point method on their dual (Rockafellar, 1976).

Each round smooths the hinge around the current duals, takes a few steps on that smooth problem,
makes its slopes the new duals, and stiffens the smoothing. The duality gap certifies the stop. It
has two parts: the slack, by which the duals are not yet subgradients of the hinge, and the residual
‖gradient‖²/(2·l2) of the smooth problem. The residual is dear to remove, and is left until last.

The constants gave the least work over five real data sets and the seeded problems of the tests;
halving or doubling one seldom changed it by a third.
"""

from dataclasses import dataclass, replace

import numpy as np

from gpulin.losses import Array, KinkedLoss
from gpulin.objective.dual import DualBound, with_duals_at, with_scaled_duals, with_zero_duals
from gpulin.objective.objective import Objective
from gpulin.objective.values import loss_alone
from gpulin.preconditioners.ladder import Ladder
from gpulin.solvers.lbfgs import Lbfgs
from gpulin.solvers.line_search import Point, first_point, point_at
from gpulin.solvers.newton import Newton
from gpulin.solvers.progress import Progress, Stop

FIRST_STIFFNESS = 0.6  # per unit of margin
FIRST_CONDITION = 300  # of one row's curvature to the penalty's
FLOAT32_CONDITION = 3000  # past this, float32's rounding of scores swamps a separable fit's duals
FEW_EXAMPLES = 300  # up to here Newton steps cost little more than a pass

# The fewest and most steps of a round, and the share of the slack that its decrement must be under.
SOFT_ROUND = (3, 12, 0.05)
STIFF_ROUND = (1, 30, 0.02)


@dataclass
class _Bracket:
    """What is known of F*, and how the last round ended."""

    best: Array
    upper: float = np.inf
    lower: float = 0.0
    slack: float = np.inf
    separable: bool = False

    @property
    def gap(self) -> float:
        return max(self.upper - self.lower, 0)


def _solve_round(
    method: Lbfgs | Newton,
    objective: Objective,
    point: Point,
    known: _Bracket,
    tol: float,
    progress: Progress,
) -> tuple[Point, int, bool]:
    """Minimise the smoothed F as closely as the slack warrants. Returns the steps taken too."""
    steps, soft = 0, isinstance(method, Lbfgs)
    # Rows that barely touch the margin pin W, so a small step alone proves little.
    lenience = np.inf if soft else 0.2 if known.separable else 2 if method.exact else 200
    finishing = known.slack < tol * known.upper
    limit = objective.l2 * (tol * known.upper if finishing else lenience * known.slack)
    least, most, share = SOFT_ROUND if soft else STIFF_ROUND
    while True:
        if isinstance(method, Lbfgs):
            move = method.step(objective, point)
        else:
            move = method.step(objective, point, residual_limit=limit / 2)
        point, steps, progress.iterations = move.point, steps + 1, progress.iterations + 1
        small = move.decrement <= share * min(known.slack, abs(point.value))
        solved = small and point.steepness <= limit
        if (solved and steps >= least) or steps == most or not move.length or progress.exhausted:
            return point, steps, solved


class ProximalPoint:
    """Keeps its last duals, as a start for the same examples at another C."""

    def __init__(self, ladder: Ladder) -> None:
        self.ladder = ladder
        self.last: Objective | None = None
        self.separable = False

    def minimise(self, objective: Objective, theta: Array, tol: float, progress: Progress) -> Stop:
        hinge, known, stalls = objective.loss, _Bracket(theta), 0
        assert isinstance(hinge, KinkedLoss)
        bound, natural = DualBound(objective, hinge), _natural_stiffness(objective)
        objective, stiffness = self._start(objective, natural)
        profile = objective.profile
        soft = profile.examples > FEW_EXAMPLES and not (self.separable or profile.sparse)
        # While the smoothing is soft, L-BFGS needs the fewest passes. Once it is stiff, few rows
        # have curvature, and Newton's products on them are cheap.
        method = Lbfgs(objective, self.ladder) if soft else Newton(self.ladder)
        coarse: bool | None = None
        while True:
            objective = replace(objective, loss=hinge.proximal(stiffness))
            point = (
                first_point(objective, theta)
                if coarse is None
                else point_at(objective, theta, coarse)
            )
            point, steps, solved = _solve_round(method, objective, point, known, tol, progress)
            theta, earlier_gap = point.theta, known.gap
            self.last = objective = with_duals_at(objective, theta)
            _tighten(known, objective, bound, point, tol)
            self.separable = known.separable
            progress.record(objective, known.best, known.upper, known.gap)
            coarse = point.coarse and known.gap > tol * known.upper and solved
            if point.coarse:
                known.lower = 0.0  # it came from a noisy gradient, and is no proof
                theta = theta if coarse else objective.without_shift(theta.copy())
            elif known.gap <= tol * known.upper:
                return Stop.TOLERANCE
            if progress.exhausted:
                return Stop.MAX_ITER

            growth = 3.0 if steps <= 2 else 2.0 if steps <= 5 else 1.3 if steps < 15 else 1.0
            if isinstance(method, Lbfgs):
                growth = 3.0 if stiffness < FIRST_STIFFNESS * natural and steps <= 3 else 1.3
                lagging = point.steepness > 20 * objective.l2 * known.slack
                if not solved or (lagging and stiffness > 3 * natural):
                    method, growth = Newton(self.ladder), 1.0
            elif not solved:
                stalls = stalls + 1 if known.gap > 0.95 * earlier_gap else 0
                stiff = stiffness * objective.row_curvature > FLOAT32_CONDITION * objective.l2
                noisy = (known.separable and stiff) or stalls >= 2 or steps < STIFF_ROUND[1]
                if noisy and objective.dtype != np.float64:
                    objective, stalls = objective.widened(), 0
                if stalls >= 10:
                    return Stop.PRECISION
                self.ladder.impatience *= 4
                growth = 0.5
            else:
                stalls, self.ladder.impatience = 0, max(self.ladder.impatience / 2, 1)
            stiffness *= growth if known.slack > 0.4 * tol * known.upper else min(growth, 1)

    def _start(self, objective: Objective, natural: float) -> tuple[Objective, float]:
        """The objective with duals, and a stiffness at which the first round is easy."""
        last, self.ladder.impatience = self.last, 1.0
        if last is None:
            easy = FIRST_CONDITION * objective.l2 / objective.row_curvature
            return with_zero_duals(objective), min(FIRST_STIFFNESS * natural, easy)
        # Once the classes are separated, W and C·β no longer change with C.
        scale = min(last.C * objective.l2 / (objective.C * last.l2), 1) if self.separable else 1
        resumed = replace(objective, shards=last.shards, dtype=last.dtype, short=last.short)
        resumed = resumed.widened() if objective.dtype != last.dtype else resumed
        return with_scaled_duals(resumed, scale), scale * min(last.loss.parameter, natural)


def _natural_stiffness(objective: Objective) -> float:
    """One over the typical target margin, which is each term's loss at zero scores."""
    if not objective.loss.coupled:
        return 1.0
    losses = float(loss_alone(objective, objective.loss, objective.xp.zeros(objective.layout.size)))
    return objective.C * objective.profile.weight / losses if losses else 1.0


def _tighten(
    known: _Bracket, objective: Objective, bound: DualBound, point: Point, tol: float
) -> None:
    """Update the bounds from a round's last point and the duals taken there."""
    dual, minorant = bound(objective, point.theta, point.gradient)
    theta, losses = point.theta, float(loss_alone(objective, bound.loss, point.theta))
    value, profile = point.penalty + losses, objective.profile
    known.separable = minorant < 0.1 * point.penalty
    if known.separable and losses:
        # Stretching θ a little clears every last violation, each of which costs C.
        violations = losses * profile.examples / (objective.C * profile.weight)
        stretch = 1 + min(max(tol / 8, 1.1 * violations), 0.1)
        losses = float(loss_alone(objective, bound.loss, theta * stretch))
        if (stretched := stretch**2 * point.penalty + losses) < value:
            theta, value = theta * stretch, stretched
    known.slack, known.lower = max(value - point.penalty - minorant, 0), max(known.lower, dual)
    if value < known.upper:
        known.best, known.upper = theta, value
