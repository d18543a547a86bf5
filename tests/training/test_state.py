"""A fitted model changes only by another fit, or by an assignment to its weights."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.feature_selection import SelectFromModel

import gpulin
from gpulin import Trainer
from tests.training.oracles import blobs

X, y = blobs(60, spread=0.5)
COST = np.array([[0.0, 1, 1], [9, 0, 9], [1, 1, 0]])


@pytest.fixture
def copies(tmp_path):
    def copies(model):
        model.save(tmp_path / "model")
        return model, gpulin.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))

    return copies


def answers(model):
    methods = ("predict", "decision_function", "predict_proba", "predict_log_proba")
    return {name: getattr(model, name)(X) for name in methods if hasattr(model, name)}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"loss": "ova_logistic"}),
        ({}, {"cost": COST}),
        ({}, {"label_features": np.ones((3, 2))}),
        ({"cost": COST}, {"cost": None, "loss": "hinge"}),
        ({"cost": COST, "loss": "hinge"}, {"loss": "softmax"}),
    ],
)
def test_options_reach_only_the_next_fit(trainer, copies, before, after):
    model = trainer(**before).fit(X, y)
    expected = answers(model)
    for copy in copies(model.set_params(**after)):
        np.testing.assert_equal(answers(copy), expected)
        np.testing.assert_equal(copy.get_params(), model.get_params())
    np.testing.assert_equal(answers(model.fit(X, y)), answers(clone(model).fit(X, y)))


def test_the_callers_arrays_are_not_the_models(trainer, copies):
    model = trainer(cost=COST.copy(), label_features=np.array([[1.0, 0], [1, 1], [0, 2]]))
    expected = answers(model.fit(X, y))
    for copy in copies(model):
        copy.cost[:], copy.label_features[:] = copy.cost.T.copy(), 7
        for again in copies(copy):
            np.testing.assert_equal(answers(again), expected)


def test_weights_can_be_assigned_with_or_without_a_fit(trainer, copies):
    source = trainer(cost=COST).fit(X, y)
    for model in (trainer(cost=COST), trainer(cost=COST).fit(-X, y)):
        model.coef_, model.intercept_ = source.coef_, source.intercept_
        model.classes_ = source.classes_
        for copy in copies(model):
            np.testing.assert_equal(answers(copy), answers(source))


def test_classes_can_be_renamed_out_of_order(copies):
    model, names = Trainer().fit(X, y), np.array(["c", "a", "b"])
    predicted, margins = model.predict(X), model.margins(X, y)
    model.classes_ = names
    for copy in copies(model):
        assert_array_equal(copy.predict(X), names[predicted])
        assert_array_equal(copy.margins(X, names[y]), margins)


@pytest.mark.parametrize("l1_ratio", [1, 0.9])
def test_selection_keeps_the_features_in_use(trainer, l1_ratio):
    rows = np.c_[X * [1, 3, 10, 30, 100], np.zeros(60)]
    selector = SelectFromModel(trainer(l1_ratio=l1_ratio)).fit(rows, y)
    sizes = np.abs(selector.estimator_.coef_).sum(axis=0)
    assert 0 < sizes[sizes > 0].min() < sizes.mean()
    assert_array_equal(selector.get_support(), sizes > 0)
