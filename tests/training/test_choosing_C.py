"""`C="auto"` or a list, with `cv`, `scoring` and `groups`."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_digits, make_classification
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import KFold, StratifiedGroupKFold, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gpulin import Candidates, Trainer, load
from gpulin.fitting.sweep import grid
from tests.training.oracles import blobs

pytestmark = pytest.mark.filterwarnings("ignore:the best C")
CS = [0.01, 10.0, 0.3]


@pytest.mark.parametrize("K", [2, 3, 6])
@pytest.mark.parametrize("hold", [np.array, scipy.sparse.csr_array])
def test_the_default_score_is_the_weighted_held_out_loss(trainer, K, hold):
    (X, y), weights = blobs(90, K=K, spread=0.7), np.linspace(0, 2, 90)
    X, options = hold(X), {"class_weight": {0: 3.0}, "tol": 1e-8}
    model = trainer(C=CS, cv=3, **options).fit(X, y, weights)
    for fold, (a, b) in enumerate(StratifiedKFold(3).split(X, y)):
        for place, C in enumerate(CS):
            P = Trainer(C=C, **options).fit(X[a], y[a], weights[a]).predict_proba(X[b])
            loss = log_loss(y[b], P, sample_weight=weights[b] * np.where(y[b], 1, 3))
            assert model.path_.fold_scores[fold, place] == pytest.approx(-loss, rel=2e-3)
    assert CS[model.path_.scores.argmax()] == model.C_ and model.C is CS
    assert_allclose(model.coef_, trainer(C=model.C_, **options).fit(X, y, weights).coef_)


@pytest.mark.parametrize("scoring", ["accuracy", "roc_auc", lambda model, X, y: -model.coef_[0, 0]])
def test_a_scorer_and_groups(scoring):
    (X, y), groups = blobs(120, K=2, spread=0.5), np.arange(120) // 7
    model = Trainer(C=CS, scoring=scoring, cv=4, tol=1e-8).fit(X, y, groups=groups)
    folds = {"cv": StratifiedGroupKFold(4), "groups": groups, "scoring": scoring}
    expected = [cross_val_score(Trainer(C=C, tol=1e-8), X, y, **folds) for C in CS]
    assert_allclose(model.path_.fold_scores.T, expected, atol=1e-3)


@pytest.mark.parametrize("options", [{}, {"loss": "hinge"}, {"l1_ratio": 1}], ids=str)
def test_auto_does_not_depend_on_the_scale_of_X(options):
    X, y = load_digits(return_X_y=True)
    X, y = X[y < 4][:300, ::3], y[y < 4][:300]
    fits = {
        scale: Trainer(C="auto", cv=3, **options).fit(X[:200] * scale, y[:200])
        for scale in (1, 1e-6, 1e4)
    }
    scores = [model.score(X[200:] * scale, y[200:]) for scale, model in fits.items()]
    assert np.ptp(scores) < 0.01 and min(scores) > 0.75


def test_auto_reaches_the_narrow_columns_of_a_raw_table():
    X, y = blobs(400, K=2, spread=2)
    X = np.hstack([X, np.random.default_rng(1).normal(size=(400, 8)) * 1e5])
    assert Trainer(C="auto").fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.9


@pytest.mark.parametrize("first", [range(-9, -5), range(5, 9)])
def test_auto_extends_its_range_until_the_best_is_inside(monkeypatch, first):
    X, y = blobs(150, spread=0.5)
    usual = Trainer(C="auto").fit(X, y).C_
    monkeypatch.setattr(grid, "FIRST_STEPS", first)
    model = Trainer(C="auto").fit(X, y)
    assert usual == model.C_ and model.path_.Cs[0] < usual < model.path_.Cs[-1]


@pytest.mark.parametrize("C", ["auto", list(np.logspace(-4, 2, 7))], ids=["auto", "list"])
def test_a_rare_class_with_l1_gets_a_model_that_ranks(trainer, C):
    X, y = make_classification(4000, weights=[0.98], class_sep=0.5, random_state=0)
    model = trainer(C=C, l1_ratio=1, cv=2).fit(X, y)
    assert y.mean() < 0.03 and roc_auc_score(y, model.decision_function(X)) > 0.7


@pytest.mark.parametrize("scoring", [None, "accuracy"])
def test_candidates_are_cut_by_group(trainer, scoring):
    random = np.random.default_rng(0)
    groups = random.permutation(np.repeat(np.arange(40), 2 + np.arange(40) % 3))
    X = random.normal(size=(len(groups), 3))
    utility = X @ [1, -1, 0] + random.gumbel(size=len(X))
    chosen = np.array([utility[i] == utility[groups == g].max() for i, g in enumerate(groups)])
    model = trainer(C=CS, cv=2, scoring=scoring, tol=1e-8).fit(Candidates(X, groups), chosen)
    early, late = groups < 20, groups >= 20
    alone = Trainer(C=CS[2], tol=1e-8).fit(Candidates(X[late], groups[late]), chosen[late])
    held_out = Candidates(X[early], groups[early])
    likelihood = np.log(alone.predict_proba(held_out)[chosen[early]]).mean()
    expected = alone.score(held_out, chosen[early]) if scoring else likelihood
    assert model.path_.fold_scores[0, 2] == pytest.approx(expected, rel=1e-3)


def test_soft_labels_and_margins_are_judged_as_they_are_trained():
    (X, y), rows = blobs(60, K=2), np.arange(60)
    cv, cost = [(rows[:40], rows[40:])], np.array([[0, 3], [1, 0]])
    soft = np.eye(2)[y] * 0.8 + 0.1
    P = Trainer().fit(X[:40], soft[:40]).predict_log_proba(X[40:])
    score = Trainer(C=[1], cv=cv).fit(X, soft).path_.scores[0]
    assert score == pytest.approx((soft[40:] * P).sum(axis=1).mean(), rel=1e-2)
    margins = Trainer("hinge", cost=cost).fit(X[:40], y[:40]).margins(X[40:], y[40:])
    score = Trainer("hinge", C=[1], cv=cv, cost=cost).fit(X, y).path_.scores[0]
    assert score == pytest.approx(
        -np.maximum(cost[y[40:], 1 - y[40:]] - margins, 0).mean(), abs=1e-2
    )


def test_a_sweep_clones_pickles_saves_and_sits_in_a_pipeline(tmp_path):
    X, y = blobs(90)
    pipeline = make_pipeline(StandardScaler(), Trainer(C="auto", cv=3, scoring="accuracy"))
    model = pickle.loads(pickle.dumps(clone(pipeline).fit(X, y)))[-1]
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.get_params() == model.get_params() and loaded.C_ == model.C_
    assert_array_equal(loaded.path_.scores, model.path_.scores)
    model.set_params(cv=KFold(2), scoring=lambda *_: 0).save(tmp_path / "model")
    assert (load(tmp_path / "model").cv, load(tmp_path / "model").scoring) == (5, None)


@pytest.mark.parametrize(
    ("options", "groups", "message"),
    [
        ({"C": "best"}, None, "C must be positive"),
        ({"C": []}, None, "must be .auto. or a list"),
        ({"scoring": "acuracy"}, None, "scoring must be None, a scorer"),
        ({"loss": "perceptron"}, None, "no C to choose"),
        ({}, np.arange(59), r"groups must have shape \(60,\)"),
        ({}, np.arange(60) % 2, "cv=5 needs as many groups, but groups has 2"),
        ({"cv": [(np.arange(0, 60, 3), [1])]}, None, "fold 0: y has only one class"),
    ],
)
def test_bad_input(options, groups, message):
    with pytest.raises(ValueError, match=message):
        Trainer(C="auto").set_params(**options).fit(blobs(60)[0], np.arange(60) % 3, groups=groups)
