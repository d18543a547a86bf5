"""A hinge's duals, kept as the steps that made them.

Duals are n×K, and may be spread over a cluster. But each round's follow from the last round's, its
weights and its sigma, so half a pass a round rebuilds them on any shards. Whatever rounds are
replayed, the duals are feasible, which is all that the solver asks of a start.
"""

from collections import deque
from dataclasses import replace

import numpy as np

from gpulin.losses import Array
from gpulin.objective.dual import with_duals_at, with_zero_duals
from gpulin.objective.objective import Layout, Objective
from gpulin.solvers.iterate import Iterate

MOST_ROUNDS = 64
MOST_ENTRIES = 1 << 26
"""Of all the weights that are kept: 512 MiB. The latest rounds matter most."""


def portable(objective: Objective, theta: Array) -> np.ndarray:
    """W, with b as its last column. θ itself depends on how the rows were shared out."""
    W, b = objective.layout.model(theta, np.float64)
    return objective.shards.backend.get(W if b is None else np.concatenate([W, b[:, None]], axis=1))


def parameters(objective: Objective, weights: np.ndarray) -> Array:
    """The inverse of `portable`."""
    layout, weights = objective.layout, objective.shards.backend.put(weights)
    b = weights[:, -1] if layout.intercept else None
    return layout.parameters(weights[:, : layout.features], b)


class Rounds:
    def __init__(self, layout: Layout) -> None:
        most = min(max(MOST_ENTRIES // layout.size, 1), MOST_ROUNDS)
        self.steps: deque[tuple[float, np.ndarray]] = deque(maxlen=most)

    def note(self, iterate: Iterate) -> None:
        """Keep a round of a hinge, if it has reached new weights."""
        if iterate.sigma and not iterate.objective.loss.smooth:
            weights = portable(iterate.objective, iterate.theta)
            if not (self.steps and np.array_equal(weights, self.steps[-1][1])):
                self.steps.append((iterate.sigma, np.array(weights)))

    def replayed(self, start: Iterate) -> Iterate:
        """With the duals that the last round left, if there was one."""
        objective, hinge = start.objective, start.objective.loss
        if not (self.steps and hinge.proximal and objective.l2):
            return start
        objective = with_zero_duals(objective)
        for sigma, weights in self.steps:
            smoothed = replace(objective, loss=hinge.proximal(sigma))
            objective = with_duals_at(smoothed, parameters(objective, weights))
        return replace(start, objective=replace(objective, loss=hinge), sigma=sigma)
