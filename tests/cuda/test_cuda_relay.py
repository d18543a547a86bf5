"""A small problem's solver runs on the host, and its passes on the card."""

import numpy as np
import pytest
import scipy.sparse
from sklearn.datasets import load_digits

from gpulin import Candidates, Trainer
from gpulin.backends.numpy.matrix import ChunkedMatrix
from gpulin.shards import relay
from tests.training.oracles import blobs

LIMITS = {"passes alone": {}, "sums": {"MOST_ROW_ENTRIES": 0}, "all": {"MOST_WEIGHTS": 0}}
"""By what the card is given."""


@pytest.fixture(params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def card(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=LIMITS)
def arranged(request, card, monkeypatch):
    monkeypatch.setattr(relay, "MOST_WEIGHTS", 1 << 14)
    for name, limit in LIMITS[request.param].items():
        monkeypatch.setattr(relay, name, limit)


def assert_as_on_the_cpu(X, y, weights=None, **options):
    cpu, card = (Trainer(backend=name, **options).fit(X, y, weights) for name in ("numpy", "cuda"))
    assert card.report_.backend == "cuda" and card.report_.converged
    assert card.report_.objective == pytest.approx(cpu.report_.objective, rel=1e-3)


@pytest.mark.parametrize("hold", [np.float32, np.float16, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    "options",
    [{}, {"loss": "hinge", "cost": 2 - 2 * np.eye(3)}, {"loss": "ova_logistic", "l1_ratio": 1}],
    ids=["softmax", "hinge", "l1"],
)
def test_every_arrangement_reaches_the_minimum(arranged, hold, options):
    X, y = blobs(80)
    assert_as_on_the_cpu(hold(X), y, np.linspace(0, 2, 80), **options)


def test_joint_features_are_relayed_too(arranged):
    X, y = blobs(60)
    assert_as_on_the_cpu(X, y, label_features=np.random.default_rng(0).normal(size=(3, 2)))
    assert_as_on_the_cpu(Candidates(X, np.arange(60) // 3), np.arange(60) % 3 == 0)


def test_rows_that_are_fewer_than_the_features_come_back_for_an_exact_solve(arranged):
    X = np.random.default_rng(0).lognormal(size=(12, 60)) * 1e3
    assert_as_on_the_cpu(X, np.arange(12) % 3, loss="hinge")


@pytest.mark.parametrize("loss", ["softmax", "hinge"])
def test_no_pass_runs_on_the_host(arranged, monkeypatch, loss):
    X, y = load_digits(return_X_y=True)
    Trainer(loss, backend="cuda").fit(X[:200], y[:200])  # kernels are first compared with NumPy
    for name in ("loss_and_grad", "map_scores", "adjoint"):
        monkeypatch.delattr(ChunkedMatrix, name)
    assert Trainer(loss, backend="cuda").fit(X[:200], y[:200]).report_.converged
