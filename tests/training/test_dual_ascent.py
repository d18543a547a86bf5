"""Dual steps on blocks of rows reach the same minima as whole passes, and prove it."""

import numpy as np
import pytest
import scipy.sparse

from gpulin import Trainer
from gpulin.fitting import checkpoint, fit
from gpulin.solvers import choice
from tests.scaling.support import after_iterate
from tests.training.awkward import awkward
from tests.training.judge import verdict
from tests.training.oracles import HINGES, SMOOTH, blobs, documents, objective

EVERY_LOSS = pytest.mark.parametrize("loss", SMOOTH + HINGES)


def embeddings():
    X, y = blobs(600, 12, 4, spread=0.6)
    return (X + 2) / 8, y


@pytest.fixture
def alone(monkeypatch):
    """Fits by dual ascent, with no method to fall back on."""

    def fitted(trainer, *data):
        with monkeypatch.context() as patch:
            patch.setattr(fit, "choose", lambda *_: [choice.Stage(choice.dual_ascent)])
            return trainer.fit(*data)

    return fitted


@pytest.fixture
def minimum(monkeypatch):
    def by_whole_passes(trainer, X, y, weights=None):
        with monkeypatch.context() as patch:
            patch.setattr(choice, "suits_dual_ascent", lambda *_: False)
            tight = Trainer(**trainer.get_params() | {"tol": 1e-6}).fit(X, y, weights)
        return tight.report_.objective

    return by_whole_passes


def assert_proved(report, least):
    assert report.converged
    assert least * (1 - 2e-6) <= report.objective
    assert report.objective * (1 - report.history[-1].gap) <= least * (1 + 1e-6)


@EVERY_LOSS
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("data", [documents, embeddings])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_loss(alone, minimum, loss, intercept, data, dtype):
    X, y = data()
    X, weights = X.astype(dtype), np.random.default_rng(1).integers(0, 4, len(y))
    model = alone(Trainer(loss, 2, backend="numpy", fit_intercept=intercept), X, y, weights)
    assert model.report_.objective == pytest.approx(objective(model, X, y, weights), rel=1e-5)
    assert_proved(model.report_, minimum(model, X, y, weights))
    assert model.coef_.dtype == dtype


@EVERY_LOSS
def test_two_classes(alone, minimum, loss):
    X, y = documents(K=2)
    model = alone(Trainer(loss, backend="numpy"), X, y)
    assert_proved(model.report_, minimum(model, X, y))


@pytest.mark.parametrize("K", [2, 4])
def test_costs(alone, minimum, K):
    X, y = documents(K=K)
    cost = np.random.default_rng(2).uniform(0.2, 3, (K, K)) * (1 - np.eye(K))
    model = alone(Trainer("hinge", backend="numpy", cost=cost), X, y)
    assert_proved(model.report_, minimum(model, X, y))


@EVERY_LOSS
@pytest.mark.filterwarnings("ignore:the fit did not reach tol=1e-06")
def test_empty_rows_and_a_class_without_weight(alone, minimum, loss):
    X, y = documents()
    X = scipy.sparse.csr_array(X * (np.arange(len(y)) % 9 > 0)[:, None])
    for intercept in (True, False):
        trainer = Trainer(loss, backend="numpy", fit_intercept=intercept)
        assert_proved(alone(trainer, X, y, y > 0).report_, minimum(trainer, X, y, y > 0))


@EVERY_LOSS
def test_text_takes_it_by_default(alone, loss):
    X, y = documents()
    trainer = Trainer(loss, backend="numpy")
    np.testing.assert_array_equal(trainer.fit(X, y).coef_.copy(), alone(trainer, X, y).coef_)


@EVERY_LOSS
def test_whole_passes_find_the_digits_that_it_cannot(minimum, loss):
    X, y = documents()
    report = Trainer(loss, backend="numpy", tol=1e-7).fit(X, y).report_
    assert report.converged
    assert report.objective <= minimum(Trainer(loss, backend="numpy"), X, y) * (1 + 1e-7)


@pytest.mark.parametrize("seed", range(24))
def test_on_problems_that_do_not_suit_it_a_fit_changes_course(monkeypatch, seed):
    monkeypatch.setattr(choice, "suits_dual_ascent", lambda o, _: bool(o.l2 and not o.l1))
    found = verdict(awkward(seed), backend="numpy")
    assert found.converged and not found.false_claim


@EVERY_LOSS
@pytest.mark.filterwarnings("ignore:the best C")
def test_a_sweep_starts_each_fit_from_the_last(minimum, loss):
    (X, y), Cs = documents(), np.logspace(-1, 0.5, 8)
    trainer = Trainer(loss, backend="numpy").fit_path(X, y, Cs, validation=(X, y))
    assert_proved(trainer.report_, minimum(Trainer(loss, trainer.C_, backend="numpy"), X, y))
    cold = sum(Trainer(loss, C, backend="numpy").fit(X, y).report_.iterations for C in Cs)
    assert trainer.report_.iterations < cold / 4


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_max_iter_counts_epochs():
    report = Trainer("hinge", backend="numpy", max_iter=5).fit(*documents()).report_
    assert (report.iterations, report.stop_reason[:8]) == (5, "max_iter")


def test_a_checkpoint_keeps_its_duals(monkeypatch, tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    (X, y), trainer = documents(), Trainer("hinge", 10, backend="numpy")
    history = trainer.fit(X, y).report_.history
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoint, "WORK_PER_WRITE", 0)
        after_iterate(patch, len(history) - 1, interrupt)
        trainer.set_params(checkpoint=tmp_path / "fit").fit(X, y)
    assert trainer.fit(X, y).report_.history[0].gap < 3 * history[-2].gap < history[0].gap / 10


def test_a_faint_word_in_every_document_costs_no_epochs(alone):
    """Its column is centred, but too light for the metric."""
    X, y = documents()
    faint = 0.05 + 0.003 * y[:, None]
    plain, padded = (
        alone(Trainer("ova_squared_hinge", tol=1e-5, backend="numpy"), rows, y)
        for rows in (X, scipy.sparse.hstack([X, faint], "csr"))
    )
    assert padded.report_.converged and padded.n_iter_ <= 1.2 * plain.n_iter_
