"""Which methods the default solver uses, from the loss and the shape of the problem alone."""

import math
from functools import partial
from typing import NamedTuple

from gpulin.objective.objective import Objective
from gpulin.objective.tables import MOST_STORED_SCORES, keeps_tables
from gpulin.preconditioners.pooled import MOST_FULL_RANK
from gpulin.solvers.dual.ascent import dual_ascent
from gpulin.solvers.iterate import Method
from gpulin.solvers.l1_multipliers import l1_multipliers, with_soft_margins
from gpulin.solvers.lbfgs import Lbfgs
from gpulin.solvers.newton import Newton
from gpulin.solvers.proximal_point import proximal_point, shrinking_penalty
from gpulin.solvers.smooth import descend
from gpulin.solvers.working_sets import working_sets

LBFGS_STEPS = 80
"""L-BFGS needs the fewest passes on most problems, but Newton's method does not bog down."""

UNSTORED_LBFGS_STEPS = 240
"""Without stored curvature, each of Newton's products costs twice as much."""

SQUARED_HINGE_STEPS = 60
"""Past this, rows at the margin keep cutting Newton's steps short."""

WORKING_SET_FEATURES, WORKING_SET_ENTRY_BYTES = 256, 24
WORKING_SET_STEPS = 200
"""Steps within an orthant can jam on correlated features."""

DUAL_EXAMPLES = 512
DUAL_WEIGHTS = {True: 2048, False: 8192}  # by sparsity
DUAL_STIFFNESS = 1e4  # of a row's curvature to the penalty's
WHITENED_FEATURES = 48  # for each class: whitening then costs less than a round's epochs
DUAL_ENTRY_BYTES, DUAL_SCORE_BYTES = {True: 32, False: 4}, 28  # at the peak, beside the budget's

FINEST_FLOAT32_TOL = 1e-6
FLOAT32_CONDITION = 1e5  # of a row's curvature to the penalty's, for a squared hinge's margins


class Stage(NamedTuple):
    """A method, until it has taken so many steps or can go no further."""

    method: Method
    steps: float = math.inf
    widens: bool = True  # whether it is tried again in float64 before the next


def choose(objective: Objective, spare_bytes: int) -> list[Stage]:
    stages = whole_passes(objective)
    if suits_dual_ascent(objective, spare_bytes):
        return [Stage(dual_ascent, widens=False), *stages]
    if suits_working_sets(objective, spare_bytes):
        return [Stage(working_sets, WORKING_SET_STEPS), *stages]
    return stages


def _at_hand(objective: Objective) -> bool:
    """Whether all the examples lie in one shard, on the solver's own backend."""
    return objective.shards.is_whole and not objective.relayed


def suits_working_sets(objective: Objective, spare_bytes: int) -> bool:
    """Tall dense X uses most of its columns, and with few an exact preconditioner is cheap."""
    profile, features = objective.profile, objective.layout.features
    wide = features >= WORKING_SET_FEATURES and (profile.sparse or features > profile.rows)
    fits = WORKING_SET_ENTRY_BYTES * profile.stored <= spare_bytes
    return objective.l1 > 0 and wide and fits and _at_hand(objective)


def suits_dual_ascent(objective: Objective, spare_bytes: int) -> bool:
    """Small steps pay on the CPU, where no exact preconditioner is cheap and rows are not stiff."""
    loss, profile, layout = objective.loss, objective.profile, objective.layout
    if objective.l1 or not objective.l2 or loss.table or not objective.head.outputs_are_scores:
        return False
    if objective.shards.backend.name != "numpy" or not _at_hand(objective):
        return False
    needed = DUAL_ENTRY_BYTES[profile.sparse] * profile.stored + DUAL_SCORE_BYTES * profile.scores
    if needed > spare_bytes or profile.scores > max(MOST_STORED_SCORES, 2 * profile.stored):
        return False
    large = profile.examples >= DUAL_EXAMPLES and layout.weights >= DUAL_WEIGHTS[profile.sparse]
    tame = objective.row_curvature <= DUAL_STIFFNESS * objective.l2
    # On dense rows, L-BFGS does as well with a logistic loss, and whitening costs d² a row.
    narrow = layout.features <= min(WHITENED_FEATURES * layout.outputs, MOST_FULL_RANK)
    pays = profile.sparse or (loss.reaches_zero and narrow)
    return large and tame and pays and not profile.needs_float64


def whole_passes(objective: Objective) -> list[Stage]:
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


def needs_float64(objective: Objective, tol: float) -> bool:
    """Whether float32 is sure to fall short. Where it is only likely to, a fit finds out."""
    loss, penalty = objective.loss, objective.l2 + objective.l1
    stiff = loss.smooth and objective.row_curvature > FLOAT32_CONDITION * penalty
    return tol < FINEST_FLOAT32_TOL or (loss.reaches_zero and (stiff or not penalty))
