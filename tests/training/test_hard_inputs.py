"""Small inputs that each stand for a kind of trouble."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score

from gpulin import Candidates, Trainer
from gpulin.objective import tables
from tests.scaling.support import blobs
from tests.training.judge import Judge
from tests.training.oracles import HINGES, SMOOTH

PENALISED = [{"loss": loss} for loss in SMOOTH + HINGES] + [{"l1_ratio": 1.0}]


def table(n=1000):
    """Twenty one-hot columns and a day of the week, with three classes that depend on both."""
    random = np.random.default_rng(0)
    X = np.c_[np.eye(20)[random.integers(20, size=n)], random.integers(7, size=n)]
    scores = X[:, :20] @ random.normal(size=(20, 3)) + np.outer(X[:, 20] - 3, [-1, 0, 1])
    return X, (scores + random.gumbel(size=(n, 3))).argmax(axis=1)


def assert_minimal(model, X, y, weights=None):
    judge = Judge(X, y, weights, model.loss, model.C, model.fit_intercept, model.l1_ratio)
    W = judge.weights_of(model)
    assert model.report_.converged
    with np.errstate(all="ignore"):
        least = min(judge.least(W, 1e-2), judge.least(0 * W, 1.0))
    assert least >= judge.objective(W) * (1 - (1e-3 if model.loss in HINGES else 1e-4))


@pytest.mark.parametrize("options", PENALISED, ids=str)
@pytest.mark.parametrize("trouble", ["date", "sentinels"])
def test_a_sparse_table_with_a_raw_column_reaches_the_minimum(device, trouble, options):
    X, y = table(1000 if device.name == "numpy" else 200)
    if trouble == "date":
        X[:, 20] += 20240101
    else:
        X[[5, 50, 150], 20] = 99999999
    model = Trainer(backend=device.backend_name, **options).fit(scipy.sparse.csr_array(X), y)
    assert_minimal(model, X, y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_one_enormous_cell_is_never_a_false_minimum(device, dtype):
    X, y = blobs(300)
    without = Trainer().fit(X[1:], y[1:]).report_.objective
    X[0, 0] = 3e38
    # The row can be put right by its own weight's sign, or else by giving that weight up.
    at_most = Trainer().fit(X[:, 1:], y).report_.objective
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = Trainer(backend=device.backend_name).fit(X.astype(dtype), y)
    assert np.isfinite(model.coef_).all() and model.report_.converged == (not caught)
    if model.report_.converged:
        assert without * (1 - 1e-4) <= model.report_.objective <= at_most
        assert_minimal(model, X.astype(dtype).astype(float), y)


@pytest.mark.parametrize("loss", ["softmax", "ova_squared_hinge"])
def test_wide_and_large_rows_are_separated_quickly(device, loss):
    X, y = np.random.default_rng(0).lognormal(size=(40, 600)) * 1e5, np.arange(40) % 3
    model = Trainer(loss, backend=device.backend_name).fit(X, y)
    assert model.report_.converged and model.score(X, y) == 1 and model.n_iter_ < 200


@pytest.mark.parametrize("loss", ["softmax", "hinge"])
def test_rows_of_no_weight_change_nothing(device, loss):
    X, y = load_breast_cancer(return_X_y=True)
    kept = np.random.default_rng(0).random(len(y)) > 0.6
    trainer = Trainer(loss, backend=device.backend_name)
    alone = trainer.fit(X[kept], y[kept]).coef_
    X[~kept] = -9999
    assert_allclose(trainer.fit(X, y, kept * 1.0).coef_, alone, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("loss", SMOOTH)
def test_a_fit_too_large_to_keep_its_curvature_is_as_good(monkeypatch, loss):
    monkeypatch.setattr(tables, "MOST_STORED_SCORES", 0)
    X, y = table()
    X[:, 20] = X[:, 20] * 1000 + 20240101
    assert_minimal(Trainer(loss, backend="numpy").fit(scipy.sparse.csr_array(X), y), X, y)


@pytest.mark.parametrize("loss", [*HINGES, "ova_squared_hinge"])
def test_features_that_all_but_vanish_give_a_finite_model(device, loss):
    X, y = np.zeros((30, 4)), np.arange(30) % 3
    X[0] = 2e-200
    model = Trainer(loss, backend=device.backend_name).fit(X, y)
    assert model.report_.converged and np.abs(model.coef_).max() < 1e-100


def test_a_column_without_a_finite_optimum_is_named(device):
    X, y = blobs(300, K=2)
    frame = pd.DataFrame(X / 3 + np.random.default_rng(1).normal(size=X.shape)).add_prefix("x")
    frame["flag"] = ((y == 1) & (np.arange(300) < 40)) * 1.0
    with pytest.warns(ConvergenceWarning, match="weights of column 'flag' have no finite optimum"):
        model = Trainer(C=np.inf, backend=device.backend_name).fit(frame, y)
    assert not model.report_.converged and model.report_.stop_reason.startswith("no optimum")


def test_a_column_that_is_constant_in_each_group_is_named_and_left_out(device):
    random = np.random.default_rng(0)
    X, groups = random.normal(size=(600, 3)), np.arange(600) // 4
    utility = (X @ [1, -1, 0.5] + random.gumbel(size=600)).reshape(-1, 4)
    chosen = (utility == utility.max(axis=1, keepdims=True)).ravel()
    trainer = Trainer(C=np.inf, backend=device.backend_name)
    plain = trainer.fit(Candidates(X, groups), chosen)
    assert plain.report_.stop_reason.startswith("tolerance, nearby")
    expected = plain.coef_
    with pytest.warns(UserWarning, match="column 3 can have no effect"):
        trainer.fit(Candidates(np.c_[X, groups % 5 + 1], groups), chosen)
    assert trainer.coef_[3] == 0
    assert_allclose(trainer.coef_[:3], expected, rtol=1e-3)


def test_a_perceptron_is_averaged_unless_it_separates(device):
    X, y = blobs(300)
    options = {"loss": "perceptron", "backend": device.backend_name, "max_iter": 3, "tol": 0}
    default, averaged = (Trainer(average=a, **options).fit(X, y) for a in (None, True))
    assert_array_equal(default.coef_, averaged.coef_)
    apart = X + 9 * np.eye(5)[y]
    default, last = (Trainer(average=a, **options).fit(apart, y) for a in (None, False))
    assert default.report_.converged and default.score(apart, y) == 1
    assert_array_equal(default.coef_, last.coef_)


def test_hashed_features_are_budgeted_by_the_columns_in_use(device):
    random, (n, d) = np.random.default_rng(0), (200, 2**22)
    y = np.arange(n) % 4
    columns = np.sort(random.integers(d, size=(4, 5)))[y]
    X = scipy.sparse.csr_array((np.ones(5 * n), columns.ravel(), np.arange(n + 1) * 5), (n, d))
    model = Trainer(backend=device.backend_name, memory_limit=50_000_000).fit(X, y)
    assert model.report_.converged and model.coef_.shape == (4, d)
    assert np.flatnonzero(model.coef_.any(axis=0)).tolist() == np.unique(columns).tolist()


def test_a_sweep_whose_accuracies_all_tie_still_ranks():
    random = np.random.default_rng(0)
    X = random.normal(size=(4000, 5))
    y = random.random(4000) < 0.02 * np.exp(0.7 * X[:, 0])
    model = Trainer(l1_ratio=1, scoring="accuracy", backend="numpy").fit_path(
        X, y, np.geomspace(1e-4, 10, 6), cv=3
    )
    assert np.ptp(model.path_.scores) == 0
    assert roc_auc_score(y, model.decision_function(X)) > 0.65
