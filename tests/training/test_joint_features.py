"""Candidates and label features."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from gpulin import Candidates, Trainer
from tests.training.oracles import blobs

OPTIONS = {
    "softmax": {"tol": 1e-12},
    "hinge": {"tol": 1e-10},
    "perceptron": {"max_iter": 4, "tol": 0, "batch_size": 30},
}
each_loss = pytest.mark.parametrize("loss", OPTIONS)


def stacked(X, y, K=3):
    """Ψ(x, k) puts x in block k."""
    features = np.einsum("kl,ia->ikla", np.eye(K), X).reshape(len(X) * K, -1)
    return features, np.repeat(np.arange(len(X)), K), (y[:, None] == np.arange(K)).ravel()


@each_loss
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
def test_stacked_blocks_give_the_ordinary_model(device, trainer, loss, form):
    X, y = blobs(30)
    features, groups, chosen = stacked(X, y)
    candidates = Candidates(device.put(form(features)), groups)
    model = trainer(loss, **OPTIONS[loss]).fit(candidates, chosen)
    plain = trainer(loss, fit_intercept=False, **OPTIONS[loss]).fit(X, y)
    assert_allclose(model.coef_, plain.coef_.ravel(), atol=1e-4, strict=True)
    best = device.get(model.decision_function(candidates)).reshape(-1, 3).argmax(axis=1)
    assert_array_equal(device.get(model.predict(candidates)), stacked(X, best)[2])
    assert model.score(candidates, chosen) == pytest.approx((best == y).mean())


@each_loss
def test_identity_label_features_give_the_ordinary_model(trainer, loss):
    X, y = blobs(30)
    model = trainer(loss, label_features=np.eye(3), **OPTIONS[loss]).fit(X, y)
    plain = trainer(loss, fit_intercept=False, **OPTIONS[loss]).fit(X, y)
    assert_allclose(model.decision_function(X), plain.decision_function(X), atol=1e-4)


def test_candidate_costs_are_target_margins_in_any_row_order(trainer):
    (X, y), cost = blobs(30), np.array([[0, 1, 4], [2, 0, 1], [1, 3, 0.0]])
    (features, groups, chosen), order = stacked(X, y), np.random.default_rng(0).permutation(90)
    candidates = Candidates(features[order], groups[order].astype(str), cost[y].ravel()[order])
    model = trainer("hinge", tol=1e-10).fit(candidates, chosen[order])
    plain = trainer("hinge", cost=cost, fit_intercept=False, tol=1e-10).fit(X, y)
    assert_allclose(
        model.decision_function(candidates), (X @ plain.coef_.T).ravel()[order], atol=1e-3
    )


def test_ragged_groups(trainer):
    groups = np.array([7, 3, 7, 5, 7, 3, 7, 7])
    candidates = Candidates(np.random.default_rng(0).normal(size=(8, 2)), groups)
    model = trainer().fit(candidates, [0, 1, 1, 1, 0, 0, 0, 0])
    odds = np.exp(model.decision_function(candidates))
    assert_allclose(model.predict_proba(candidates), odds / np.bincount(groups, odds)[groups])
    assert_array_equal(np.bincount(groups, model.predict(candidates))[[3, 5, 7]], 1)


def test_a_choice_made_three_times_in_four(trainer):
    candidates = Candidates(np.tile([[1.0], [0.0]], (4, 1)), np.repeat(range(4), 2))
    model = trainer(C=np.inf, tol=1e-12).fit(candidates, [1, 0, 1, 0, 1, 0, 0, 1])
    assert_allclose(model.coef_, [np.log(3)], rtol=1e-6)
    weighted = trainer(C=np.inf, tol=1e-12).fit(candidates, [1, 0, 1, 0, 1, 0, 0, 1], [1, 1, 1, 6])
    assert_allclose(weighted.coef_, [-np.log(2)], rtol=1e-6)


def test_candidates_from_a_function_keep_their_columns():
    def psi(word, tag):
        return {(word[-1], tag): 1.0}

    words, tags = ["cats", "dogs", "walked", "jumped"], ["noun", "verb"]
    model = Trainer().fit(Candidates.from_function(psi, words, tags), [1, 0, 1, 0, 0, 1, 0, 1])
    new = Candidates.from_function(
        psi, ["ran", "moved"], tags, feature_names=model.feature_names_in_
    )
    assert_allclose(model.predict_proba(new)[:2], 0.5)
    assert_array_equal(model.predict(new)[2:], [False, True])
    with pytest.raises(ValueError, match="feature_names="):
        model.predict(Candidates.from_function(psi, ["ran", "moved"], tags))
    vectors = Candidates.from_function(lambda x, k: [x * k, k], [1, 2], lambda x: range(x + 1))
    assert_array_equal(vectors.groups, [0, 0, 1, 1, 1])


def test_bad_choices_are_named():
    candidates = Candidates(np.eye(4), ["a", "a", "b", "b"])
    with pytest.raises(ValueError, match="group 'b' has 2"):
        Trainer().fit(candidates, [1, 0, 1, 1])
    with pytest.raises(ValueError, match="need softmax, hinge or perceptron"):
        Trainer("ova_hinge").fit(candidates, [1, 0, 1, 0])
    with pytest.raises(ValueError, match=r"groups must have shape \(4,\)"):
        Candidates(np.eye(4), [0, 1])


@pytest.mark.parametrize("loss", ["softmax", "hinge"])
def test_label_features_score_classes_never_seen(trainer, loss):
    random = np.random.default_rng(0)
    features = random.normal(size=(25, 6))
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    y, mixing = np.arange(100) % 20, random.normal(size=(6, 8))
    model = trainer(loss, label_features=features[:20]).fit(features[y] @ mixing, y)
    unseen = features[20:] @ mixing
    assert model.coef_.shape == (6, 8)
    assert_array_equal(model.predict(unseen, label_features=features[20:]), range(5))
    scores = model.decision_function(unseen, label_features=features)
    assert_allclose(scores, unseen @ model.coef_.T @ features.T)
