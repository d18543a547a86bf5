"""The L1 penalty: its proximal step, and F with that penalty's corners rounded."""

from dataclasses import dataclass

import numpy as np

from gpulin.losses import Array
from gpulin.objective.objective import LONGEST_STEP, Objective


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
        count = self.layout.weights
        held = np.abs(self.multipliers(theta)) < self.l1
        # Without l2 some directions are flat. This bounds a step along one, and fades as g does.
        caution = np.abs(gradient[:count]) / (LONGEST_STEP * (np.abs(theta[:count]) + self.units))
        return (self.l2 + np.where(held, self.sigma, caution)).astype(self.dtype)
