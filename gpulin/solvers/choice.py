"""Which methods the default solver uses, from the loss and the shape of the problem alone."""

import math
from functools import partial
from typing import NamedTuple

from gpulin.objective.hessian import keeps_tables
from gpulin.objective.objective import Objective
from gpulin.objective.profile import Profile
from gpulin.solvers.iterate import Method
from gpulin.solvers.l1_multipliers import l1_multipliers, with_soft_margins
from gpulin.solvers.lbfgs import Lbfgs
from gpulin.solvers.newton import Newton
from gpulin.solvers.proximal_point import proximal_point, shrinking_penalty
from gpulin.solvers.smooth import descend

LBFGS_STEPS = 80
"""L-BFGS needs the fewest passes on most problems, but Newton's method does not bog down."""

UNSTORED_LBFGS_STEPS = 240
"""Without stored curvature, each of Newton's products costs twice as much."""

SQUARED_HINGE_STEPS = 60
"""Past this, rows at the margin keep cutting Newton's steps short."""

FINEST_FLOAT32_TOL = 1e-6
FLOAT32_OFFSET = 300  # spreads from zero, at which a feature's scores keep only four digits
FLOAT32_OUTLIER = 1e4
FLOAT32_CONDITION = 1e5  # of a row's curvature to the penalty's, for a squared hinge's margins


class Stage(NamedTuple):
    """A method, until it has taken so many steps or can go no further."""

    method: Method
    steps: float = math.inf


def choose(objective: Objective) -> list[Stage]:
    loss, profile = objective.loss, objective.profile
    lbfgs, newton = partial(descend, Lbfgs), partial(descend, Newton)
    if objective.l1 and loss.proximal:
        return [
            Stage(l1_multipliers, 2 * SQUARED_HINGE_STEPS),
            Stage(with_soft_margins),
        ]
    if objective.l1:
        return [Stage(l1_multipliers)]
    if not loss.smooth:
        return [Stage(proximal_point if objective.l2 else shrinking_penalty)]
    if not keeps_tables(loss, profile.scores):
        return [Stage(lbfgs, UNSTORED_LBFGS_STEPS), Stage(newton)]
    if loss.proximal and objective.l2:
        return [Stage(newton, SQUARED_HINGE_STEPS), Stage(proximal_point)]
    # Sparse products cost less than a history of long vectors, and jumps make history useless.
    if profile.sparse or loss.reaches_zero:
        return [Stage(newton)]
    return [Stage(lbfgs, LBFGS_STEPS), Stage(newton)]


def features_need_float64(profile: Profile) -> bool:
    return profile.offset_ratio > FLOAT32_OFFSET or profile.outlier_ratio > FLOAT32_OUTLIER


def needs_float64(objective: Objective, tol: float) -> bool:
    """Whether float32 is sure to fall short. Where it is only likely to, a fit finds out."""
    loss, penalty = objective.loss, objective.l2 + objective.l1
    stiff = loss.smooth and objective.row_curvature > FLOAT32_CONDITION * penalty
    return tol < FINEST_FLOAT32_TOL or (loss.reaches_zero and (stiff or not penalty))
