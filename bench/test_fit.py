"""Whole fits with default options, against each peer's time to the same objective."""

import warnings
from functools import partial

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, SGDClassifier

from bench.datasets import DENSE, REAL_SPARSE, SPARSE, correlated, embeddings, load, usual_C
from bench.peers.fits import at_best_threads, peers, quickest, torch_lbfgs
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


def raced_fit(cpu, report, limit, group, name, trainer, X, y):
    """Each peer is stopped once it has taken the time of the quickest so far."""
    row, _, reaches = timed_fit(cpu, report, group, name, trainer, X, y)
    rivals = peers(trainer.loss, trainer.C, X, y.max() + 1, trainer.l1_ratio, trainer.fit_intercept)
    for peer, solvers in rivals.items():
        row.race(peer, partial(quickest, solvers, X, y, reaches, min([limit, *row.peers.values()])))
    return row


@pytest.mark.parametrize(
    "loss", ["softmax", "hinge", "ova_logistic", "ova_hinge", "ova_squared_hinge"]
)
@pytest.mark.parametrize("name", DENSE + SPARSE)
def test_fit_cpu(cpu, report, limit, data, name, loss):
    """LIBLINEAR would penalise an intercept, and on sparse X one slows scikit-learn far more."""
    (X, y, _, _), intercept = data, loss == "softmax" and name in DENSE
    trainer = Trainer(loss, usual_C(name, loss), backend="numpy", fit_intercept=intercept)
    kind = "sparse" if name in REAL_SPARSE else loss
    row = raced_fit(cpu, report, limit, f"fit {kind}", f"{name} {loss}", trainer, X, y)
    if name in SPARSE:
        trainer.set_params(fit_intercept=True)
        row.others["ours with an intercept"] = cpu.best(lambda: trainer.fit(X, y))


@pytest.mark.parametrize(
    ("loss", "C"),
    [*(("softmax", C) for C in (1, 10, 100, 1000)), *(("hinge", C) for C in (1, 10, 100))],
)
@pytest.mark.parametrize("name", ["banking77"])
def test_range_of_C_cpu(cpu, report, limit, data, name, loss, C):
    trainer = Trainer(loss, C, backend="numpy", fit_intercept=loss == "softmax")
    raced_fit(cpu, report, limit, "range of C", f"{name} {loss} C={C}", trainer, *data[:2])


@pytest.mark.parametrize("name", ["news20"])
def test_l1_cpu(cpu, report, limit, data, name):
    trainer = Trainer("ova_squared_hinge", l1_ratio=1, backend="numpy", fit_intercept=False)
    raced_fit(cpu, report, limit, "L1", name, trainer, *data[:2])


@pytest.mark.parametrize(
    ("n", "d", "K"), [(25, 384, 5), (300, 384, 2), (300, 384, 77), (500, 1024, 2), (2000, 1024, 2)]
)
def test_probe_cpu(cpu, report, n, d, K):
    """Against scikit-learn's defaults, which stop further from the minimum."""
    X, y = embeddings(n, d, K)
    ours, peer = Trainer(backend="numpy"), LogisticRegression()
    row = report(cpu, "probe", f"{n}×{d}, K={K}", lambda: ours.fit(X, y))
    row.race("scikit-learn", lambda: at_best_threads(cpu, lambda: peer.fit(X, y)))
    assert ours.report_.converged


@pytest.mark.parametrize("loss", ["softmax", "hinge"])
@pytest.mark.parametrize("name", ["digits", "fashion", "banking77", "million", "pos"])
def test_fit_gpu(gpu, report, limit, data, name, loss):
    (X, y, _, _), C = data, usual_C(name, loss)
    row, target, _ = timed_fit(
        gpu, report, f"fit {loss}", name, Trainer(loss, C, backend="cuda"), X, y
    )
    if loss == "softmax" and name not in SPARSE:
        placed = gpu.put(X), gpu.put(y)
        row.race("PyTorch L-BFGS", lambda: torch_lbfgs(*placed, y.max() + 1, C, target, limit))


@pytest.mark.parametrize("name", ["digits", "letter"])
def test_elastic_net_cpu(cpu, report, limit, data, name):
    trainer = Trainer(l1_ratio=0.5, backend="numpy")
    raced_fit(cpu, report, limit, "elastic net", name, trainer, *data[:2])


@pytest.mark.filterwarnings("ignore:the best C")
@pytest.mark.parametrize("loss", ["softmax", "hinge"])
@pytest.mark.parametrize("name", ["digits", "letter", "satellite", "banking77"])
def test_path(machine, report, data, name, loss):
    (X, y, *held_out), Cs = data, np.logspace(-3, 3 if loss == "softmax" else 1, 20)
    trainer, scores = Trainer(loss, scoring="accuracy", backend=machine.backend), {}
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
    peer = SGDClassifier("log_loss", random_state=0)
    if loss != "sgd":  # `Perceptron`, but averaged as ours is
        textbook = {"penalty": None, "learning_rate": "constant", "eta0": 1}
        peer.set_params(loss="perceptron", average=True, **textbook)
    peer.set_params(n_jobs=-1, max_iter=30)
    options = {"solver": "sgd"} if loss == "sgd" else {"loss": loss, "average": True}
    ours = Trainer(backend="numpy", tol=0, **options)

    def fewest_passes(estimator):
        for passes in (1, 2, 3, 4, 5, 6, 8, 13, 21, 30):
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
