"""A few rows on the host, whose products run on a card."""

from collections.abc import Callable
from typing import Any, TypeVar

from gpulin.backends.base import Backend, Matrix
from gpulin.backends.heads import PLAIN, Head
from gpulin.losses import Array, Loss, Targets

T = TypeVar("T")


class RelayedMatrix:
    """A `Matrix` of the NumPy backend. Its rows go to the card when a product first needs them."""

    def __init__(self, card: Backend, host: Matrix, sent: Matrix | None = None) -> None:
        self._card, self._host, self._sent = card, host, sent
        self.shape, self.dtype = host.shape, host.dtype
        self.stored, self.is_sparse = host.stored, host.is_sparse

    def within(self, spare_bytes: int) -> Matrix:
        return self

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
        targets = targets.with_table(loss.table).converted(self._card.put, indices=True)
        sums = self._rows.loss_and_grad(loss, targets, *self._put(W, b, head), centring=centring)
        value, dW, db = map(self._card.get, sums)
        return value, dW, db

    def map_scores(
        self, visit: Callable[[slice, Array], T], W: Array, b: Array | None, head: Head = PLAIN
    ) -> list[T]:
        get = self._card.get
        return self._rows.map_scores(lambda rows, S: visit(rows, get(S)), *self._put(W, b, head))

    def predict(self, W: Array, b: Array | None) -> Array:
        return self._card.get(self._rows.predict(*self._put(W, b, PLAIN)[:2]))

    def adjoint(self, slopes: Array, *, squared: bool = False) -> Array:
        return self._card.get(self._rows.adjoint(self._card.put(slopes), squared=squared))

    def peaks(self) -> Array:
        return self._host.peaks()

    def take(self, rows: Array | slice) -> Matrix:
        return RelayedMatrix(self._card, self._host.take(rows))

    def take_columns(self, columns: Array, dtype: Any) -> Matrix:
        return RelayedMatrix(self._card, self._host.take_columns(columns, dtype))

    def compact(self) -> tuple[Array | slice, Matrix]:
        used, rows = self._host.compact()
        return used, RelayedMatrix(self._card, rows)

    def dense(self, dtype: Any) -> Array:
        return self._host.dense(dtype)

    def on_host(self) -> Any:
        return self._host.on_host()

    @property
    def _rows(self) -> Matrix:
        if self._sent is None:
            self._sent = self._card.matrix(self.on_host())
        return self._sent

    def _put(self, W: Array, b: Array | None, head: Head) -> tuple[Array, Array | None, Head]:
        put = self._card.put
        return put(W), None if b is None else put(b), head.converted(put)
