"""Candidates and label features. No common library has either, so the peers are plain rewrites."""

import tracemalloc

import numpy as np
import pytest
import scipy.optimize

from bench.peers.evaluation import plain
from gpulin import Candidates, Trainer


@pytest.mark.parametrize("loss", ["softmax", "hinge"])
@pytest.mark.parametrize("groups", [1000, 1_000_000])
def test_candidates(machine, report, quick, groups, loss):
    random, groups = np.random.default_rng(0), groups // 100 if quick else groups
    sizes = random.integers(15, 26, groups)
    group, starts = np.repeat(np.arange(groups), sizes), np.cumsum(sizes) - sizes
    X = random.standard_normal((len(group), 16), np.float32) * np.geomspace(0.1, 10, 16, dtype="f")
    utility = X @ (random.normal(size=16) / X[:1000].std(axis=0)) + random.gumbel(size=len(X))
    chosen = utility == np.maximum.reduceat(utility, starts)[group]
    placed, trainer = machine.put(X), Trainer(loss, backend=machine.backend)

    def objective(w):
        scores = X @ w.astype(np.float32)
        scores -= np.maximum.reduceat(scores, starts)[group]
        odds = np.exp(scores)
        totals = np.add.reduceat(odds, starts)
        value = np.log(totals).sum(dtype=float) - scores[chosen].sum(dtype=float)
        return w @ w / 2 + value, w + (odds / totals[group] - chosen) @ X

    def ours():
        return trainer.fit(Candidates(placed, group), chosen)

    row = report(machine, f"candidates {loss}", f"{groups} groups of 15 to 25", ours, rows=len(X))
    row.passes, reached = trainer.report_.passes, trainer.report_.objective
    assert trainer.report_.converged
    if loss == "softmax":
        assert objective(trainer.coef_)[0] == pytest.approx(reached, rel=1e-5)

        def stop(intermediate_result):
            if intermediate_result.fun <= reached * (1 + 1e-4):
                raise StopIteration

        def in_scipy():
            options = {"jac": True, "method": "L-BFGS-B", "callback": stop, "tol": 0}
            return scipy.optimize.minimize(objective, np.zeros(16), **options)

        row.race("NumPy and SciPy, ours", lambda: (machine.best(in_scipy), ""))


@pytest.mark.parametrize("loss", ["softmax", "hinge"])
@pytest.mark.parametrize("K", [1000, 100_000])
def test_label_features(machine, report, quick, K, loss):
    """Three gradient steps, and the memory of a short fit."""
    random, xp, n, K = np.random.default_rng(0), machine.xp, 2000, 1000 if quick else K
    features, y = random.standard_normal((K, 64), np.float32) / 8, random.integers(K, size=n)
    X = features[y] @ random.standard_normal((64, 128), np.float32)
    options = {"label_features": features, "backend": machine.backend, "tol": 0}
    trainer = Trainer(loss, np.inf, solver="gd", learning_rate=0.5, max_iter=3, **options)
    row = report(machine, f"label features {loss}", f"{n}×128, K={K}", lambda: trainer.fit(X, y))
    placed, labels, phi = map(machine.put, (X, y, features))

    def steps():
        A = xp.zeros((64, 128), "float32")
        for _ in range(3):
            A -= 0.5 / n * phi.T @ plain(xp, placed, labels, phi @ A, 0, loss)[1]
        return A

    if loss == "softmax":  # the hinge's first step is all ties
        assert xp.allclose(steps(), machine.put(trainer.coef_), atol=1e-4)
    row.race("plain arrays, ours", lambda: (machine.best(steps), ""))

    solver = "auto" if loss == "softmax" else "sgd"  # for a hinge, "auto" holds n×K tables

    def short_fit():
        return Trainer(loss, solver=solver, max_iter=2, **options).fit(X, y)

    if machine.name == "gpu":
        held = machine.working_bytes(short_fit)
    else:
        tracemalloc.start()
        short_fit()
        held = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    row.notes.append(f"solver {solver} holds {held / 2**20:.0f} MiB")
