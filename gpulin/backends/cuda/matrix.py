"""The chunked passes that dense and sparse rows share: product, row kernel, adjoint product."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import numpy as np

from gpulin.backends.cuda import launch
from gpulin.backends.cuda.device import Device
from gpulin.backends.cuda.plan.products import chunk_rows
from gpulin.backends.heads import PLAIN, Head
from gpulin.losses import Array, Loss, Targets

T = TypeVar("T")


class Products(Protocol):
    """The two products of one pass, a chunk of rows at a time. It holds that pass's scratch."""

    row_bytes: int  # scratch for each row of a chunk
    adjoint_rows: int  # the most in a chunk that `add_adjoint` takes

    def set_weights(self, W: Array) -> None: ...

    def chunk(self, rows: slice) -> Any: ...

    def outputs(self, chunk: Any) -> Array:
        """XWᵀ in fresh memory, with adjacent columns: (rows, K), or (rows, 2, K) to be added."""

    def scores_and_room(self, outputs: Array) -> tuple[Array, Array]:
        """What the row kernel is to read, and where it is to write the slopes."""
        return outputs, outputs

    def add_adjoint(self, chunk: Any, slopes: Array) -> None: ...

    def gradient(self) -> Array:
        """The sum of the adjoints, K×d."""


def summed(outputs: Array) -> Array:
    return outputs if outputs.ndim == 2 else outputs[:, 0] + outputs[:, 1]


def _rows_of(examples: slice, head: Head) -> slice:
    return slice(examples.start * head.span, examples.stop * head.span)


class ChunkedMatrix:
    """A subclass gives the products."""

    device: Device
    shape: tuple[int, int]

    def _products(self, outputs: int, dtype: np.dtype, squared: bool = False) -> Products:
        raise NotImplementedError

    def _examples(
        self, products: Products, extra_bytes: int, span: int, adjoint: bool
    ) -> list[slice]:
        most = products.adjoint_rows if adjoint else 2**30
        step = chunk_rows(self.device.limits, span * products.row_bytes + extra_bytes, most // span)
        n = self.shape[0] // span
        return [slice(first, min(first + step, n)) for first in range(0, n, step)]

    def _prepare(self, W: Array, head: Head, adjoint: bool) -> tuple[Products, list[slice]]:
        products = self._products(len(W), W.dtype)
        products.set_weights(W)
        head_values = 0 if head is PLAIN else head.classes(len(W)) + head.span * len(W)
        return products, self._examples(products, head_values * W.itemsize, head.span, adjoint)

    def _scores(self, outputs: Array, b: Array | None, head: Head) -> Array:
        """Contiguous and complete, for all but the row kernel, which adds the terms by itself."""
        outputs = summed(outputs)
        if b is not None:
            outputs += b
        return self.device.xp.ascontiguousarray(head.scores(outputs))

    def _bias(self, W: Array, b: Array | None) -> Array | None:
        return None if b is None else self.device.xp.ascontiguousarray(b, W.dtype)

    def _total(self, values: Array) -> Array:
        total = self.device.xp.empty((), np.float64)
        launch.column_sums(self.device, values.reshape(-1, 1), total, False)
        return total

    def loss_and_grad(
        self, loss: Loss, targets: Targets, W: Array, b: Array | None, head: Head = PLAIN
    ) -> tuple[Array, Array, Array]:
        xp = self.device.xp
        if not self.shape[0]:
            return xp.zeros((), np.float64), xp.zeros(W.shape, W.dtype), xp.zeros(len(W), W.dtype)
        targets = launch.kernel_ready(self.device, targets, W.dtype)
        return self._pass(loss, targets, W, self._bias(W, b), head)

    def _pass(
        self, loss: Loss, targets: Targets, W: Array, b: Array | None, head: Head
    ) -> tuple[Array, Array, Array]:
        device, name = self.device, type(loss).__name__
        products, chunks = self._prepare(W, head, adjoint=True)
        values = device.xp.empty(chunks[-1].stop, W.dtype)
        db = device.xp.empty(len(W), W.dtype)

        def add(examples: slice) -> None:  # a function, so that its scratch goes before the next
            chunk = products.chunk(_rows_of(examples, head))
            S, rest = products.outputs(chunk), (targets[examples], values[examples])
            if head is PLAIN:
                S, slopes = products.scores_and_room(S)
                launch.score_rows(device, name, loss.parameter, S, b, *rest, slopes)
            else:
                S = self._scores(S, b, head)
                launch.score_rows(device, name, loss.parameter, S, None, *rest, S)
                slopes = device.xp.ascontiguousarray(head.adjoint(S))
            parts = [slopes] if slopes.ndim == 2 else slopes.swapaxes(0, 1)
            for number, part in enumerate(parts):
                launch.column_sums(device, part, db, examples.start + number > 0)
            products.add_adjoint(chunk, slopes)

        for examples in chunks:
            add(examples)
        return self._total(values), products.gradient(), db

    def _choices(
        self, name: str, targets: Targets | None, W: Array, b: Array | None, values: Array | None
    ) -> Array:
        """Each row's class of positive slope, or -1."""
        products, chunks = self._prepare(W, PLAIN, adjoint=False)
        choices = self.device.xp.empty(self.shape[0], np.int64)
        for rows in chunks:
            S = products.outputs(products.chunk(rows))
            rest = [None if whole is None else whole[rows] for whole in (targets, values, choices)]
            launch.score_rows(self.device, name, 0.0, S, b, *rest)
            del S
        return choices

    def predict(self, W: Array, b: Array | None) -> Array:
        return self._choices("BestClass", None, W, self._bias(W, b), None)

    def map_scores(
        self, visit: Callable[[slice, Array], T], W: Array, b: Array | None, head: Head = PLAIN
    ) -> list[T]:
        products, chunks = self._prepare(W, head, adjoint=False)

        def scores(examples: slice) -> Array:
            return self._scores(products.outputs(products.chunk(_rows_of(examples, head))), b, head)

        return [visit(examples, scores(examples)) for examples in chunks]

    def adjoint(self, slopes: Array, *, squared: bool = False) -> Array:
        xp = self.device.xp
        if not self.shape[0]:
            return xp.zeros((slopes.shape[1], self.shape[1]), slopes.dtype)
        products = self._products(slopes.shape[1], slopes.dtype, squared)
        for rows in self._examples(products, 0, 1, adjoint=True):
            products.add_adjoint(products.chunk(rows), xp.ascontiguousarray(slopes[rows]))
        return products.gradient()
