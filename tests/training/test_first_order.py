"""Gradient descent, SGD and the perceptrons."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris, load_wine
from sklearn.exceptions import ConvergenceWarning

from gpulin import Trainer, loss_and_grad
from gpulin.backends import select
from tests.training.oracles import EVERY_LOSS, PERCEPTRONS, blobs, objective


def test_iris_has_the_textbook_weights():
    (X, y), held_out = load_iris(return_X_y=True), np.arange(150) % 5 == 4
    model = Trainer(C=np.inf, solver="gd", learning_rate=0.01, max_iter=2**17, tol=0)
    model.fit(X[~held_out], y[~held_out])
    assert model.score(X[held_out], y[held_out]) == pytest.approx(29 / 30)
    assert_allclose(model.coef_[2], [-2.82074, -3.59078, 5.18682, 5.88503], atol=1e-5)
    assert_allclose(model.intercept_, [0.83055, 3.10272, -3.93327], atol=1e-5)


@pytest.mark.parametrize("solver", ["gd", "sgd"])
@pytest.mark.parametrize("loss", ["softmax", "hinge", "ova_squared_hinge"])
def test_the_rate_applies_to_the_gradient_of_the_mean(trainer, loss, solver):
    (X, y), weights = blobs(20), np.linspace(0, 3, 20)
    W, b = np.zeros((3, 5)), np.zeros(3)
    for _ in range(3):
        _, dW, db = loss_and_grad(X, y, W, b, loss=loss, sample_weight=weights)
        W, b = W - 0.1 * (W / 2 + dW) / weights.sum(), b - 0.1 * db / weights.sum()
    options = {"learning_rate": 0.1, "batch_size": 20, "max_iter": 3, "tol": 0}
    model = trainer(loss, C=2, solver=solver, **options).fit(X, y, weights)
    assert_allclose(model.coef_, W, atol=1e-12)
    assert_allclose(model.intercept_, b, atol=1e-12)


def test_gradient_descent_converges_only_when_it_has():
    X, y = blobs(100)
    model = Trainer(solver="gd", C=0.1).fit(X, y)
    assert objective(model, X, y) <= Trainer(C=0.1).fit(X, y).report_.objective * (1 + 1e-4)
    with pytest.warns(ConvergenceWarning):
        Trainer(solver="gd", learning_rate=1e-9, max_iter=100).fit(X, y)


def test_a_step_that_diverges_is_an_error():
    with pytest.raises(ValueError, match=r"diverged: learning_rate=1000\.0"):
        Trainer("ova_squared_hinge", solver="gd", learning_rate=1e3).fit(*blobs(50))


@pytest.mark.parametrize("loss", [loss for loss in EVERY_LOSS if loss not in PERCEPTRONS])
def test_the_default_sgd_step_works_on_raw_features(trainer, loss):
    X, y = load_wine(return_X_y=True)
    assert trainer(loss, solver="sgd", max_iter=8, tol=0).fit(X, y).score(X, y) > 0.93


@pytest.mark.parametrize("loss", PERCEPTRONS)
def test_a_perceptron_separates_separable_data(trainer, loss):
    X, y = blobs(90, spread=4)
    model = trainer(loss).fit(X, y)
    assert model.report_.converged and (model.margins(X, y) > 0).all()


def test_a_perceptron_whose_updates_cancel_has_not_converged():
    X, y = np.array([[0.0, 0], [1, 1], [0, 1], [1, 0]]), [0, 0, 1, 1]
    assert not Trainer("perceptron", batch_size=4).fit(X, y).report_.converged


@pytest.mark.parametrize("average", [False, True])
def test_single_rows_follow_the_textbook_perceptron(trainer, average):
    X, y = blobs(12)
    W, history, model = (
        np.zeros((3, 5)),
        [],
        trainer("perceptron", fit_intercept=False, average=average),
    )
    for x, label in zip(X, y, strict=True):
        rival = np.argmax(np.where(np.arange(3) == label, -np.inf, W @ x))
        if W[rival] @ x >= W[label] @ x:
            W = W + np.outer(np.eye(3)[label] - np.eye(3)[rival], x)
        history.append(W)
        model.partial_fit(x[None], [label], classes=[0, 1, 2])
    assert_allclose(model.coef_, np.mean(history, axis=0) if average else W, atol=1e-12)


def test_the_seed_sets_the_order():
    X, y = blobs(100)
    fits = [
        Trainer(solver="sgd", max_iter=1, tol=0, random_state=seed).fit(X, y) for seed in (1, 1, 2)
    ]
    assert_array_equal(fits[0].coef_, fits[1].coef_)
    assert not np.array_equal(fits[0].coef_, fits[2].coef_)


def test_partial_fit_refuses_a_new_label_and_keeps_its_place():
    X, y = blobs(60)
    model, straight = Trainer().partial_fit(X, y), Trainer().partial_fit(X, y).partial_fit(X, y)
    with pytest.raises(ValueError, match=r"label 3 in row \d+"):
        model.partial_fit(X, y + 1)
    assert_array_equal(model.partial_fit(X, y).coef_, straight.coef_)


@pytest.mark.parametrize("l1_ratio", [0.0, 0.5])
def test_the_trial_for_convergence_works_on_many_rows(l1_ratio):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = Trainer(solver="gd", l1_ratio=l1_ratio, max_iter=3).fit(*blobs(20_000))
    assert model.n_iter_ == 3


@pytest.mark.parametrize("options", [{"solver": "sgd"}, {"loss": "perceptron"}])
def test_auto_keeps_small_batches_on_the_cpu(emulator, monkeypatch, options):
    monkeypatch.setattr(select, "WORTH_A_GPU", 0)
    (X, y), online = blobs(40), Trainer(max_iter=2, tol=0, **options)
    assert Trainer().fit(X, y).report_.backend == "cuda"
    assert online.fit(X, y).report_.backend == "numpy"
    assert online.fit(emulator.put(X), y).report_.backend == "cuda"
