"""A job along one path: in a single kernel, or a chunk of rows at a time."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from gpulin.backends.cuda import launch
from gpulin.backends.cuda.adjoints import ADJOINTS, Adjoint
from gpulin.backends.cuda.chunk import Chunk
from gpulin.backends.cuda.input_gradients import INPUT_GRADIENTS
from gpulin.backends.cuda.plan.job import CHOICES, Job, Method, Path
from gpulin.backends.cuda.plan.one_read import one_read
from gpulin.backends.cuda.plan.products import chunk_rows, roomier
from gpulin.backends.cuda.plan.tensor_one_read import tensor_one_read
from gpulin.backends.cuda.scoring import SCORINGS, Scoring
from gpulin.backends.heads import PLAIN, Head
from gpulin.losses import Array, Loss, Targets
from gpulin.losses.base import sums_along

T = TypeVar("T")

NOTHING = (None, None)
MOST_PARTIALS = 4096  # rows that `finish_pass` sums, which has a block only for every few columns


class Passes:
    """A `CudaMatrix`'s passes. The bias is aligned and the targets are ready for kernels."""

    def __init__(self, matrix: Any, job: Job, path: Path) -> None:
        self.matrix, self.device, self.job, self.path = matrix, matrix.device, job, path

    def loss_and_grad(
        self, loss: Loss, targets: Targets, W: Array, b: Array | None, head: Head, centring: bool
    ) -> tuple[Array, Array, Array]:
        if self.path.reads_once:
            return self._read_once(launch.packed(loss, targets, centring), W, b)
        device, job, scoring, adjoint = self.device, self.job, self._scoring(W), self._adjoint()
        value, db = device.xp.empty((), np.float64), device.xp.empty(job.K, job.dtype)

        def add(examples: slice) -> None:  # a function, so that its scratch goes before the next
            chunk, own = self._chunk(examples), targets[examples]
            packed = launch.packed(loss, own, centring)
            if loss.each is not loss:
                slopes = self._scores(scoring, chunk, b, head)
                rows = launch.score_rows(device, job, own.fold(slopes), job.head_classes, packed)
                bias_sums = slopes if len(slopes) <= MOST_PARTIALS else sums_along(slopes, 0)
            elif head is PLAIN:
                rows = scoring.evaluate(chunk, b, packed, adjoint.written_parts)
                slopes, bias_sums = rows.out, rows.bias_sums
            else:
                S = self._scores(scoring, chunk, b, head)
                rows = launch.score_rows(device, job, S, S.shape[1], packed)
                slopes, bias_sums = (
                    device.xp.ascontiguousarray(head.adjoint(A)) for A in (S, rows.bias_sums)
                )
            partials = adjoint.add(chunk, slopes, own.weights)
            bias_sums = adjoint.bias_sums if bias_sums is None else bias_sums
            sums = (partials, adjoint.total), (bias_sums, db), (rows.totals, value)
            launch.finish_pass(device, examples.start > 0, *sums)

        for examples in self._examples(scoring.row_bytes(adjoint.written_parts), adjoint):
            add(examples)
        return value, adjoint.gradient(), db

    def backpropagate(
        self, loss: Loss, targets: Targets, W: Array, b: Array | None, frozen: bool
    ) -> tuple[Array, Array, Array, Array]:
        device, job, scoring, adjoint = self.device, self.job, self._scoring(W), self._adjoint()
        dX = INPUT_GRADIENTS[self.path.adjoint](device, job, W)
        value, db = device.xp.empty((), np.float64), device.xp.empty(job.K, job.dtype)

        def add(examples: slice) -> None:
            chunk, own = self._chunk(examples), targets[examples]
            rows = scoring.evaluate(chunk, b, launch.packed(loss, own), adjoint.written_parts)
            slopes = adjoint.operand(chunk, rows.out)
            dX.write(examples, slopes, own.weights)
            sums = (None, db), NOTHING
            if not frozen:
                partials = adjoint.add(chunk, slopes, own.weights)
                bias_sums = adjoint.bias_sums if rows.bias_sums is None else rows.bias_sums
                sums = (partials, adjoint.total), (bias_sums, db)
            launch.finish_pass(device, examples.start > 0, *sums, (rows.totals, value))

        for examples in self._examples(scoring.row_bytes(adjoint.written_parts), adjoint):
            add(examples)
        model = (None, None) if frozen else (adjoint.gradient(), db)
        return value, device.xp.ascontiguousarray(dX.total[:, : job.d]), *model

    def predict(self, W: Array, b: Array | None) -> Array:
        scoring, nothing = self._scoring(W), np.zeros(1, launch.TARGETS)
        chunks = map(self._chunk, self._examples(scoring.row_bytes(CHOICES)))
        choices = [scoring.evaluate(chunk, b, nothing, CHOICES).out for chunk in chunks]
        return choices[0] if len(choices) == 1 else self.device.xp.concatenate(choices)

    def map_scores(
        self, visit: Callable[[slice, Array], T], W: Array, b: Array | None, head: Head
    ) -> list[T]:
        # A visitor's temporaries are several times its scores, so these chunks do not grow.
        scoring = self._scoring(W)
        row_bytes = scoring.row_bytes(0) + self.job.K * self.job.dtype.itemsize
        return [
            visit(examples, self._scores(scoring, self._chunk(examples), b, head))
            for examples in self._examples(row_bytes, grows=False)
        ]

    def adjoint(self, slopes: Array) -> Array:
        adjoint, xp = self._adjoint(), self.device.xp
        for rows in self._examples(self.job.K * (slopes.itemsize + 2 * adjoint.parts), adjoint):
            partials = adjoint.add(self._chunk(rows), xp.ascontiguousarray(slopes[rows]), None)
            launch.finish_pass(
                self.device, rows.start > 0, (partials, adjoint.total), NOTHING, NOTHING
            )
            del partials
        return adjoint.gradient()

    def _read_once(
        self, targets: np.ndarray, W: Array, b: Array | None
    ) -> tuple[Array, Array, Array]:
        device, job, X, empty = self.device, self.job, self.matrix.X, self.device.xp.empty
        if self.path.scores is Method.ONE_READ:
            plan, rows = one_read(device.limits, job._replace(n=0)), [X, job.n]
        else:
            plan = tensor_one_read(device.limits, job._replace(n=0), self.path.slope_parts)
            rows = [X, launch.row_stride(X), job.n]
        assert plan is not None
        kernel = plan.launch(job.n)
        sums, columns = kernel.blocks[0] * plan.sums_per_block, W.size + len(W)
        gradients, values = empty((sums, columns), job.dtype), empty(sums, np.float64)
        model = (W, W.strides[0] // W.itemsize, W.strides[1] // W.itemsize, launch.or_null(b))
        device.launch(kernel, *rows, *model, targets, plan.flush_every, gradients, values)
        gradient, value = empty(columns, job.dtype), empty((), np.float64)
        launch.finish_pass(device, False, (gradients, gradient), NOTHING, (values, value))
        return value, gradient[: W.size].reshape(W.shape), gradient[W.size :]

    def _scoring(self, W: Array) -> Scoring:
        return SCORINGS[self.path.scores](self.matrix, self.job, W)

    def _adjoint(self) -> Adjoint:
        return ADJOINTS[self.path.adjoint](self.matrix, self.job, self.path.slope_parts)

    def _chunk(self, examples: slice) -> Chunk:
        span = self.job.span
        return Chunk(self.matrix, self.job, slice(examples.start * span, examples.stop * span))

    def _scores(self, scoring: Scoring, chunk: Chunk, b: Array | None, head: Head) -> Array:
        outputs = scoring.scores(chunk)[:, : self.job.K]
        if b is not None:
            outputs += b
        return self.device.xp.ascontiguousarray(head.scores(outputs))

    def _examples(
        self, row_bytes: int, adjoint: Adjoint | None = None, *, grows: bool = True
    ) -> list[slice]:
        job, limits, n = self.job, self.device.limits, self.job.n // self.job.span
        each = job.span * (row_bytes + (adjoint.row_bytes if adjoint else 0))
        if job.head_classes:
            each += (job.head_classes + 2 * job.span * job.K) * job.dtype.itemsize

        def fitting() -> int:
            return chunk_rows(
                limits, each, n, (adjoint.most_rows() if adjoint else 2**30) // job.span
            )

        # Asking the card what is free takes as long as a small pass does.
        if (step := fitting()) < n and grows:
            limits = roomier(limits, self.matrix.spare_bytes())
            if adjoint:
                adjoint.limits = limits
            step = fitting()
        return [slice(first, min(first + step, n)) for first in range(0, n, step)]
