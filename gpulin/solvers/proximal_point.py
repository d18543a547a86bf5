"""Hinge losses, by the proximal-point method on their dual (Rockafellar, 1976).

Each round smooths the loss around the current duals with a step σ, takes a few steps on that smooth
problem, makes its slopes the new duals, and raises σ. The duality gap has three parts: the slack,
by which the duals are not yet subgradients of the loss; the residual ‖gradient‖²/(2·l2) of the
smooth problem, which is dear to remove and is left until last; and the intercept's imbalance.

The constants gave the least work over five real data sets and the seeded problems of the tests;
halving or doubling one seldom changed it by a third.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpulin.losses import Array, Loss
from gpulin.objective.certificate import REACH, loss_if_rounded, lower_bound
from gpulin.objective.dual import with_duals_at, with_scaled_duals, with_zero_duals
from gpulin.objective.objective import Objective
from gpulin.objective.values import loss_alone
from gpulin.preconditioners.ladder import Ladder
from gpulin.solvers.intercept import balanced
from gpulin.solvers.iterate import Iterate, Stalls, Stop
from gpulin.solvers.lbfgs import Lbfgs
from gpulin.solvers.line_search import Point, first_point, point_at, refined
from gpulin.solvers.newton import Newton
from gpulin.solvers.rescaling import rescaled_bound
from gpulin.solvers.smooth import DISTRUST, residual

FIRST_SIGMA = 0.6  # per unit of margin
FIRST_CONDITION = 300  # of one row's curvature to the penalty's
FLOAT32_CONDITION = 3000  # past this, float32's rounding of scores swamps a separable fit's duals
FEW_EXAMPLES = 300  # up to here Newton steps cost little more than a pass
MOST_STALLS = {"float32": 2, "float64": 10}  # unsolved rounds
SOLVED_PATIENCE = 3  # times as many

GROWTH_BY_STEPS = ((2, 3.0), (5, 2.0), (14, 1.3))
"""σ's factor after a round of Newton's that took at most so many steps. A longer one leaves it."""
QUICK_GROWTH, SLOW_GROWTH, RETREAT = 3.0, 1.3, 0.5
ENOUGH_SLACK = 0.4  # of tol: below it σ stays, and the rest of the gap is closed

LAGGING_RESIDUAL = 10  # slacks, at which L-BFGS gives way to Newton's method
LAGGING_SIGMA = 3  # per unit of margin; before it, no residual counts as lagging

SEPARABLE_SHARE = 0.1  # of the penalty: losses under it mean that the classes are split
LEAST_STRETCH, MOST_STRETCH = 1 / 8, 0.1  # the first is a share of tol

RESIDUALS = {"separable": 0.1, "exact": 1, "rough": 100}
"""Slacks, that Newton's method may leave: rows that barely touch the margin pin W, so a small step
proves little. With a rough preconditioner the residual is dearest."""


class Round(NamedTuple):
    least_steps: int
    most_steps: int
    decrement: float  # as a share of the slack


LBFGS_ROUND, NEWTON_ROUND = Round(3, 12, 0.05), Round(1, 30, 0.02)


@dataclass(frozen=True)
class _Bracket:
    """What is known of F's minimum, and how the last round ended."""

    best: Array
    upper: float = np.inf
    lower: float = 0.0
    slack: float = np.inf
    separable: bool = False

    @property
    def gap(self) -> float:
        return max(self.upper - self.lower, 0)


