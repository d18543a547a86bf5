"""Label smoothing, without a pass over the scores.

Against a target of a·e_y + u, where u is the same for all rows, cross-entropy is

    (a + Σu)·(logsumexp(s) - s[y]) + (Σu·s[y] - u·s).

The first term is the plain loss with another weight. The second is linear in the scores, so it
costs O(nd + Kd).
"""

import torch
from torch import Tensor

from gpulin.torch.batch import Batch, Results


def add_smoothing(results: Results, batch: Batch, shares: Tensor, u: Tensor, by_row: bool) -> None:
    """Add the second term, times each row's share, in place."""
    (value, dX, dW, db), mass = results, u.sum()
    X, y = batch.X.to(u.dtype), batch.y.clamp(0, len(u) - 1)
    directions = batch.W[y].to(u.dtype).mul_(mass).sub_(_weighted_rows(u, batch.W))
    terms = torch.linalg.vecdot(directions, X)
    if batch.b is not None:
        terms += mass * batch.b[y] - u @ batch.b
    # An ignored row may hold anything.
    terms = terms.mul_(shares).masked_fill_(shares == 0, 0)
    value += terms if by_row else terms.sum()
    if dX is not None:
        dX.addcmul_(directions, shares[:, None])
    if dW is not None:
        weighted = torch.mul(X, shares[:, None], out=directions)
        dW.addr_(u, weighted.sum(0), alpha=-1).index_add_(0, y, weighted.mul_(mass))
    if db is not None:
        db.addcmul_(u, shares.sum(), value=-1).index_add_(0, y, shares * mass)


def _weighted_rows(u: Tensor, W: Tensor) -> Tensor:
    """uᵀW in u's type, without a whole copy of a 16-bit W."""
    step = max((1 << 24) // W.shape[1], 1)
    return sum(u[k : k + step] @ W[k : k + step].to(u.dtype) for k in range(0, len(W), step))
