"""Default fits end within `tol` of minima that other solvers find."""

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC, LinearSVC

from gpulin import Trainer, loss_and_grad
from gpulin.preconditioners import ladder
from tests.training.oracles import (
    HARD_KINDS,
    HINGES,
    SMOOTH,
    blobs,
    hard_problem,
    hinge_minimum,
    objective,
    softmax_minimum,
)

EVERY_C = [1e-4, 1e-2, 1, 1e2, 1e4]
with_and_without_intercept = pytest.mark.parametrize("intercept", [True, False])


def assert_within(model, X, y, minimum, tol):
    assert model.report_.converged
    assert minimum * (1 - 1e-5) <= objective(model, X, y) <= minimum * (1 + tol)


@with_and_without_intercept
@pytest.mark.parametrize("kind", HARD_KINDS)
def test_softmax(kind, intercept):
    X, y = hard_problem(kind, 30 if kind == "wide" else 400, 12, 4)
    for C in EVERY_C:
        minimum = softmax_minimum(X, y, C, intercept)
        for dtype in (np.float64, np.float32):
            model = Trainer(C=C, fit_intercept=intercept).fit(X.astype(dtype), y)
            assert_within(model, X, y, minimum, 1e-4)


@with_and_without_intercept
@pytest.mark.parametrize("kind", HARD_KINDS)
@pytest.mark.parametrize("loss", HINGES)
def test_hinges(loss, kind, intercept):
    X, y = hard_problem(kind, 20 if kind == "wide" else 70, 5, 3)
    for C in EVERY_C:
        minimum = hinge_minimum(loss, X, y, C, intercept)
        for dtype in (np.float64, np.float32):
            model = Trainer(loss, C, fit_intercept=intercept).fit(X.astype(dtype), y)
            assert_within(model, X, y, minimum, 1e-3)
            assert all(
                s.objective * (1 - s.gap) <= minimum * 1.00001 for s in model.report_.history
            )


@pytest.mark.parametrize("kind", ["Diagonal", "Pooled", "PerClass", "Full", "LowRank"])
@with_and_without_intercept
@pytest.mark.parametrize("loss", ["softmax", "hinge"])
def test_each_preconditioner_alone_gets_there(trainer, monkeypatch, loss, intercept, kind):
    X, y = hard_problem("clusters", 40, 70 if kind in ("Pooled", "LowRank") else 6, 4)
    every_offer, used = ladder.offers, set()

    def only_this(hessian):
        kinds = [ladder.DIAGONAL, ladder.POOLED, ladder.PER_CLASS, *ladder.EXACT]
        (chosen,) = (k for k in kinds if type(k).__name__ == kind)
        used.add(chosen.seconds(hessian) < np.inf)
        return (
            [ladder.Offer(chosen, 1e-5, chosen in ladder.EXACT)]
            if True in used
            else every_offer(hessian)
        )

    monkeypatch.setattr(ladder, "offers", only_this)
    tol = 1e-4 if loss == "softmax" else 1e-3
    model = trainer(loss, fit_intercept=intercept, tol=tol).fit(X, y)
    arguments = (X, y, 1.0, intercept)
    minimum = softmax_minimum(*arguments) if loss == "softmax" else hinge_minimum(loss, *arguments)
    assert_within(model, X, y, minimum, tol)
    assert True in used


@pytest.mark.parametrize("C", [1e-2, 1e2])
def test_separate_clusters_of_classes_do_not_stop_a_large_fit_early(C):
    X, y = hard_problem("clusters", 1500, 60, 10)
    assert_within(Trainer(C=C).fit(np.float32(X), y), X, y, softmax_minimum(X, y, C, True), 1e-4)


def test_a_larger_hinge_with_costs(trainer):
    X, y = blobs(320, 4)
    cost = np.array([[0, 10, 50], [0, 0, 20], [30, 5, 0.0]])
    model = trainer("hinge", cost=cost).fit(X, y)
    assert_within(model, X, y, hinge_minimum("hinge", X, y, 1.0, True, cost), 1e-3)


def test_a_hinge_without_a_penalty_is_a_linear_programme():
    X, y = blobs(80, 3, 2)
    signed = (2 * y - 1)[:, None] * np.c_[X, np.ones(80)]
    bounds = [(None, None)] * 4 + [(0, None)] * 80
    least = scipy.optimize.linprog(
        [0] * 4 + [1] * 80, -np.c_[signed, np.eye(80)], -np.ones(80), bounds=bounds
    )
    model = Trainer("hinge", C=np.inf).fit(X, y)
    assert model.report_.objective == pytest.approx(least.fun, rel=1e-3)


@pytest.mark.parametrize("loss", ["ova_hinge", "ova_squared_hinge"])
@pytest.mark.parametrize("K", [2, 4])
def test_one_vs_all_is_liblinear(trainer, loss, K):
    X, y = blobs(120, 6, K)
    peer = LinearSVC(loss=loss[4:], fit_intercept=False, tol=1e-9, max_iter=10**6).fit(X, y)
    assert_allclose(
        trainer(loss, fit_intercept=False, tol=1e-9).fit(X, y).coef_, peer.coef_, atol=1e-4
    )


