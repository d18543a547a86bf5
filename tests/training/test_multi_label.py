"""A y of 0, 1 and NaN, with a column for each label."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from gpulin import Trainer, load
from gpulin.fitting.many.job import Job
from tests.training.oracles import blobs

ONE_VS_ALL = ["ova_logistic", "ova_hinge", "ova_squared_hinge"]


def tagged(labels=3):
    X = blobs(120)[0]
    return X, (X[:, :labels] + np.random.default_rng(0).normal(size=(120, labels)) > 0) * 1.0


@pytest.mark.parametrize("loss", ONE_VS_ALL)
@pytest.mark.parametrize("labels", [2, 3])
def test_each_label_is_a_binary_fit_on_the_rows_where_it_is_known(trainer, loss, labels):
    (X, Y), weights = tagged(labels), np.linspace(0.5, 2, 120)
    Y[::3, 0] = Y[1::4, 1] = np.nan
    model, least = trainer(loss).fit(X, Y, weights), 0
    for label, known in enumerate(np.isfinite(Y).T):
        alone = Trainer(loss, tol=1e-6).fit(X[known], Y[known, label], weights[known])
        assert_allclose(model.decision_function(X)[:, label], alone.decision_function(X), atol=0.3)
        least += alone.report_.objective
    assert model.report_.converged and model.report_.objective == pytest.approx(least, rel=1e-3)
    assert_array_equal(model.predict(X), model.decision_function(X) > 0)
    right = ((model.predict(X) == Y) | np.isnan(Y)).all(axis=1)
    assert model.score(X, Y) == pytest.approx(right.mean())


def test_each_label_has_its_own_probability():
    X, Y = tagged()
    model = Trainer("ova_logistic").fit(X, Y)
    assert_allclose(model.predict_proba(X), 1 / (1 + np.exp(-model.decision_function(X))))
    assert_allclose(model.predict_log_proba(X), np.log(model.predict_proba(X)))
    assert_array_equal(model.predict_top_k(X, 1)[:, 0], model.predict_proba(X).argmax(axis=1))


@pytest.mark.parametrize(
    "hold", [scipy.sparse.coo_array, np.ndarray.tolist, pd.DataFrame, np.bool_]
)
def test_any_table_will_do(hold):
    X, Y = tagged()
    assert_array_equal(*(Trainer("ova_hinge").fit(X, y).coef_ for y in (Y, hold(Y))))


@pytest.mark.parametrize(
    "options", [{"l1_ratio": 1}, {"loss": "ova_perceptron"}, {"C": "auto"}], ids=str
)
def test_other_options(options):
    X, Y = tagged()
    assert (Trainer("ova_logistic").set_params(**options).fit(X, Y).predict(X) == Y).mean() > 0.75


def test_a_label_that_no_row_has_or_all_do():
    X, Y = tagged()
    Y[:, 0], Y[:, 2] = 0, 1
    assert_array_equal(Trainer("ova_logistic").fit(X, Y).predict(X)[:, [0, 2]], Y[:, [0, 2]])


@pytest.mark.parametrize("labels", [2, 3])
def test_it_is_saved_with_its_labels_names(tmp_path, labels):
    X, Y = tagged(labels)
    frame = pd.DataFrame(Y, columns=list("zyx")[:labels]).astype("Int64")
    frame.iloc[0, 0] = pd.NA
    model = Trainer("ova_logistic").fit(X, frame)
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.classes_.tolist() == list(frame)
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert loaded.fit(X, Y[:, 0]).predict(X).ndim == 1


def test_bad_labels_name_their_column():
    X, Y = tagged()
    frame, trainer = pd.DataFrame(Y, columns=list("abc")), Trainer("ova_hinge")
    with pytest.raises(ValueError, match=r"column 'b' .* has 2 in row 0"):
        trainer.fit(X, frame.assign(b=2))
    with pytest.raises(ValueError, match=r"column 'c' .* unknown in every row"):
        trainer.fit(X, frame.assign(c=np.nan))
    with pytest.raises(ValueError, match="needs fit"):
        trainer.partial_fit(X, Y)


def test_ctrl_c_keeps_the_labels_that_are_done(monkeypatch):
    X = np.random.default_rng(0).normal(size=(50, 3))
    whole, run = Trainer("ova_logistic").fit(X, X > 0), Job.run

    def interrupted(job, members, deliver):
        run(job, members[:2], deliver)
        raise KeyboardInterrupt

    monkeypatch.setattr(Job, "run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        (model := Trainer("ova_logistic")).fit(X, X > 0)
    assert (model.predict(X) == whole.predict(X) * [1, 1, 0]).all()
    assert model.report_.stop_reason == "interrupted" and not model.report_.converged
