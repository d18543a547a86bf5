"""The L1 penalty: its proximal step, and F in the forms where that penalty is smooth."""

from dataclasses import dataclass

import numpy as np

from gpulin.losses import Array
from gpulin.objective.objective import LONGEST_STEP, Objective

NEARNESS = 0.5
"""Of |gradient/weight|, added to the ridge so that a step seldom carries a weight far past zero
(Coleman and Li, 1996). With all of it, none would get there."""

HELD = 1e6
"""Of a row's curvature: the ridge that makes a preconditioner leave a weight at zero."""


def shrink(values: Array, amount: Array | float) -> Array:
    """Move towards zero by `amount`, and stop there."""
    return np.sign(values) * np.maximum(np.abs(values) - amount, 0)


@dataclass(frozen=True)
class RoundedL1(Objective):
    """Each l1·|w| becomes max over |u| ≤ l1 of uw - (u - u₀)²/(2σ), which is smooth.

    The arrays are flat, with an entry for each weight.
    """

    centres: Array = None  # u₀
    sigma: Array = None  # σ
    units: Array = None  # a weight that moves a typical row's score by 1

    def multipliers(self, theta: Array) -> Array:
        """The maximising u. It is short of ±l1 where the weight is being held at zero."""
        offered = self.centres + self.sigma * theta[: self.layout.weights]
        return np.clip(offered, -self.l1, self.l1)

    def penalty_gradient(self, theta: Array) -> Array:
        return super().penalty_gradient(theta) + self.multipliers(theta)

    def penalty(self, theta: Array) -> Array:
        w, u = theta[: self.layout.weights], self.multipliers(theta)
        move = u - self.centres
        return self.l2 / 2 * (w @ w) + u @ w - (move / self.sigma) @ move / 2

    def weight_ridge(self, theta: Array, gradient: Array) -> Array:
        held = np.abs(self.multipliers(theta)) < self.l1
        ridge: Array = np.where(held, self.sigma, _caution(theta, gradient, len(held), self.units))
        return (ridge + self.l2).astype(self.dtype)


@dataclass(frozen=True)
class Orthant(Objective):
    """For the Hessian where the `inert` weights stay at zero, and the others keep their signs."""

    def weight_ridge(self, theta: Array, gradient: Array) -> Array:
        held = HELD * self.row_curvature * self.profile.examples
        count = self.layout.weights
        w, g = np.abs(theta[:count]), np.abs(gradient[:count])
        free = _caution(theta, gradient, count, self.profile.squared_norm**-0.5)
        free += NEARNESS * g / np.where(w > 0, w, np.inf)
        ridge: Array = np.where(self.inert, held, np.minimum(free, held))
        return (ridge + self.l2).astype(self.dtype)


def _caution(theta: Array, gradient: Array, count: int, units: Array | float) -> Array:
    """Without l2 some directions are flat. This bounds a step along one, and fades as g does."""
    return np.abs(gradient[:count]) / (LONGEST_STEP * (np.abs(theta[:count]) + units))
