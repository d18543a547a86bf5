"""What is asked of the card, and the ways in which it can be done."""

from enum import StrEnum
from typing import NamedTuple

import numpy as np

from gpulin.arrays import arithmetic_dtype
from gpulin.backends.cuda.plan.limits import Limits

CHOICES = -1
"""In place of a count of parts: a row leaves no slopes, only its class of positive slope."""


class Task(StrEnum):
    GRADIENT = "gradient"
    BACKPROPAGATION = "backpropagation"  # the gradient, and dX too
    PREDICTION = "prediction"
    SCORES = "scores"
    ADJOINT = "adjoint"
    SQUARED_ADJOINT = "squared adjoint"
    ROW_LOSS = "row loss"


class Job(NamedTuple):
    """One call, as far as its kernels depend on it."""

    task: Task
    n: int
    d: int
    K: int  # rows of W
    stored: np.dtype  # of X
    weights: np.dtype  # of W, or of the slopes that an adjoint is given
    alignment: int = 16  # divides each row's address and size; 0 if its entries are not adjacent
    contiguous: bool = True
    index_bytes: int = 0  # of sparse X; 0 if it is dense
    entries: int = 0  # of sparse X
    loss: str = ""  # its struct in kernels/losses
    one_rival: bool = False
    table: bool = False
    costs: bool = False
    head_classes: int = 0  # 0 without a head
    span: int = 1

    @property
    def dtype(self) -> np.dtype:
        """Of the arithmetic."""
        return arithmetic_dtype(self.weights)

    @property
    def struct(self) -> str:
        return f"WithCosts<{self.loss}>" if self.costs else self.loss

    def suits_tensor_cores(self, limits: Limits) -> bool:
        return limits.capability >= (8, 0) and self.dtype.itemsize == 4 >= self.stored.itemsize

    @property
    def weight_parts(self) -> int:
        """On tensor cores."""
        return 1 if self.weights.itemsize == 2 else 2 if self.stored.itemsize == 2 else 3

    @property
    def short(self) -> np.dtype | str:
        """The type in which our tensor-core kernels form the scores."""
        return self.weights if self.weights.itemsize == 2 else "BFloat"


class Method(StrEnum):
    """For one of the two products, or for both."""

    ONE_READ = "one_read"
    TENSOR_ONE_READ = "tensor_one_read"
    TENSOR_SLOPES = "tensor_slopes"
    TENSOR_PRODUCT = "tensor_product"
    SHORT_CUBLAS = "16-bit cuBLAS"
    CUBLAS = "cuBLAS"
    GATHER = "gather_rows"
    SEGMENTS = "segment_sums"
    PADDED_SEGMENTS = "padded segment_sums"
    ROWS = "score_rows"
    HOST = "NumPy"


class Path(NamedTuple):
    """With a job's types and sizes it fixes every kernel, whatever the number of rows."""

    scores: Method | None
    adjoint: Method | None = None
    slope_parts: int = 0  # of 16 bits, in which the adjoint takes them; 0 for as they are

    def __str__(self) -> str:
        return " + ".join(filter(None, (self.scores, self.adjoint)))

    @property
    def reads_once(self) -> bool:
        return self.scores in (Method.ONE_READ, Method.TENSOR_ONE_READ)


ON_THE_HOST = Path(Method.HOST)
