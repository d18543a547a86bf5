"""`fit_many` gives each model as `fit` would."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from gpulin import Trainer
from gpulin.fitting.many.job import Job
from gpulin.shards import relay
from tests.training.oracles import HINGES, SMOOTH, blobs, dense, documents, row_losses


@pytest.fixture
def never_alone(monkeypatch):
    monkeypatch.delattr(Job, "_alone")


def objective(model, X, y, weights):
    W, y = model.coef_.astype(np.float64), np.searchsorted(model.classes_, y)
    S, loss = dense(X) @ W.T + model.intercept_, model.loss
    if len(W) > 1:
        losses = row_losses(loss, S, y)
    else:  # as two one-vs-all columns, each with the same loss
        loss = {"softmax": "ova_logistic", "hinge": "ova_hinge"}.get(loss, loss)
        losses = row_losses(loss, np.hstack([-S, S]), y) / 2
    return (W**2).sum() / 2 + model.C * (losses * (1 if weights is None else weights)).sum()


def assert_as_alone(models, X, Y, weights=None):
    for m, model in enumerate(models):
        y, own = (A if np.ndim(A) < 2 else A[:, m] for A in (Y, weights))
        tol = model._options().tolerance
        alone = clone(model).set_params(backend="numpy", memory_limit=None, tol=tol / 10)
        least, found = alone.fit(X, y, own).report_.objective, objective(model, X, y, own)
        assert model.report_.converged and found <= least * (1 + tol)
        assert model.report_.objective == pytest.approx(found, rel=1e-4)
        assert found * (1 - model.report_.history[-1].gap) <= least * (1 + 1e-5)
        assert model.coef_.shape == alone.coef_.shape
        np.testing.assert_array_equal(model.classes_, alone.classes_)


def noisy_labels(y, models, K):
    random = np.random.default_rng(0)
    shape = (len(y), models)
    return (
        np.where(
            random.random(shape) < 0.8,
            y[:, None] + np.arange(models),
            random.integers(9, size=shape),
        )
        % K
    )


@pytest.mark.parametrize("loss", SMOOTH + HINGES)
@pytest.mark.parametrize("K", [2, 3])
@pytest.mark.parametrize("hold", [np.float32, scipy.sparse.csr_array], ids=["dense", "sparse"])
def test_every_loss_in_one_stack(trainer, never_alone, loss, K, hold):
    X, y = blobs(90)
    X, Y, weights = (
        hold(X),
        noisy_labels(y, 3, K),
        np.random.default_rng(1).integers(3, size=(90, 3)),
    )
    models = trainer(loss).fit_many(X, Y, sample_weight=weights, Cs=[0.1, 3, 1])
    assert [model.C for model in models] == [0.1, 3, 1]
    assert_as_alone(models, X, Y, weights)


@pytest.mark.parametrize("loss", SMOOTH + HINGES)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("K", [2, 3])
def test_text_by_dual_steps(never_alone, loss, intercept, K):
    X, y = documents()
    Y, weights = noisy_labels(y, 6, K), np.random.default_rng(1).integers(3, size=(len(y), 6))
    trainer = Trainer(loss, backend="numpy", fit_intercept=intercept)
    assert_as_alone(trainer.fit_many(X, Y, sample_weight=weights), X, Y, weights)


@pytest.mark.parametrize("loss", SMOOTH + HINGES)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("ways", [2, 3])
def test_few_shots_of_few_classes(trainer, never_alone, loss, intercept, ways):
    (X, y), random = blobs(400, 30, 6), np.random.default_rng(0)
    weights = np.zeros((400, 7))
    for m in range(7):
        for k in random.choice(6, ways, replace=False):
            weights[random.choice(np.flatnonzero(y == k), 5 + m % 2, replace=False), m] = 1 + k / 4
    X = (X / 3 + 1).astype(np.float32)
    models = trainer(loss, fit_intercept=intercept).fit_many(X, y, sample_weight=weights)
    assert_as_alone(models, X, y, weights)


@pytest.mark.parametrize("loss", ["softmax", "hinge"])
@pytest.mark.parametrize("limits", [{}, {"MOST_ROW_ENTRIES": 0}], ids=["passes", "sums"])
def test_a_small_stack_is_solved_on_the_host(emulator, never_alone, monkeypatch, loss, limits):
    for name, limit in {"MOST_WEIGHTS": 1 << 14, **limits}.items():
        monkeypatch.setattr(relay, name, limit)
    X, y = blobs(90)
    X, Y = X.astype(np.float16), noisy_labels(y, 4, 3)
    assert_as_alone(Trainer(loss, backend="cuda").fit_many(emulator.put(X), Y), X, Y)


@pytest.mark.parametrize("loss", ["softmax", "hinge"])
def test_streamed(trainer, never_alone, tmp_path, loss):
    X, y = blobs(1500)
    np.save(tmp_path / "X.npy", X)
    X, Y = np.load(tmp_path / "X.npy", mmap_mode="r"), noisy_labels(y, 3, 2)
    assert_as_alone(trainer(loss, memory_limit=450_000).fit_many(X, Y), X, Y)


@pytest.mark.parametrize("loss", ["softmax", "hinge", "ova_squared_hinge"])
def test_raw_features_and_rows_that_only_some_models_can_use(loss):
    X, y = load_wine(return_X_y=True)
    weights = np.ones((len(y), 4))
    X[::9], weights[::9, :3] = -9999, 0
    models = Trainer(loss).fit_many(X, y, sample_weight=weights, Cs=[1e-4, 1, 1e4, 1])
    assert_as_alone(models, X, y, weights)


def test_what_cannot_be_stacked_is_fitted_alone(trainer):
    X, y = blobs(60)
    Y = noisy_labels(y, 2, 3)
    for options in (
        {"l1_ratio": 1},
        {"loss": "hinge", "cost": 2 - 2 * np.eye(3)},
        {"loss": "perceptron"},
    ):
        for m, model in enumerate(trainer(**options).fit_many(X, Y)):
            np.testing.assert_allclose(model.coef_, trainer(**options).fit(X, Y[:, m]).coef_)


def test_each_model_has_its_own_classes_and_the_trainer_stays_unfitted():
    X, y = blobs(90)
    frame, trainer = pd.DataFrame(X, columns=list("abcde")), Trainer(class_weight="balanced")
    Y = pd.DataFrame({"kind": np.array(["x", "y", "z"])[y], "first": y == 0, "last": 7 * (y == 2)})
    for name, model in zip(Y, trainer.fit_many(frame, Y), strict=True):
        alone = clone(trainer).fit(frame, Y[name])
        assert model.classes_.tolist() == alone.classes_.tolist()
        np.testing.assert_allclose(
            model.predict_proba(frame), alone.predict_proba(frame), atol=0.01
        )
    with pytest.raises(NotFittedError):
        trainer.predict(frame)


def test_max_iter_counts_the_steps_in_the_stack():
    X, y = blobs(90)
    with pytest.warns(ConvergenceWarning, match="of model [01] did not reach"):
        models = Trainer(max_iter=2).fit_many(X, y, Cs=[100, 200])
    assert [(model.n_iter_, model.report_.converged) for model in models] == [(2, False)] * 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"Y": np.zeros((59, 2))}, r"Y must have shape \(60,\) or \(60, M\)"),
        ({"Y": pd.DataFrame({"a": [0, 1] * 30, "b": 1})}, "model 1 .column 'b'.: y has only one"),
        (
            {"Y": np.array([[0, 0], [1, np.nan]] * 30)},
            "model 1: y contains NaN or infinity in row 1",
        ),
        ({"Y": [["a", "a"], ["b", np.nan]] * 30}, "model 1: y has missing labels"),
        ({"sample_weight": np.array([[1, -1]] * 60)}, "model 1: sample_weight is negative"),
        ({"sample_weight": np.array([[1, 0]] * 60)}, "model 1: sample_weight.*zero for every row"),
        ({"sample_weight": np.ones((60, 2)), "Cs": [1, 2, 3]}, "sample_weight has 2, Cs has 3"),
        ({"Cs": [1, -1]}, "model 1: C must be positive"),
        ({"Cs": []}, "Cs must be a list"),
    ],
)
def test_bad_input_names_the_model_before_any_work(monkeypatch, change, message):
    monkeypatch.delattr(Job, "run")
    X, y = blobs(60)
    with pytest.raises(ValueError, match=message):
        Trainer().fit_many(X, **{"Y": y} | change)


@pytest.mark.parametrize("rows", [6, 60])
def test_nan_is_found_in_the_rows_in_use(trainer, rows):
    (X, y), weights = blobs(60), np.zeros((60, 10))
    for m in range(10):
        weights[(6 * m + np.arange(rows)) % 60, m] = 1
    X[44, 2] = np.nan
    with pytest.raises(ValueError, match="NaN in row 44, column 2"):
        trainer().fit_many(X, y, sample_weight=weights)


def test_an_interrupt_keeps_the_finished_models(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Job, "_on_shared_rows", interrupt)
    (X, y), trainer = blobs(90, spread=0.5), Trainer()
    with pytest.raises(KeyboardInterrupt):
        trainer.fit_many(X, y, Cs=[1, np.inf, 2])
    assert [model is not None for model in trainer.finished_] == [False, True, False]
    assert trainer.finished_[1].report_.converged
