"""What a backend offers. Arrays passed in and out are its own, unless a method says otherwise."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

import numpy as np

from gpulin.backends.heads import PLAIN, Head
from gpulin.losses import Array, Loss, Targets

T = TypeVar("T")


class Matrix(Protocol):
    """Dense or CSR rows X, n×d, as a linear map from weights to scores.

    W is K×d and b is (K,) or None, with any strides. Their dtype, float32 or float64, is that of
    the arithmetic and the results; X of another dtype is converted a chunk at a time. For
    `loss_and_grad`, W may also have X's own 16-bit type, with float32 arithmetic. No method holds
    more than a chunk of scores, and each gives the same bits every time.
    """

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def stored(self) -> int:
        """Entries held: n·d, or the non-zeros."""

    @property
    def is_sparse(self) -> bool: ...

    def within(self, spare_bytes: int) -> "Matrix":
        """The same rows, whose chunks may grow into this much memory, not into all that is free."""

    def loss_and_grad(
        self,
        loss: Loss,
        targets: Targets,
        W: Array,
        b: Array | None,
        head: Head = PLAIN,
        *,
        centring: bool = False,
    ) -> tuple[Array, Array, Array]:
        """The weighted sum of losses (0-d, float64), dW and db, in fresh arrays.

        With `centring`, the caller will take db·centreᵀ from dW. So where the slopes are rounded
        for dW, db should share that error.
        """

    def map_scores(
        self, visit: Callable[[slice, Array], T], W: Array, b: Array | None, head: Head = PLAIN
    ) -> list[T]:
        """`visit(examples, scores)` for each chunk, in order, perhaps on several threads.

        The scores are contiguous scratch: `visit` may overwrite them and must not keep them.
        """

    def predict(self, W: Array, b: Array | None) -> Array:
        """Each row's first class of highest score; -1 if one of its scores is not finite."""

    def adjoint(self, slopes: Array, *, squared: bool = False) -> Array:
        """slopesᵀX, K×d, for (n, K) slopes; with `squared`, of X's entries squared."""

    def peaks(self) -> Array:
        """The largest magnitude in each column, as float64."""

    def take(self, rows: Array | slice) -> "Matrix":
        """These rows, in this order. A slice shares memory."""

    def take_columns(self, columns: Array, dtype: Any) -> "Matrix":
        """A copy of these columns, which ascend."""

    def compact(self) -> tuple[Array | slice, "Matrix"]:
        """The columns in use, ascending, and the matrix of only those. Costs O(stored)."""

    def dense(self, dtype: Any) -> Array:
        """All rows as a dense array, not to be written to. For small samples."""

    def on_host(self) -> Any:
        """The rows as a NumPy array or SciPy CSR."""


class Backend(Protocol):
    name: str

    @property
    def xp(self) -> Any:
        """The array namespace: numpy or cupy."""

    def put(self, array: Any) -> Array:
        """A NumPy array, or one of this backend's, on this backend; no copy if it is there."""

    def get(self, array: Array) -> np.ndarray:
        """One of this backend's arrays, on the host."""

    def like(self, result: Array, original: Any) -> Any:
        """`result` in the library of the caller's array `original`, without a copy."""

    def matrix(self, X: Any) -> Matrix:
        """Hold X: a NumPy array, SciPy CSR, or either's counterpart on this backend."""

    def table(self, n: int, classes: int, dtype: Any) -> Array:
        """(n, classes) zeros for a table of `Targets`, in the order this backend reads fastest."""

    def row_loss(self, loss: Loss, S: Array, targets: Targets, out: Array) -> Array:
        """Write the slopes at scores S to `out`, which may be S, and return the values.

        Both are (n, K), contiguous and in one order. Row weights are not applied.
        """

    def cholesky(self, A: Array) -> Callable[[Array], Array]:
        """A solver of Ax = v for symmetric A, which it may overwrite; v is a vector or matrix.

        Raises `numpy.linalg.LinAlgError` if A is not positive definite.
        """

    def map(self, work: Callable[[Any], T], items: Any) -> list[T]:
        """`work(item)` for each item in order, on several threads where that helps."""

    def working(self) -> AbstractContextManager[Any]:
        """A context to hold around a run of calls, such as a fit."""

    def free_bytes(self) -> int:
        """Memory that this backend could still allocate."""
