"""Fits and predictions on a card that is too small for X."""

import threading

import numpy as np
import pytest

from gpulin import Candidates, Trainer
from gpulin.backends.cuda.prefetch import AHEAD, prefetched
from gpulin.shards.budget import cut
from gpulin.solvers.online.sgd import SgdSteps
from tests.scaling.support import assert_optimal, blobs, mapped, sorted_blobs

LIMIT = 300_000
"""Bytes: less than half of what 1,500 rows of `blobs` need to stay resident."""


def streamed(**options):
    return Trainer(backend="cuda", memory_limit=LIMIT, **options)


@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
@pytest.mark.parametrize("loss", ["softmax", "hinge"])
def test_streamed_fit_reaches_the_optimum(card, plans, tmp_path, loss, sparse):
    X, y = blobs(1500, sparse=sparse)
    weights = np.arange(len(y)) % 4 / 2
    trainer = streamed(loss=loss, C=0.05).fit(mapped(X, tmp_path / "X"), y, weights)
    assert plans[0].resident and len(plans[0].streamed) > AHEAD
    assert trainer.report_.backend == "cuda"
    assert_optimal(trainer, X, y, weights)


@pytest.mark.parametrize(("loss", "sparse"), [("softmax", True), ("hinge", False)])
def test_a_small_card_needs_no_option_and_is_never_overfilled(emulator, card_memory, loss, sparse):
    X, y = blobs(4000, d=8, sparse=sparse)
    emulator.limit(free_bytes=LIMIT)
    card_memory.capacity = LIMIT
    with pytest.warns(Warning, match="max_iter"):
        trainer = Trainer(loss, backend="cuda", max_iter=2).fit(X, y)
    assert trainer.predict_top_k(X, 2).shape == (4000, 2)
    assert LIMIT / 4 < card_memory.peak <= LIMIT


def test_what_fits_is_one_resident_shard(emulator, plans):
    Trainer(backend="cuda").fit(*blobs(60))
    assert [(len(plan.resident), plan.streamed, plan.whole) for plan in plans] == [(1, [], True)]


def test_tables_are_streamed_beside_an_X_that_is_on_the_card(card, plans):
    X, y = blobs(1500)
    trainer = streamed(loss="hinge", C=0.05).fit(card.put(X), y)
    assert plans[0].streamed
    assert_optimal(trainer, X, y)


def test_streamed_fits_repeat_bit_for_bit(card):
    X, y = blobs(1500)
    first, second = (streamed().fit(X.astype(np.float32), y).coef_ for _ in range(2))
    np.testing.assert_array_equal(first, second)


def test_label_features_and_integers(card, plans):
    X, y = blobs(1500, K=4)
    X, features = (X * 3).astype(np.int16), np.random.default_rng(1).normal(size=(4, 2))
    trainer = streamed(label_features=features).fit(X, y)
    whole = Trainer(backend="numpy", label_features=features).fit(X, y)
    assert plans[0].streamed
    assert trainer.report_.objective == pytest.approx(whole.report_.objective, rel=1e-4)


