"""Whole fits with default options, against each peer's time to the same objective."""

import warnings

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Perceptron, SGDClassifier

from bench.datasets import DENSE, SOFTMAX_C, SPARSE, correlated, load
from bench.peers.fits import quickest, solvers, torch_lbfgs
from gpulin import Trainer, loss_and_grad


@pytest.fixture
def data(request, quick, name):
    X, y, X_test, y_test = load(name, request.config.getoption("--data"), quick)
    classes, y = np.unique(y, return_inverse=True)
    return X, y, X_test, np.searchsorted(classes, y_test)


def timed_fit(machine, report, group, name, trainer, X, y):
    """Checks the fit against a tighter one. Returns its row, and the objective to be reached."""
    tol, exact = 1e-3 if trainer.loss in ("hinge", "ova_hinge") else 1e-4, X.astype(np.float64)

    def objective(W, b):
        W, ratio = W.astype(np.float64), trainer.l1_ratio
        penalty = (1 - ratio) / 2 * (W**2).sum() + ratio * np.abs(W).sum()
        return penalty + trainer.C * loss_and_grad(exact, y, W, b, loss=trainer.loss)[0]

    placed = machine.put(X), machine.put(y)
    tight = Trainer(**trainer.get_params() | {"tol": tol / 10}).fit(*placed)
    target = objective(tight.coef_, tight.intercept_) * (1 + tol)
    row = report(machine, group, name, lambda: trainer.fit(*placed), rows=len(y))
    assert trainer.report_.converged and objective(trainer.coef_, trainer.intercept_) <= target
    row.passes = trainer.report_.passes
    row.notes.append(f"F = {trainer.report_.objective:.8g}")
    return row, target, lambda W, b: objective(W, b) <= target


@pytest.mark.parametrize(
    "loss", ["softmax", "hinge", "ova_logistic", "ova_hinge", "ova_squared_hinge"]
)
@pytest.mark.parametrize("name", DENSE + SPARSE)
def test_fit_cpu(cpu, report, limit, data, name, loss):
    (X, y, _, _), C = data, SOFTMAX_C.get(name, 1.0) if loss == "softmax" else 1.0
    trainer = Trainer(loss, C, backend="numpy", fit_intercept=loss == "softmax")
    row, _, reaches = timed_fit(cpu, report, f"fit {loss}", name, trainer, X, y)
    if name in SPARSE:
        X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    peer = "scikit-learn" if loss == "softmax" else "LIBLINEAR"
    row.race(peer, lambda: quickest(solvers(loss, C, X, y.max() + 1), X, y, reaches, limit))


@pytest.mark.parametrize("loss", ["softmax", "hinge"])
@pytest.mark.parametrize("name", ["digits", "fashion", "banking77", "million", "pos"])
def test_fit_gpu(gpu, report, limit, data, name, loss):
    (X, y, _, _), C = data, SOFTMAX_C.get(name, 1.0) if loss == "softmax" else 1.0
    row, target, _ = timed_fit(
        gpu, report, f"fit {loss}", name, Trainer(loss, C, backend="cuda"), X, y
    )
    if loss == "softmax" and name not in SPARSE:
        placed = gpu.put(X), gpu.put(y)
        row.race("PyTorch L-BFGS", lambda: torch_lbfgs(*placed, y.max() + 1, C, target, limit))


@pytest.mark.parametrize("name", ["digits", "letter"])
def test_elastic_net_cpu(cpu, report, limit, data, name):
    (X, y, _, _), trainer = data, Trainer(l1_ratio=0.5, backend="numpy")
    row, _, reaches = timed_fit(cpu, report, "elastic net", name, trainer, X, y)
    candidates = solvers("softmax", 1.0, X, y.max() + 1, l1_ratio=0.5)
    row.race("scikit-learn", lambda: quickest(candidates, X, y, reaches, limit))