def proximal_point(start: Iterate, tol: float, last_step: int) -> Iterator[Iterate]:
    objective, sigma, steps = start.objective, start.sigma, start.steps
    loss, profile, unit = objective.loss, objective.profile, unit_sigma(objective)
    assert loss.proximal is not None
    if not sigma:
        objective = with_zero_duals(objective)
        sigma = min(FIRST_SIGMA * unit, FIRST_CONDITION * objective.l2 / objective.row_curvature)
    # While σ is small, L-BFGS needs the fewest passes. Once it is large, few rows have curvature,
    # and Newton's products on them are cheap.
    many_dense = profile.examples > FEW_EXAMPLES and not profile.sparse
    first = Lbfgs if many_dense and sigma <= unit and not start.separable else Newton
    ladder = Ladder(start.ladder)
    stepper: Lbfgs | Newton = first(objective, ladder)
    known, stalls = _Bracket(start.theta, _value_of(start)), Stalls(objective)
    smoothed = replace(objective, loss=loss.proximal(sigma))
    point = first_point(smoothed, start.theta)
    while True:
        point, taken, solved = _round(stepper, smoothed, point, known, tol, last_step - steps)
        objective, point, known = _dual_step(smoothed, loss, point, known, tol, stalls.count > 0)
        steps, gap, stay_coarse = steps + taken, known.gap, False
        if point.coarse:  # its gradient is noisy, so its bound is no proof
            stay_coarse = solved and gap > tol * known.upper
            known, gap = replace(known, lower=0.0), gap if stay_coarse else np.inf
        yield Iterate(
            objective,
            known.best,
            known.upper,
            gap,
            steps,
            ladder=ladder,
            sigma=sigma,
            separable=known.separable,
            has_duals=True,
        )

        if isinstance(stepper, Lbfgs):
            easy = sigma < FIRST_SIGMA * unit and taken <= LBFGS_ROUND.least_steps
            growth = QUICK_GROWTH if easy else SLOW_GROWTH
            lagging = residual(objective, point) > LAGGING_RESIDUAL * known.slack
            if not solved or (lagging and sigma > LAGGING_SIGMA * unit):
                stepper, growth = Newton(objective, ladder), 1.0
        elif solved:
            growth = next((factor for most, factor in GROWTH_BY_STEPS if taken <= most), 1.0)
            ladder.impatience = max(ladder.impatience / 2, 1)
        elif _float32_is_to_blame(objective, sigma, known, taken):
            return
        else:
            growth, ladder.impatience = RETREAT, ladder.impatience * DISTRUST

        closing = known.slack <= ENOUGH_SLACK * tol * known.upper
        patience = MOST_STALLS[objective.dtype.name] * (SOLVED_PATIENCE if solved else 1)
        if (closing or not solved) and stalls.after(np.inf, known.gap) >= patience:
            return
        sigma *= min(growth, 1) if closing else growth
        smoothed = replace(objective, loss=loss.proximal(sigma))
        if point.coarse and not stay_coarse:
            point = refined(smoothed, point)
        else:
            point = point_at(smoothed, point.theta, stay_coarse)


def _value_of(start: Iterate) -> float:
    """F at a warm start without duals, which the first rounds will leave for worse weights."""
    objective, theta = start.objective, start.theta
    if start.sigma or start.value < np.inf or not float(theta @ theta):
        return start.value
    return float(objective.penalty(theta) + loss_alone(objective, objective.loss, theta))


def _dual_step(
    smoothed: Objective, loss: Loss, point: Point, known: _Bracket, tol: float, stalled: bool
) -> tuple[Objective, Point, _Bracket]:
    """Take the slopes at the end of a round as the duals, and see what they prove."""
    allowed = tol * known.upper
    if known.slack < allowed and residual(smoothed, point) < allowed / 2:
        point = balanced(smoothed, point._replace(coarse=False))
    objective, offset = with_duals_at(smoothed, loss, point.theta)
    objective, pull = replace(objective, loss=loss), objective.pull(point.theta, point.gradient)
    known = _tightened(known, objective, point, (pull, offset), tol)
    if stalled and known.slack < allowed < known.gap:
        bound = rescaled_bound(smoothed, loss, point, pull, (1 - tol) * known.upper)
        known = replace(known, lower=max(known.lower, bound))
    return objective, point, known


def _float32_is_to_blame(objective: Objective, sigma: float, known: _Bracket, taken: int) -> bool:
    """For a round of Newton's that was not solved."""
    stiff = sigma * objective.row_curvature > FLOAT32_CONDITION * objective.l2
    stuck = taken < NEWTON_ROUND.most_steps
    return objective.dtype != np.float64 and (stuck or (known.separable and stiff))


def _round(
    stepper: Lbfgs | Newton,
    objective: Objective,
    point: Point,
    known: _Bracket,
    tol: float,
    steps_left: int,
) -> tuple[Point, int, bool]:
    """Minimise the smoothed F as closely as the slack warrants. Returns the steps taken too."""
    if isinstance(stepper, Lbfgs):
        rule, most_residual = LBFGS_ROUND, np.inf
    else:
        kind = "separable" if known.separable else "exact" if stepper.ladder.exact else "rough"
        rule, most_residual = NEWTON_ROUND, RESIDUALS[kind] * known.slack
    if known.slack < tol * known.upper:
        most_residual = tol * known.upper / 2
    steps = 0
    while True:
        move = stepper.step(objective, point, gradient_goal=(objective.l2 * most_residual) ** 0.5)
        point, steps = move.point, steps + 1
        small = move.decrement <= rule.decrement * min(known.slack, abs(point.value))
        at_floor = not move.length or move.decrement <= objective.value_noise * abs(point.value)
        exact_enough = at_floor and objective.dtype == np.float64
        solved = small and (exact_enough or residual(objective, point) <= most_residual)
        out_of_steps = steps >= min(rule.most_steps, steps_left) or not move.length
        if out_of_steps or (solved and steps >= rule.least_steps):
            return point, steps, solved


