"""What a loss is: a map from one row of scores to a value and a slope."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, cast

import numpy as np

Array = Any
"""A NumPy or a CuPy array. `np.` functions dispatch to the array's own library."""


TABLES = ("soft_labels", "duals", "curvature")
"""The fields of `Targets` that are n×K. A loss reads at most one."""


def score_order(classes: int) -> Literal["C", "F"]:
    """NumPy reduces short rows slowly, so few classes are stored class by class."""
    return "F" if classes <= 128 else "C"


@dataclass(frozen=True)
class Targets:
    """All that a loss knows of n examples besides their scores.

    The floating-point arrays have the dtype of the scores, and may be None. For a `Stack` of M
    models, y and the weights are (n, M).
    """

    y: Array  # (n,) class indices, int32 or int64
    weights: Array | None = None  # (n,); the backend applies them, not the loss
    soft_labels: Array = None
    duals: Array = None
    curvature: Array = None
    cost: Array | None = None  # target margins: (K, K) by label, or (n, K) by row
    cost_by_row: bool = False
    leverage: Array = None  # (n,) how unusual each row is; guides sampling, not the loss
    dual_values: Array = None  # (n,) of the duals
    packed_classes: Array = None  # if the duals or curvature are of some classes only: which

    def __getitem__(self, rows: slice | Array) -> "Targets":
        shared = ("cost_by_row",) if self.cost_by_row else ("cost_by_row", "cost")
        return Targets(
            *(v if v is None or name in shared else v[rows] for name, v in vars(self).items())
        )

    @property
    def models(self) -> int:
        return self.y.shape[1] if self.y.ndim == 2 else 1

    def fold(self, table: Array) -> Array:
        """With a row for each example and model."""
        if self.y.ndim == 1 or table is None:
            return table
        table = table.reshape(self.y.size, table.shape[1] // self.models)
        on_host = isinstance(table, np.ndarray)
        return np.asarray(table, order=score_order(table.shape[1])) if on_host else table

    def unfold(self, folded: Array) -> Array:
        if self.y.ndim == 1:
            return folded
        return folded.reshape(len(self.y), self.models * math.prod(folded.shape[1:]))

    def store(self, table: Array, folded: Array) -> None:
        """Carry a change in the folded table over, if that is a copy."""
        if folded is not table and not (table.flags.c_contiguous and folded.flags.c_contiguous):
            table[...] = self.unfold(folded)

    def folded(self) -> "Targets":
        if self.y.ndim == 1:
            return self
        weights = None if self.weights is None else self.weights.reshape(-1)
        duals, curvature = self.fold(self.duals), self.fold(self.curvature)
        return Targets(self.y.reshape(-1), weights, duals=duals, curvature=curvature)

    def of_each_model(self) -> list["Targets"]:
        """Of targets that hold the curvature."""
        if self.y.ndim == 1:
            return [self]
        weights, tables = cast(Array, self.weights), np.split(self.curvature, self.models, axis=1)
        return [
            replace(self, y=self.y[:, m], weights=weights[:, m], curvature=table.copy())
            for m, table in enumerate(tables)
        ]

    def score_weights(self, outputs: int) -> Array:
        """The weights, shaped to multiply a table of so many columns."""
        weights: Array = self.weights
        if weights.ndim == 1:
            return weights[:, None]
        return weights if outputs == self.models else weights.repeat(outputs // self.models, axis=1)

    def read_by(self, loss: "Loss") -> "Targets":
        """Without what this loss does not read."""
        table: dict[str, Any] = {loss.table: getattr(self, loss.table)} if loss.table else {}
        return Targets(self.y, self.weights, cost=self.cost, cost_by_row=self.cost_by_row, **table)

    def converted(self, convert: Any, *, indices: bool = False) -> "Targets":
        """Apply `convert` to each floating-point array, and with `indices` to the others too."""
        names = ("weights", *TABLES, "cost", "leverage", "dual_values")
        arrays = {name: getattr(self, name) for name in names + ("y", "packed_classes") * indices}
        return replace(self, **{k: convert(v) for k, v in arrays.items() if v is not None})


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
