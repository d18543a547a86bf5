"""L1 on many features works on few of them, and reaches the minimum over all."""

import numpy as np
import pytest

from gpulin import Trainer
from gpulin.fitting import fit
from gpulin.solvers import choice
from tests.training.awkward import awkward
from tests.training.judge import verdict
from tests.training.oracles import SMOOTH, documents, objective


@pytest.mark.parametrize("loss", SMOOTH)
@pytest.mark.parametrize(
    ("sparse", "l1_ratio", "intercept"), [(True, 1, True), (True, 0.5, False), (False, 1, False)]
)
def test_the_minimum_is_that_of_all_columns(
    trainer, monkeypatch, loss, sparse, l1_ratio, intercept
):
    X, y = documents(200, 300, 3)
    X, options = X if sparse else X.toarray(), {"l1_ratio": l1_ratio, "fit_intercept": intercept}
    monkeypatch.setattr(fit, "choose", lambda objective, _: choice.whole_passes(objective))
    whole = Trainer(loss, 2, backend="numpy", tol=1e-6, **options).fit(X, y)
    monkeypatch.setattr(fit, "choose", lambda *_: [choice.Stage(choice.working_sets)])
    model = trainer(loss, 2, **options).fit(X, y)
    assert model.report_.converged
    assert objective(model, X, y) == pytest.approx(whole.report_.objective, rel=1e-4)
    assert np.mean((model.coef_ != 0) != (whole.coef_ != 0)) < 0.005


def test_a_penalty_that_leaves_no_weight(trainer):
    X, y = documents(200, 300, 3)
    model = trainer(C=1e-3, l1_ratio=1).fit(X[y > 0], y[y > 0] + (np.arange(133) < 9))
    assert model.report_.converged and not model.coef_.any() and model.intercept_.any()


@pytest.mark.parametrize("seed", [s for s in range(28) if awkward(s).options.get("l1_ratio")])
def test_where_it_jams_a_fit_changes_course(monkeypatch, seed):
    monkeypatch.setattr(choice, "suits_working_sets", lambda *_: True)
    found = verdict(awkward(seed), backend="numpy")
    assert found.converged and not found.false_claim