@pytest.mark.parametrize("loss", ["softmax", "ova_logistic", "hinge"])
def test_two_classes_give_the_binary_model_at_the_same_C(trainer, loss):
    X, y = blobs(90, 4, 2, spread=0.5)
    peer = (
        SVC(C=0.3, kernel="linear", tol=1e-9)
        if loss == "hinge"
        else LogisticRegression(C=0.3, tol=1e-10)
    )
    model, peer = trainer(loss, C=0.3, tol=1e-10).fit(X, y), peer.fit(X, y)
    assert_allclose(model.coef_, peer.coef_, atol=1e-4, strict=True)
    assert_allclose(model.decision_function(X), peer.decision_function(X), atol=1e-3, strict=True)


@pytest.mark.parametrize("ratio", [0.5, 1.0])
@pytest.mark.parametrize("loss", SMOOTH)
def test_l1_meets_its_optimality_conditions_with_exact_zeros(trainer, loss, ratio):
    X, y = hard_problem("repeated", 100, 12, 3)
    model = trainer(loss, C=0.05, l1_ratio=ratio, tol=1e-10).fit(X, y)
    _, dW, db = loss_and_grad(X, y, model.coef_, model.intercept_, loss=loss)
    pull, zero = 0.05 * dW + (1 - ratio) * model.coef_, model.coef_ == 0
    assert 0.2 < zero.mean() < 1 and np.abs(pull[zero]).max() <= ratio + 1e-3
    assert_allclose(pull[~zero], -ratio * np.sign(model.coef_[~zero]), atol=1e-3)
    assert_allclose(db, 0, atol=1e-2)
    default = trainer(loss, C=0.05, l1_ratio=ratio).fit(np.float32(X), y)
    assert_within(default, X, y, objective(model, X, y), 1e-4)


def test_millions_of_sparse_features_are_never_made_dense():
    random = np.random.default_rng(0)
    y = random.integers(3, size=600)
    columns = np.c_[y, random.integers(3, 2_000_000, size=(600, 2))].ravel()
    X = scipy.sparse.csr_array(
        (np.ones(1800, np.float32), columns, np.arange(601) * 3), (600, 2_000_000)
    )
    assert Trainer().fit(X, y).score(X, y) == Trainer("perceptron").fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("loss", ["softmax", "hinge"])
def test_running_out_of_iterations_is_not_convergence(trainer, loss):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = trainer(loss, max_iter=2).fit(*blobs(100))
    assert not model.report_.converged and model.n_iter_ == 2


def test_a_warm_start_saves_passes(trainer):
    X, y = hard_problem("raw", 400, 12, 4)
    model = trainer(warm_start=True).fit(X, y)
    cold = model.report_
    assert model.fit(X, y).report_.passes < cold.passes / 2
    assert model.report_.objective == pytest.approx(cold.objective, rel=1e-4)
    with pytest.raises(ValueError, match="warm_start=False"):
        model.fit(X[:, 1:], y)


@pytest.mark.filterwarnings("ignore:the best C")
@pytest.mark.parametrize("loss", ["softmax", "hinge"])
def test_a_path_scores_as_cold_fits_do(trainer, loss):
    (X, y), Cs = blobs(300, 30, spread=0.25), [10.0, 1e-3, 1e-6, 0.1]
    weights = np.where(y[:60] == 0, 3.0, 1.0)
    model = trainer(loss, tol=1e-7, scoring="accuracy")
    model.fit_path(X[:60], y[:60], Cs, validation=(X[60:], y[60:]), sample_weight=weights)
    cold = [trainer(loss, C, tol=1e-7).fit(X[:60], y[:60], weights) for C in Cs]
    assert_allclose(model.path_.scores, [fit.score(X[60:], y[60:]) for fit in cold])
    assert_array_equal(model.path_.Cs, Cs)
    assert_allclose(model.coef_, cold[Cs.index(model.C_)].coef_, atol=2e-3)


def test_a_path_by_folds_warns_at_its_edge():
    from sklearn.model_selection import cross_val_score

    X, y = blobs(100)
    y[y == 2] = np.where(np.arange((y == 2).sum()) % 2, 0, 2)
    with pytest.warns(UserWarning, match="edge of Cs; try larger"):
        model = Trainer(scoring="accuracy").fit_path(X, y, [1e-5, 1e-1])
    assert model.C_ == 1e-1
    assert model.path_.scores[1] == pytest.approx(cross_val_score(Trainer(C=0.1), X, y).mean())


def test_a_stiff_squared_hinge_with_more_features_than_rows_is_a_hard_margin():
    X, y = blobs(150, 600, 6, spread=0.06)
    model = Trainer("ova_squared_hinge", C=1e4, max_iter=300).fit(np.float32(X), y)
    hard_margin = Trainer("ova_hinge", C=1e4, tol=1e-6).fit(X, y).report_.objective
    assert objective(model, X, y) == pytest.approx(hard_margin, rel=1e-4)
