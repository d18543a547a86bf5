"""What a loss is: a map from one row of scores to a value and a slope."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

Array = Any
"""A NumPy or a CuPy array. `np.` functions dispatch to the array's own library."""


@dataclass(frozen=True)
class Targets:
    """All that a loss knows of n examples besides their scores.

    The floating-point arrays have the dtype of the scores, and may be None.
    """

    y: Array  # (n,) class indices, int32 or int64
    weights: Array | None = None  # (n,); the backend applies them, not the loss
    table: Array = None  # (n, K) soft labels, dual variables or curvature
    cost: Array | None = None  # target margins: (K, K) by label, or (n, K) by row
    cost_by_row: bool = False
    leverage: Array = None  # (n,) how unusual each row is; guides sampling, not the loss

    def __getitem__(self, rows: slice | Array) -> "Targets":
        return Targets(
            self.y[rows],
            None if self.weights is None else self.weights[rows],
            None if self.table is None else self.table[rows],
            self.cost[rows] if self.cost is not None and self.cost_by_row else self.cost,
            self.cost_by_row,
            None if self.leverage is None else self.leverage[rows],
        )

    def converted(self, convert: Any) -> "Targets":
        """Apply `convert` to each floating-point array."""
        arrays = {name: getattr(self, name) for name in ("weights", "table", "cost", "leverage")}
        return replace(self, **{k: convert(v) for k, v in arrays.items() if v is not None})


class Loss:
    """A loss in NumPy. Its CUDA twin is the struct of the same name in `kernels/`."""

    coupled: ClassVar[bool] = True
    """Whether only differences of scores matter. Otherwise each class has its own term."""

    one_rival: ClassVar[bool] = False
    """Whether a row's slopes are all 0, or else -1 at its label and 1 at one other class."""

    parameter: float = 0.0
    """The one scalar that a kernel is given for this loss."""

    def evaluate(self, S: Array, targets: Targets) -> Array:
        """Turn the contiguous (n, K) scores into slopes in place, and return the n values."""
        raise NotImplementedError


class SmoothLoss(Loss):
    """A loss with a continuous slope, which second-order solvers can minimise."""

    curvature_jumps: ClassVar[bool] = False
    """Whether the smallest change of a score can remove its curvature."""

    def curvature(self, slopes: Array, targets: Targets) -> Array:
        """Return q, of shape (n, K), where the loss has these slopes; it may overwrite them.

        A row's Hessian is diag(q) - qqᵀ/Σq if the loss is coupled, else diag(q).
        """
        raise NotImplementedError


class ProximalLoss(SmoothLoss):
    """A hinge, smoothed around the slopes in `targets.table` with stiffness `parameter`."""

    def __init__(self, stiffness: float) -> None:
        self.parameter = stiffness


class KinkedLoss(Loss):
    """A hinge: the largest of some linear functions, minimised through its proximal form."""

    proximal: ClassVar[type[ProximalLoss]]

    def dual_values(self, slopes: Array, targets: Targets) -> Array:
        """Per row, the value at zero scores of the linear minorant with these slopes."""
        raise NotImplementedError

    def balancing_slopes(self, excess: Array, label_weights: Array) -> Array:
        """Slopes for each label's rows together, that sum to -excess and have a dual's signs."""
        raise NotImplementedError


def sums_along(A: Array, axis: int) -> Array:
    """`A.sum(axis)` for a tall floating-point matrix.

    CuPy gives a block of threads to each short row, or to every few whole columns. A product uses
    the card well either way.
    """
    if isinstance(A, np.ndarray):
        return A.sum(axis=axis)
    ones = np.ones_like(A, shape=(A.shape[axis],))
    return A @ ones if axis else ones @ A


def flat_positions(S: Array, columns: Array) -> tuple[Array, Array]:
    """A flat view of contiguous S, and where S[i, columns[i]] lies in it.

    One flat index is several times quicker than a pair of indices.
    """
    n, K = S.shape
    if S.flags.c_contiguous:
        return S.reshape(-1), np.arange(0, n * K, K, like=S) + columns
    return S.T.reshape(-1), np.arange(n, like=S) + columns.astype(np.intp, copy=False) * n
