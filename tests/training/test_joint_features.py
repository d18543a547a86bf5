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


def clicks(groups=60, rate=0.4, seed=0):
    """Ragged groups in any order, with counts; and the same as a group for each click."""
    random = np.random.default_rng(seed)
    names = random.permutation(np.repeat(np.arange(groups), random.integers(1, 6, groups)))
    features = random.normal(size=(len(names), 3))
    counts = random.poisson(rate * np.exp(features[:, 0] / 2))
    clicked = np.repeat(np.arange(len(names)), counts)
    copies, rows = np.nonzero(names[clicked, None] == names)
    return (features, names, counts), (Candidates(features[rows], copies), rows == clicked[copies])


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
@pytest.mark.parametrize("options", [{}, {"C": np.inf}, {"l1_ratio": 1.0}], ids=str)
def test_counts_and_shares_are_a_group_for_each_click(device, trainer, form, options):
    (features, names, counts), each_click = clicks()
    offers = Candidates(device.put(form(features)), names)
    expected = Trainer(tol=1e-12, **options).fit(*each_click)
    model = trainer(tol=1e-12, **options).fit(offers, counts)
    assert_allclose(model.coef_, expected.coef_, atol=1e-5)
    assert model.score(offers, counts) == pytest.approx(expected.score(*each_click))
    totals = np.bincount(names, counts)
    shares = trainer(tol=1e-12, **options).fit(offers, counts / totals.clip(1)[names], totals)
    assert_allclose(shares.coef_, expected.coef_, atol=1e-5)


@pytest.mark.parametrize("scoring", [None, "accuracy"])
def test_groups_with_no_click_add_nothing_even_to_a_choice_of_C(scoring):
    (features, names, counts), _ = clicks()
    clicked = np.bincount(names, counts)[names] > 0
    late = Candidates(features, names + 100 * ~clicked)
    model = Trainer(C="auto", scoring=scoring).fit(late, counts)
    without = Trainer(C="auto", scoring=scoring)
    without.fit(Candidates(features[clicked], names[clicked]), counts[clicked])
    assert_allclose(model.path_.scores, without.path_.scores, rtol=1e-3)
    assert_allclose(model.coef_, without.coef_, rtol=1e-3)


@pytest.mark.parametrize("k", [1, 3, 20])
def test_top_candidates_are_row_numbers_best_first(device, k):
    (features, names, counts), _ = clicks()
    model = Trainer().fit(Candidates(features, names), counts)
    found = device.get(model.predict_top_k(Candidates(device.put(features), names), k))
    order = np.argsort(-features @ model.coef_)
    assert found.tolist() == [[*order[names[order] == g], *[-1] * k][:k] for g in range(60)]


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
        Trainer("hinge").fit(candidates, [1, 0, 1, 1])
    with pytest.raises(ValueError, match="group 'a' has 0"):
        Trainer("perceptron").fit(candidates, [0, 0, 1, 0])
    with pytest.raises(ValueError, match="negative in row 1"):
        Trainer().fit(candidates, [1, -1, 1, -1])
    with pytest.raises(ValueError, match="0 in every row"):
        Trainer().fit(candidates, [0, 0, 0, 0])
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