def test_candidates_in_any_order(card, plans):
    random = np.random.default_rng(0)
    groups = random.permutation(np.repeat(np.arange(900), np.arange(900) % 3 + 1))
    features = random.normal(size=(len(groups), 6))
    merit = features[:, 0] + random.gumbel(size=len(groups))
    chosen = merit == np.array([merit[groups == g].max() for g in range(900)])[groups]
    candidates = Candidates(features, groups)
    trainer = Trainer(backend="cuda", memory_limit=LIMIT // 2).fit(candidates, chosen)
    assert plans[-1].streamed
    whole = Trainer(backend="numpy").fit(candidates, chosen)
    np.testing.assert_allclose(trainer.coef_, whole.coef_, atol=1e-6)


@pytest.mark.parametrize("limit", [LIMIT // 2, LIMIT, None], ids=["host", "uploaded", "resident"])
@pytest.mark.parametrize("by_folds", [True, False], ids=["folds", "validation"])
def test_fit_path(card, plans, limit, by_folds):
    X, y = blobs(1400)
    split = {"cv": 2} if by_folds else {"validation": (X[:500], y[:500])}
    options = {"tol": 1e-7, "class_weight": {0: 2}, "scoring": "accuracy"}
    with pytest.warns(UserWarning, match="edge"):
        path = Trainer(backend="cuda", memory_limit=limit, **options).fit_path(
            X, y, [1e-4, 1], **split
        )
        assert plans[0].whole == (limit is None)
        whole = Trainer(backend="numpy", **options).fit_path(X, y, [1e-4, 1], **split)
    np.testing.assert_allclose(path.path_.fold_scores, whole.path_.fold_scores)
    np.testing.assert_allclose(path.coef_, whole.coef_, atol=2e-3)


def test_partial_fit_reads_every_row_once(card, plans, monkeypatch):
    (X, y), seen, step = blobs(1500), [], SgdSteps.step

    def noted(steps, batch):
        seen.extend(batch.backend.get(batch.matrix.dense(np.float64))[:, 0])
        step(steps, batch)

    monkeypatch.setattr(SgdSteps, "step", noted)
    streamed(batch_size=1500).set_params(memory_limit=LIMIT // 2).partial_fit(X, y)
    assert plans[0].streamed
    np.testing.assert_array_equal(np.sort(seen), np.sort(X[:, 0]))


@pytest.mark.parametrize("options", [{"solver": "sgd"}, {"loss": "perceptron"}], ids=str)
def test_rows_sorted_by_label_cost_a_serial_solver_nothing(plans, tmp_path, options):
    X, y = sorted_blobs()
    trainer = Trainer(**options, max_iter=3, tol=0, backend="numpy")
    in_memory = trainer.fit(X, y).score(X, y)
    trainer.set_params(memory_limit=200_000).fit(mapped(X, tmp_path / "X"), y)
    assert len(plans[-1].resident + plans[-1].streamed) > 2
    assert trainer.score(X, y) > in_memory - 0.02


@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
def test_predictions_in_pieces(card, sparse):
    X, y = blobs(1500, sparse=sparse)
    whole = Trainer(backend="numpy").fit(X, y)
    expected = whole.predict(X), whole.predict_proba(X), whole.margins(X, y)
    whole.set_params(backend="cuda", memory_limit=LIMIT // 4)
    np.testing.assert_array_equal(whole.predict(X), expected[0])
    np.testing.assert_allclose(whole.predict_proba(X), expected[1], atol=1e-12)
    np.testing.assert_allclose(whole.margins(X, y), expected[2], atol=1e-12)


def test_a_bad_entry_is_named_by_its_own_row(card):
    X, y = blobs(1500)
    trainer = streamed().fit(X[:60], y[:60])
    X[1400, 2] = np.nan
    for call in (lambda: trainer.fit(X, y), lambda: trainer.predict(X)):
        with pytest.raises(ValueError, match="NaN in row 1400, column 2"):
            call()
    assert not [t for t in threading.enumerate() if t.name.startswith("gpulin-upload")]


def test_the_next_upload_runs_while_a_piece_is_in_use(card):
    begun = [threading.Event() for _ in range(4)]

    def load(number):
        begun[number].set()
        return number

    with prefetched(card.backend, load, range(4)) as arriving:
        for number in arriving:
            assert begun[min(number + 1, 3)].wait(60)
            assert not any(event.is_set() for event in begun[number + AHEAD :])


def test_cutting_follows_uneven_rows():
    sizes = np.array([1] * 50 + [30] + [1] * 5 + [9] * 10)
    pieces = list(cut(range(len(sizes)), lambda rows: int(sizes[rows].sum()), 20))
    assert [row for rows in pieces for row in rows] == list(range(len(sizes)))
    assert all(sizes[rows].sum() <= 20 or len(rows) == 1 for rows in pieces)
