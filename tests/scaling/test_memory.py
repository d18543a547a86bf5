"""What a fit holds, what it leaves behind, and what it does when memory runs out."""

import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from gpulin import Candidates, Trainer
from gpulin.fitting import fit, memory
from gpulin.objective import tables
from tests.scaling.support import assert_optimal, blobs, mapped


@contextmanager
def traced():
    seen = SimpleNamespace()
    tracemalloc.start()
    try:
        with threadpool_limits(2):  # each thread holds a chunk
            yield seen
        seen.left, seen.peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


def test_a_solver_that_cannot_fit_is_refused_before_any_work(device, plans):
    X, y = blobs(30, d=2000)
    sizes = r"needs .* MiB .*46.9 KiB for the weights, .* MiB for the solver's state.* is 1 MiB"
    with pytest.raises(MemoryError, match=sizes):
        Trainer(backend=device.backend_name, memory_limit=2**20).fit(X, y)
    assert not plans
    assert not getattr(getattr(device, "card", None), "launches", None)


@pytest.mark.filterwarnings("ignore:2,000 classes")
def test_no_limit_is_needed_to_be_refused(device):
    X = scipy.sparse.csr_array((2000, 2**30))
    with pytest.raises(MemoryError, match=r"15.63 TiB for the weights.* is free"):
        Trainer(backend=device.backend_name).fit(X, np.arange(2000))


def test_more_features_than_32_bits_count():
    with pytest.raises(ValueError, match="2,147,483,648 features"):
        Trainer().fit(scipy.sparse.csr_array((2, 2**31)), [0, 1])


@pytest.mark.parametrize("limit", [0, -1, "2GB", np.nan])
def test_memory_limit_must_be_bytes(limit):
    with pytest.raises(ValueError, match="memory_limit must be a number of bytes"):
        Trainer(memory_limit=limit).fit(*blobs(30))


@pytest.mark.parametrize("most_scores", [0, 10**6])
@pytest.mark.parametrize("options", [{}, {"loss": "hinge"}, {"l1_ratio": 0.5}], ids=str)
def test_tables_are_budgeted_whenever_the_solver_keeps_them(monkeypatch, options, most_scores):
    agreed, solve = [], fit.solve

    def compared(problem, start, *args):
        budget = memory.budget_for(problem.options, problem.form, problem.examples.extent, 3)
        kept = tables.keeps_tables(start.objective.loss, start.objective.profile.scores)
        agreed.append(bool(budget.tables) == kept)
        return solve(problem, start, *args)

    monkeypatch.setattr(fit, "solve", compared)
    monkeypatch.setattr(tables, "MOST_STORED_SCORES", most_scores)
    Trainer(backend="numpy", **options).fit(*blobs(30))
    assert agreed == [True]


@pytest.mark.parametrize("loss", ["softmax", "hinge"])
def test_a_limit_holds_in_main_memory(plans, loss):
    X, y = blobs(10_000, d=20)
    trainer = Trainer(loss, 0.01, backend="numpy")
    trainer.fit(X[:30], y[:30])  # imports
    with traced() as seen:
        trainer.set_params(memory_limit=2 << 20).fit(X, y)
    assert plans[1].streamed and seen.peak < 2 << 20
    assert_optimal(trainer, X, y)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore:the best C")
@pytest.mark.parametrize("case", ["bytes", "sparse", "folds", "candidates"])
def test_a_mapped_file_is_never_copied_whole(tmp_path, case):
    n, d = (400_000, 25) if case == "sparse" else (40_000, 250)
    X = np.random.default_rng(0).integers(1, 9, (n, d), np.uint8)
    X = {"bytes": np.tile(X, (6, 1)), "sparse": scipy.sparse.csr_array(X, dtype=float)}.get(
        case, X.astype(float)
    )
    X = mapped(X, tmp_path / "X")
    size = sum(file.stat().st_size for file in tmp_path.iterdir())
    trainer, rows = Trainer(backend="numpy", max_iter=1), np.arange(X.shape[0])
    y = rows % 3
    if case == "candidates":
        X, y = Candidates(X, rows % (n // 2)), rows < n // 2
    with traced() as seen:
        if case == "folds":
            trainer.fit_path(X, y, [1.0], cv=[(rows[1:], rows[:1])])
        else:
            trainer.fit(X, y)
        assert len(trainer.predict(X)) == len(y)
    assert seen.peak < 0.75 * size


def test_scores_are_never_held_for_all_rows():
    """The full size, 200,000 × 32 with 2,000 classes, is in bench/scaling.py."""
    X, y = blobs(20_000, d=32, K=2000)
    with traced() as seen, pytest.warns(ConvergenceWarning):
        Trainer(backend="numpy", max_iter=1).fit(X, y).predict(X)
    assert seen.peak < 256 << 20 < len(X) * 2000 * 8


@pytest.mark.parametrize("limit", [None, 300_000], ids=["resident", "streamed"])
def test_running_out_of_memory_spoils_nothing(card_memory, limit):
    X, y = blobs(1500)
    trainer = Trainer("hinge", 0.05, backend="cuda", memory_limit=limit).fit(X, y)
    coef, predicted = trainer.coef_.copy(), trainer.predict(X)
    card_memory.capacity = card_memory.peak // 2  # another program has taken the rest
    with pytest.raises(MemoryError, match="lower memory_limit") as caught:
        trainer.fit(X, (y + 1) % 3)
    assert caught.value and card_memory.used == 0
    card_memory.capacity = np.inf
    np.testing.assert_array_equal(trainer.predict(X), predicted)
    np.testing.assert_array_equal(trainer.fit(X, y).coef_, coef)


@pytest.mark.parametrize("limit", [None, 300_000], ids=["resident", "streamed"])
@pytest.mark.parametrize("loss", ["softmax", "hinge"])
def test_a_fit_leaves_nothing_on_the_card(card_memory, loss, limit):
    X, y = blobs(1500, sparse=True)
    gc.disable()  # a cycle would hold a card's memory until the collector chanced to run
    try:
        Trainer(loss, 0.01, backend="cuda", memory_limit=limit).fit(X, y).predict(X)
        assert card_memory.peak and card_memory.used == 0
    finally:
        gc.enable()


def test_repeated_fits_do_not_grow():
    X, y = blobs(3000)
    trainer = Trainer("hinge", 0.01, backend="numpy").fit(X, y)
    with traced() as seen:
        for _ in range(10):
            trainer.fit(X, y).predict(X)
        gc.collect()
    assert seen.left < X.nbytes / 2


def test_trainers_in_threads_share_no_scratch(device):
    def coef(seed):
        loss, limit = ("softmax", "hinge")[seed % 2], (None, 300_000)[seed // 2]
        trainer = Trainer(loss, 0.01, backend=device.backend_name, memory_limit=limit)
        return trainer.fit(*blobs(1000, seed=seed)).coef_

    alone = [coef(seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(coef, range(4))), alone)