@pytest.mark.filterwarnings("ignore:the best C")
@pytest.mark.parametrize("loss", ["softmax", "hinge"])
@pytest.mark.parametrize("name", ["digits", "letter", "satellite", "banking77"])
def test_path(machine, report, data, name, loss):
    (X, y, *held_out), Cs = data, np.logspace(-3, 3 if loss == "softmax" else 1, 20)
    trainer, scores = Trainer(loss, backend=machine.backend), {}
    row = report(
        machine, f"path {loss}", name, lambda: trainer.fit_path(X, y, Cs, validation=held_out)
    )

    def cold():
        for C in Cs:
            scores[C] = Trainer(loss, C, backend=machine.backend).fit(X, y).score(*held_out)

    row.passes, row.peers["our 20 cold fits"] = trainer.report_.passes, machine.seconds(cold)
    difference = np.abs(trainer.path_.scores - list(scores.values())).max()
    row.notes.append(f"scores differ by at most {difference:.4f}")
    assert difference < 0.02


@pytest.mark.parametrize("loss", ["perceptron", "ova_perceptron", "sgd"])
@pytest.mark.parametrize("name", DENSE + SPARSE)
def test_online_cpu(cpu, report, data, name, loss):
    """Time to the held-out accuracy of scikit-learn's default fit, less half a point."""
    X, y, *held_out = data
    if name in SPARSE:
        for matrix in (X, held_out[0]):
            matrix.indices, matrix.indptr = (
                matrix.indices.astype(np.int32),
                matrix.indptr.astype(np.int32),
            )
    peer = SGDClassifier("log_loss", random_state=0) if loss == "sgd" else Perceptron()
    peer.set_params(n_jobs=-1, max_iter=30)
    options = {"solver": "sgd"} if loss == "sgd" else {"loss": loss, "average": True}
    ours = Trainer(backend="numpy", tol=0, **options)

    def fewest_passes(estimator):
        for passes in (1, 2, 3, 5, 8, 13, 21, 30):
            if estimator.set_params(max_iter=passes).fit(X, y).score(*held_out) >= goal:
                break
        return estimator

    with warnings.catch_warnings(action="ignore"):
        goal = peer.fit(X, y).score(*held_out) - 0.005
        ours, peer = fewest_passes(ours), fewest_passes(peer)
        row = report(cpu, f"fit {loss}", name, lambda: ours.fit(X, y), passes=ours.n_iter_)
        row.race(
            "scikit-learn", lambda: (cpu.best(lambda: peer.fit(X, y)), f"{peer.n_iter_} passes")
        )
    row.notes.append(f"accuracy {ours.score(*held_out):.3f} for a goal of {goal:.3f}")


@pytest.mark.parametrize("loss", ["softmax", "hinge"])
@pytest.mark.parametrize(("d", "K"), [(4, 3), (20, 2), (64, 10)])
def test_hundred_rows_cpu(cpu, report, loss, d, K):
    X, y = correlated(100, d, K)
    X, trainer = X.astype(np.float64), Trainer(loss)
    assert trainer.fit(X, y).report_.converged
    report(cpu, f"small {loss}", f"100×{d}, K={K}", lambda: trainer.fit(X, y))


@pytest.mark.parametrize("method", ["predict", "predict_proba"])
@pytest.mark.parametrize("n", [1, 1_000_000])
def test_prediction_cpu(cpu, report, n, method):
    X, y = correlated(max(n, 2000), 64)
    ours, peer = Trainer().fit(X[:2000], y[:2000]), LogisticRegression()
    peer.coef_, peer.intercept_, peer.classes_ = ours.coef_, ours.intercept_, ours.classes_
    calls = [
        lambda estimator=estimator: getattr(estimator, method)(X[:n]) for estimator in (ours, peer)
    ]
    assert np.isclose(calls[0](), calls[1](), atol=1e-5).mean() > 0.9999
    row = report(cpu, method, f"{n}×64, K=10", calls[0], rows=n)
    row.race("scikit-learn", lambda: (cpu.best(calls[1]), ""))
