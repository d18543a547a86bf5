"""A pass on a card, by gpulin's kernels, on PyTorch's stream and in its memory. It never waits."""

from typing import Any

import torch
from torch import Tensor

from gpulin.backends import cuda
from gpulin.losses import Array, Targets
from gpulin.torch.batch import MASKED, Batch, Results


def one_pass(batch: Batch, wanted: list[bool], by_row: bool) -> Results:
    X, loss = batch.X, batch.loss
    dtype = torch.promote_types(batch.W.dtype, torch.float32)

    def allocate(size: int) -> Tensor:
        return X.new_empty(size, dtype=torch.uint8)

    backend: Any
    with cuda.hosting(X) as backend, backend.device.borrowing(allocate):
        # A bias of -∞ masks a class, but the kernels would take it for an overflow.
        bias = None if batch.b is None else batch.b.clamp(min=MASKED)
        tensors = batch.W, bias, batch.y, batch.weights, batch.soft_labels, batch.cost
        W, b, y, weights, soft, cost = (A if A is None else backend.put(A) for A in tensors)
        targets = Targets(y, weights, soft, cost=cost, signed_weights=True)
        # Every chunk rewrites dW, so it may be about as large: a quarter of these bytes.
        matrix = backend.matrix(X).within(32 * batch.W.numel())

        def row_losses(rows: slice, S: Array) -> Array:
            return backend.row_loss(loss, S, targets[rows], S)

        if by_row or not any(wanted):
            values = backend.like(backend.xp.concatenate(matrix.map_scores(row_losses, W, b)), X)
            values *= batch.weights
            return values if by_row else values.sum(), None, None, None
        if wanted[0]:
            results = matrix.backpropagate(loss, targets, W, b, frozen=not any(wanted[1:]))
        else:
            total, dW, db = matrix.loss_and_grad(loss, targets, W, b)
            results = total, None, dW, db.copy()  # a compiled graph needs it aligned
        value, dX, dW, db = (A if A is None else backend.like(A, X) for A in results)
        assert value is not None
        return value.to(dtype), dX, dW, db