def unit_sigma(objective: Objective) -> float:
    """One over the typical target margin, which is each term's loss at zero scores."""
    if objective.loss.cost_sets != "margins":
        return 1.0
    losses = float(loss_alone(objective, objective.loss, objective.xp.zeros(objective.layout.size)))
    return objective.C * objective.profile.weight / losses if losses else 1.0


def _tightened(
    known: _Bracket, objective: Objective, point: Point, minorant: tuple[Array, Array], tol: float
) -> _Bracket:
    """By a round's last point, and the minorant that the duals taken there give."""
    theta, (pull, offset) = point.theta, minorant
    lower = max(known.lower, lower_bound(objective, theta, pull, offset))
    floor, losses = objective.read(
        offset + pull @ theta, loss_alone(objective, objective.loss, theta)
    )
    value, separable = point.penalty + losses, floor < SEPARABLE_SHARE * point.penalty
    if separable:
        theta, value = stretched(objective, theta, losses, tol)
    best = (theta, value) if value < known.upper else (known.best, known.upper)
    return _Bracket(*best, lower, max(value - point.penalty - floor, 0), separable)


def stretched(objective: Objective, theta: Array, losses: float, tol: float) -> tuple[Array, float]:
    """θ and F, for separated classes. A slight stretch clears the last violations, which cost C."""

    def losses_at(weights: Array) -> float:
        if objective.dtype == np.float64:  # which has nowhere to turn if rounding undoes them
            return loss_if_rounded(objective, weights)
        return losses if weights is theta else float(loss_alone(objective, objective.loss, weights))

    plain = losses_at(theta)
    violations = plain / (objective.C * objective.profile.mean_weight)
    violations **= 0.5 if objective.loss.smooth else 1
    longer = theta * (
        1 + min(max(LEAST_STRETCH * tol, (1 + MOST_STRETCH) * violations), MOST_STRETCH)
    )
    value = float(objective.penalty(theta)) + plain
    other = float(objective.penalty(longer)) + losses_at(longer) if plain else np.inf
    return (longer, other) if other < value else (theta, value)


def carried_over(last: Iterate, objective: Objective, theta: Array) -> Iterate:
    """A start for the same examples at another C, with the last fit's preconditioner and duals."""
    start, before = Iterate(objective, theta, ladder=last.ladder), last.objective
    if not (last.sigma and objective.l2 and before.l2) or objective.loss.smooth:
        return start
    # Once the classes are separated, W and C·β no longer change with C.
    scale = min(before.C * objective.l2 / (objective.C * before.l2), 1) if last.separable else 1
    objective = replace(objective, shards=before.shards, dtype=before.dtype, short=before.short)
    sigma = scale * min(last.sigma, unit_sigma(objective))
    objective = with_scaled_duals(objective, scale)
    return replace(start, objective=objective, sigma=sigma, separable=last.separable)


PENALTY_STEP, PENALTY_STEPS = 100, 6


def shrinking_penalty(start: Iterate, tol: float, last_step: int) -> Iterator[Iterate]:
    """A hinge without a penalty, a linear programme: lower a penalty until it no longer matters."""
    objective, profile, latest = start.objective, start.objective.profile, start
    l2 = profile.mean_weight * float(profile.spread.min()) ** 2
    for _ in range(PENALTY_STEPS):
        l2 /= PENALTY_STEP
        penalised = carried_over(latest, replace(objective, l2=l2), latest.theta)
        for latest in proximal_point(replace(penalised, steps=latest.steps), tol / 2, last_step):  # noqa: B020
            theta, penalty = latest.theta, float(latest.objective.penalty(latest.theta))
            gap = latest.gap + (REACH**2 - 1) * penalty
            iterate = Iterate(objective, theta, latest.value - penalty, gap, latest.steps)
            if latest.separable and not float(loss_alone(objective, objective.loss, 2 * theta)):
                yield replace(iterate, theta=2 * theta, value=0.0, gap=0.0, stop=Stop.NO_MISTAKES)
            yield iterate
            if latest.gap <= tol / 2 * latest.value:
                break
        else:
            return
