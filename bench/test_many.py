"""Many models on one X, against a loop over scikit-learn's defaults and over our own fits."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from bench.datasets import embeddings, load
from bench.peers.fits import at_best_threads
from gpulin import Trainer


@pytest.fixture(params=["banking77", "embeddings"])
def data(request, quick):
    if request.param == "embeddings":
        return request.param, *embeddings(1000 if quick else 20_000, 768, 50)
    X, y, *_ = load(request.param, request.config.getoption("--data"), quick)
    return request.param, X, np.unique(y, return_inverse=True)[1]


def objective(model, X, y):
    """Of a logistic model at C = 1."""
    chances = model.predict_log_proba(X.astype(np.float64))
    own = chances[np.arange(len(y)), np.searchsorted(model.classes_, y)]
    return (model.coef_.astype(np.float64) ** 2).sum() / 2 - own.sum()


def race(machine, report, job, name, together, tasks):
    row = report(machine, job, name, together)
    row.passes, theirs = max(model.report_.passes for model in together()), []

    def loop(estimator):
        theirs[:] = [estimator().fit(X, y) for X, y in tasks]

    row.others["our own loop"] = machine.best(lambda: loop(Trainer))
    row.race("scikit-learn", lambda: at_best_threads(machine, lambda: loop(LogisticRegression)))
    pairs = zip(together(), theirs, tasks, strict=True)
    ratios = [objective(ours, *task) / objective(peer, *task) for ours, peer, task in pairs]
    row.notes.append(f"our F over theirs: mean {np.mean(ratios):.6f}, most {max(ratios):.6f}")
    assert max(ratios) <= 1 + 1e-4


@pytest.mark.parametrize("concept", ["one class", "half the classes"])
def test_fifty_probes(machine, report, data, concept):
    (name, X, y), trainer = data, Trainer(backend=machine.backend)
    halves = np.random.default_rng(0).random((y.max() + 1, 50)) < 0.5
    Y = y[:, None] == np.arange(50) if concept == "one class" else halves[y]
    tasks = [(X, column) for column in Y.T]
    race(machine, report, "50 probes", f"{name}, {concept}", lambda: trainer.fit_many(X, Y), tasks)


def test_few_shots(machine, report, data):
    (name, X, y), trainer = data, Trainer(backend=machine.backend)
    random, weights = np.random.default_rng(0), np.zeros((len(y), 200))
    for column in weights.T:
        for label in random.choice(y.max() + 1, 5, replace=False):
            column[random.choice(np.flatnonzero(y == label), 5, replace=False)] = 1

    def together():
        return trainer.fit_many(X, y, sample_weight=weights)

    tasks = [(X[column > 0], y[column > 0]) for column in weights.T]
    race(machine, report, "200 five-way, five-shot", name, together, tasks)


@pytest.mark.filterwarnings("ignore:the best C")
@pytest.mark.parametrize("classes", ["all", "two"])
def test_ten_values_on_five_folds(machine, report, data, classes):
    name, X, y = data
    y = y if classes == "all" else y % 2
    trainer = Trainer(C=np.logspace(-2, 4, 10), backend=machine.backend)
    row = report(
        machine, "10 values of C, 5 folds", f"{name}, {classes}", lambda: trainer.fit(X, y)
    )
    row.passes = trainer.report_.passes
