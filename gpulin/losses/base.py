"""What a loss is: a map from one row of scores to a value and a slope."""

from typing import ClassVar, Literal

import numpy as np

from gpulin.losses.targets import Array, Targets


class Loss:
    """A loss in NumPy. Its CUDA twin is the struct of the same name in `kernels/`.

    The rest of gpulin asks these attributes what a loss can do, and never its name or its type.
    """

    coupled: ClassVar[bool] = True
    """Whether only differences of scores matter. Otherwise each class has its own term."""

    penalised: ClassVar[bool] = True
    """False for a perceptron: its minimum is at W = 0, so a fit counts mistakes instead."""

    smooth: ClassVar[bool] = False
    """Whether it has a continuous slope, and `curvature`."""

    proximal: ClassVar["type[ProximalLoss] | None"] = None
    """Its smoothed form for the proximal-point method, if it has one, and then `dual_values`."""

    reaches_zero: ClassVar[bool] = True
    """Whether a wide enough margin leaves no loss at all. If so, any curvature ends abruptly."""

    probabilities: ClassVar[bool] = False
    """Whether scores are logits."""

    cost_sets: ClassVar[Literal["margins", "decisions"] | None] = None
    """What the option `cost` does."""

    one_rival: ClassVar[bool] = False
    """Whether a row's slopes are all 0, or else -1 at its label and 1 at one other class."""

    table: ClassVar[str | None] = None
    """The one of `TABLES` that it reads."""

    parameter: float = 0.0
    """The one scalar that a kernel is given for this loss."""

    @property
    def each(self) -> "Loss":
        """The loss of each model in a `Stack`."""
        return self

    def alike(self, other: "Loss") -> "Loss":
        """Another loss, stacked if this one is."""
        return other

    def evaluate(self, S: Array, targets: Targets) -> Array:
        """Turn the contiguous (n, K) scores into slopes in place, and return the n values."""
        raise NotImplementedError

    def curvature(self, slopes: Array, targets: Targets) -> Array:
        """Return q, of shape (n, K), where the loss has these slopes; it may overwrite them.

        A row's Hessian is diag(q) - qqᵀ/Σq if the loss is coupled, else diag(q).
        """
        raise NotImplementedError

    def dual_values(self, slopes: Array, targets: Targets) -> Array:
        """Per row, the value at zero scores of the linear minorant with these slopes.

        Less will do, though only hard problems' certificates then fail.
        """
        return np.zeros_like(slopes[:, 0])

    def room(self, slopes: Array, targets: Targets) -> Array:
        """How far each slope may move either way and still be this loss's. As for `curvature`."""
        return self.curvature(slopes, targets)

    def of_labels_alone(self, weights: Array) -> Array | None:
        """The best scores where only the labels' total weights are known, along the last axis."""
        return None

    def for_two_classes(self) -> "Loss | None":
        """The same loss on one column of scores, the second class's lead, if there is one."""
        return None if self.coupled else self

    def for_soft_labels(self) -> "Loss | None":
        return None


class ProximalLoss(Loss):
    """max over β of (the loss's linear minorant with slopes β) - ‖β - duals‖²/(2σ)."""

    smooth = True
    table = "duals"

    def __init__(self, sigma: float) -> None:
        self.parameter = sigma


def sums_along(A: Array, axis: int) -> Array:
    """`A.sum(axis)` for a tall floating-point matrix.

    CuPy gives a block of threads to each short row, or to every few whole columns. A product uses
    the card well either way.
    """
    if isinstance(A, np.ndarray):
        return A.sum(axis=axis)
    ones = np.ones_like(A, shape=(A.shape[axis],))
    return A @ ones if axis else ones @ A


def float64_sum(A: Array) -> Array:
    """Of numbers or flags. CuPy takes seconds to compile a sum that changes the type."""
    return A.sum(dtype=np.float64) if isinstance(A, np.ndarray) else A.astype(np.float64).sum()


def count_of(A: Array) -> Array:
    """Its non-zeros. CuPy's own count takes seconds to compile too."""
    return np.count_nonzero(A) if isinstance(A, np.ndarray) else float64_sum(A != 0)


def probabilities_of(slopes: Array, y: Array) -> Array:
    """In place, for a coupled loss whose slopes are a distribution less the label."""
    flat, label = flat_positions(slopes, y)
    flat[label] = np.maximum(flat[label] + 1, 0)
    return slopes


def entropies(chances: Array) -> Array:
    """-p·log p, entry by entry."""
    return -chances * np.log(np.maximum(chances, np.finfo(chances.dtype).tiny))


def entropies_of_rest(chances: Array) -> Array:
    """-(1 - p)·log(1 - p), with full precision for a tiny p."""
    return (chances - 1) * np.log1p(-np.minimum(chances, 1 - np.finfo(chances.dtype).eps))


def flat_positions(S: Array, columns: Array) -> tuple[Array, Array]:
    """A flat view of contiguous S, and where S[i, columns[i]] lies in it.

    One flat index is several times quicker than a pair of indices.
    """
    n, K = S.shape
    if S.flags.c_contiguous:
        return S.reshape(-1), np.arange(0, n * K, K, like=S) + columns
    return S.T.reshape(-1), np.arange(n, like=S) + columns.astype(np.intp, copy=False) * n
