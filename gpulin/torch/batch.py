"""What the passes on the CPU and on a card are given, and what they return."""

from typing import NamedTuple

from torch import Tensor

from gpulin.losses import Loss

MASKED = -1e30
"""A finite score that no class can win with."""


class Batch(NamedTuple):
    """Every floating-point tensor has the type of the arithmetic; X and W may have 16 bits."""

    X: Tensor
    W: Tensor
    b: Tensor | None
    loss: Loss
    y: Tensor
    weights: Tensor | float  # of either sign; on the CPU, perhaps one for all rows
    soft_labels: Tensor | None
    cost: Tensor | None


Results = tuple[Tensor, Tensor | None, Tensor | None, Tensor | None]
"""The weighted loss, and its gradients in X, W and b. One that was not wanted may be None."""
