"""Small problems, and a judge of fitted models that shares no code with the solvers."""

import numpy as np
import scipy.sparse
from scipy.special import logsumexp

from gpulin import Trainer
from gpulin.fitting import fit

TOL = {"softmax": 1e-4, "hinge": 1e-3}


def blobs(n=600, d=5, K=3, seed=0, sparse=False):
    random = np.random.default_rng(seed)
    y = np.arange(n) % K
    X = random.normal(size=(K, d))[y] + random.normal(size=(n, d))
    return (scipy.sparse.csr_array(X * (np.abs(X) > 0.7)) if sparse else X), y


def sorted_blobs():
    """Overlapping classes away from zero, one after another."""
    X, y = blobs(4000, d=8, K=8)
    return X[np.argsort(y)] + 3, np.sort(y)


def objective(trainer, X, y, weights=1.0):
    """F for softmax or the hinge with three or more classes, in float64."""
    W, y = trainer.coef_.astype(float), np.searchsorted(trainer.classes_, y)
    S = X @ W.T + trainer.intercept_
    S -= S[np.arange(len(y)), y][:, None]
    cost = 1 - np.eye(len(W)) if trainer.cost is None else np.asarray(trainer.cost)
    losses = logsumexp(S, axis=1) if trainer.loss == "softmax" else (S + cost[y]).max(axis=1)
    return (W**2).sum() / 2 + trainer.C * (weights * losses).sum()


def assert_optimal(trainer, X, y, weights=None):
    """Within `tol` of a far closer fit in memory. `weights` include any class weights."""
    options = {"C": trainer.C, "cost": trainer.cost, "tol": TOL[trainer.loss] / 100}
    best = Trainer(trainer.loss, backend="numpy", **options).fit(X, y, weights)
    reached, least = (
        objective(t, X, y, 1.0 if weights is None else weights) for t in (trainer, best)
    )
    assert trainer.report_.converged
    assert abs(reached - least) <= TOL[trainer.loss] * least
    assert abs(trainer.report_.objective - reached) <= 1e-5 * reached


def after_iterate(monkeypatch, number, action):
    """Call `action` once, in mid-fit."""
    progress = fit.Progress

    def watch(running):
        if len(running.history) == number:
            action()

    monkeypatch.setattr(fit, "Progress", lambda *args: progress(*args, watch))


def mapped(array, path):
    """The same dense or CSR matrix, in read-only files."""
    if not scipy.sparse.issparse(array):
        np.save(path, array)
        return np.load(f"{path}.npy", mmap_mode="r")
    arrays = (
        mapped(getattr(array, name), f"{path}-{name}") for name in ("data", "indices", "indptr")
    )
    return scipy.sparse.csr_array(tuple(arrays), array.shape)
