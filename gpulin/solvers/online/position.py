"""What a stochastic method carries from one pass to the next."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from gpulin.losses import Array
from gpulin.objective.objective import Objective


@dataclass
class Position:
    """All that another pass needs. Arrays have a row for each column of X, and one for b."""

    weights: Array  # (d + 1, K); the last row is the score at `offsets`
    totals: Array  # of the weights over all steps, when averaging; else None
    squares: Array  # (d + 1,) sums of squared gradients
    scales: Array  # (d + 1,)
    offsets: Array  # (d + 1,)
    seed: int
    steps: int = 0
    epochs: int = 0
    weight_seen: float = 0.0

    @classmethod
    def at(cls, objective: Objective, theta: Array, seed: int) -> "Position":
        xp, (W, b) = objective.xp, objective.layout.split(theta)
        K, d = W.shape
        weights = xp.zeros((d + 1, K))
        weights[:d], weights[d] = W.T, 0 if b is None else b
        return cls(weights, None, xp.zeros(d + 1), xp.zeros(d + 1), xp.zeros(d + 1), seed)

    def spread_over(self, columns: np.ndarray, features: int) -> "Position":
        """On the host, for an X of which these were the columns in use."""

        def spread(array: np.ndarray) -> np.ndarray:
            whole = np.zeros((features + 1, *array.shape[1:]))
            whole[np.append(columns, features)] = array
            return whole

        return self.converted(spread)

    def converted(self, convert: Any) -> "Position":
        arrays = {f.name: getattr(self, f.name) for f in fields(self)}
        return replace(self, **{k: convert(v) for k, v in arrays.items() if hasattr(v, "ndim")})
