"""The default solver: chooses a method from the loss and the shape of the problem."""

from dataclasses import replace

import numpy as np

from gpulin.losses import Array, KinkedLoss, Loss, SmoothLoss
from gpulin.objective.objective import Objective
from gpulin.objective.values import loss_alone
from gpulin.preconditioners.ladder import Ladder
from gpulin.solvers import multipliers, smooth
from gpulin.solvers.lbfgs import Lbfgs
from gpulin.solvers.line_search import Move, Point
from gpulin.solvers.newton import Newton
from gpulin.solvers.progress import Progress, Stop
from gpulin.solvers.proximal_point import ProximalPoint

MOST_STORED_SCORES = 1 << 24
MOST_LBFGS_STEPS = 80
MOST_DIRECT_STEPS = 60


def keeps_tables(loss: Loss, scores: int, l1: float) -> bool:
    """Whether the method may keep an n×K table, for this many scores in all."""
    return scores <= MOST_STORED_SCORES or isinstance(loss, KinkedLoss) or l1 > 0


def stores_scores(objective: Objective) -> bool:
    return keeps_tables(objective.loss, objective.profile.scores, objective.l1)


class LbfgsThenNewton:
    """L-BFGS needs fewer passes on most problems, but Newton's method does not bog down."""

    def __init__(self, objective: Objective, ladder: Ladder) -> None:
        self.ladder = ladder
        self.method: Lbfgs | Newton = Lbfgs(objective, ladder)

    @property
    def exact(self) -> bool:
        return self.method.exact

    def step(self, objective: Objective, point: Point, *, thorough: bool = False) -> Move:
        if isinstance(self.method, Lbfgs) and self.method.steps >= MOST_LBFGS_STEPS:
            self.method = Newton(self.ladder)
        return self.method.step(objective, point, thorough=thorough)


def needs_float64(objective: Objective, tol: float) -> bool:
    """float32 scores lose their digits to features far from zero, and resolve F only so far."""
    profile = objective.profile
    # A stiff squared hinge is decided by margins that it misses by less than float32 can tell.
    jumps = isinstance(objective.loss, SmoothLoss) and objective.loss.curvature_jumps
    if jumps and objective.row_curvature > 1e5 * (objective.l2 + objective.l1):
        return True
    return tol < 1e-6 or profile.offset_ratio > 300 or profile.outlier_ratio > 1e4


class AutoSolver:
    """Keeps its preconditioner and duals, so that a neighbouring problem is solved sooner."""

    def __init__(self) -> None:
        self.ladder = Ladder()
        self.proximal_point = ProximalPoint(self.ladder)

    def solve(self, objective: Objective, theta: Array, tol: float, progress: Progress) -> Stop:
        if objective.dtype != np.float64 and needs_float64(objective, tol):
            objective = objective.widened()
        count = objective.layout.weights
        theta = np.concatenate([objective.without_shift(theta.copy())[:count], theta[count:]])
        if objective.l1:
            return multipliers.minimise(objective, theta, tol, progress, self.ladder)
        if isinstance(objective.loss, SmoothLoss):
            stiff = objective.row_curvature > 10 * objective.l2 > 0
            if objective.loss.curvature_jumps and stiff and stores_scores(objective):
                return self._squared_hinge(objective, theta, tol, progress)
            return smooth.minimise(objective, theta, tol, progress, self._method)
        if objective.l2:
            return self.proximal_point.minimise(objective, theta, tol, progress)
        return self._unpenalised_hinge(objective, theta, tol, progress)

    def _method(self, objective: Objective) -> smooth.Method:
        if not stores_scores(objective):
            return Lbfgs(objective, self.ladder)
        assert isinstance(objective.loss, SmoothLoss)
        # Sparse products cost less than a history of long vectors, and jumps make history useless.
        if objective.profile.sparse or objective.loss.curvature_jumps:
            return Newton(self.ladder)
        return LbfgsThenNewton(objective, self.ladder)

    def _squared_hinge(
        self, objective: Objective, theta: Array, tol: float, progress: Progress
    ) -> Stop:
        """If Newton's steps keep being cut short by rows at the margin, come up from a small C."""
        allowed = progress.max_iter
        progress.max_iter = min(allowed, progress.iterations + MOST_DIRECT_STEPS)
        stop = smooth.minimise(objective, theta, tol, progress, self._method)
        progress.max_iter = allowed
        if stop is not Stop.MAX_ITER or progress.exhausted:
            return stop
        C = 10 * objective.C * objective.l2 / objective.row_curvature
        self.ladder.impatience = 30
        while C < objective.C:
            stage = Progress(MOST_DIRECT_STEPS)
            smooth.minimise(replace(objective, C=C), theta, 1e-5, stage, self._method)
            assert stage.best is not None
            theta, C = stage.best[1], 10 * C
        return smooth.minimise(objective, theta, tol, progress, self._method)

    def _unpenalised_hinge(
        self, objective: Objective, theta: Array, tol: float, progress: Progress
    ) -> Stop:
        """A linear programme. Lower a penalty until it no longer matters."""
        profile, stop = objective.profile, Stop.PRECISION
        narrowest = profile.squared_norm / (objective.layout.features * profile.scale_ratio**2)
        for power in range(2, 14, 2):
            l2 = narrowest * profile.weight / profile.examples / 10**power
            progress.value = np.inf
            stop = self.proximal_point.minimise(replace(objective, l2=l2), theta, tol / 2, progress)
            assert progress.best is not None
            (reached, theta), total = progress.best, progress.value
            losses, doubled = objective.read(
                *(loss_alone(reached, objective.loss, theta * scale) for scale in (1, 2))
            )
            if doubled == 0:
                progress.record(reached, theta * 2, 0.0, 0.0, final=True)
                return Stop.NO_MISTAKES
            progress.record(reached, theta, losses, total - losses + tol / 2 * total, final=True)
            if not stop.converged or total - losses <= tol / 10 * losses:
                return stop
        return Stop.PRECISION
