"""Fits and predictions on a real cluster of two worker processes."""

import gc
import os
import pickle
import subprocess
import sys
import time

import numpy as np
import pytest

from gpulin import Trainer
from gpulin.backends.heads import PLAIN
from gpulin.cluster import shards as cluster
from gpulin.shards.budget import Budget
from gpulin.shards.examples import LabelledRows
from gpulin.shards.placing import Placement
from tests.scaling.support import after_iterate, assert_optimal, blobs, sorted_blobs

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    local = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    # The scheduler serves HTTP even without a dashboard, by default on a fixed port.
    local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as workers,
        distributed.Client(workers, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(autouse=True)
def active(request):
    if "client" not in request.fixturenames:
        yield
        return
    with request.getfixturevalue("client").as_current():
        yield


def spread(X, rows=(250, 0, 30, 320), columns=-1):
    return da.from_array(X, chunks=(rows, columns), asarray=False)


def eventually(holds):
    deadline = time.monotonic() + 60
    while not holds() and time.monotonic() < deadline:
        time.sleep(0.02)
    return holds()


@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
@pytest.mark.parametrize("loss", ["softmax", "hinge"])
def test_uneven_empty_and_one_class_blocks(client, loss, sparse):
    X, y = blobs(sparse=sparse)
    order = np.argsort(y, kind="stable")
    X, y, weights = X[order], np.array(["a", "b", "c"])[y[order]], np.arange(600) % 4 / 2
    cost = np.array([[0, 1, 2], [1, 0, 1], [3, 1, 0]]) if loss == "hinge" else None
    trainer = Trainer(loss, 0.05, class_weight={"a": 2}, cost=cost, backend="numpy")
    columns = (da.from_array(y, 170), weights) if sparse else (y, da.from_array(weights, 99))
    trainer.fit(spread(X, columns=3), *columns)
    assert_optimal(trainer, X, y, weights * np.where(y == "a", 2, 1))


def test_blocks_of_unknown_size_and_balanced_classes(client):
    X, y = blobs()
    kept = (X[:, 0] > -0.5) & (np.arange(600) >= 250)
    mask = da.from_array(kept, ((250, 0, 30, 320),))
    lazy_X, lazy_y = spread(X)[mask], da.from_array(y, mask.chunks)[mask]
    trainer = Trainer(class_weight="balanced", backend="numpy").fit(lazy_X, lazy_y)
    X, y = X[kept], y[kept]
    assert_optimal(trainer, X, y, (len(y) / 3 / np.bincount(y))[y])
    np.testing.assert_array_equal(
        client.compute(trainer.predict(lazy_X)).result(), trainer.predict(X)
    )
    assert trainer.score(lazy_X, lazy_y) == trainer.score(X, y)
    assert np.isnan(lazy_X.shape[0]) and np.isnan(lazy_y.shape[0])


@pytest.mark.parametrize("case", ["two classes", "soft labels", "label features", "l1", "gd"])
def test_other_models_match_those_in_memory(client, case):
    X, y = blobs()
    y = {"two classes": y > 0, "soft labels": np.eye(3)[y] * 0.7 + 0.1}.get(case, y)
    options = {
        "label features": {"label_features": np.random.default_rng(0).normal(size=(4, 2))},
        "l1": {"l1_ratio": 0.5, "C": 0.01},
        "gd": {"solver": "gd", "tol": 0, "max_iter": 3},
    }.get(case, {})
    there, here = (
        Trainer(**{"backend": "numpy", "tol": 1e-5} | options).fit(rows, y)
        for rows in (spread(X), X)
    )
    np.testing.assert_array_equal(there.classes_, here.classes_)
    assert there.report_.objective == pytest.approx(here.report_.objective, rel=1e-5)


@pytest.mark.parametrize("options", [{"solver": "sgd"}, {"loss": "perceptron"}], ids=str)
def test_rows_sorted_by_label_cost_a_serial_solver_nothing(client, options):
    X, y = sorted_blobs()
    options = options | {"max_iter": 3, "tol": 0, "backend": "numpy"}
    there, here = Trainer(**options).fit(spread(X, 500), y), Trainer(**options).fit(X, y)
    assert there.score(X, y) > here.score(X, y) - 0.02


def traffic(dask_worker):
    return sum(entry["total"] for entry in dask_worker.transfer_incoming_log)


def test_rows_stay_on_their_workers_and_a_pass_is_a_task_for_each(client):
    X, y = blobs(40_000, d=20)
    workers = sorted(client.nthreads())
    halves = [
        da.from_delayed(client.scatter(rows, workers=[worker]), rows.shape, float)
        for rows, worker in zip(np.split(X, 8), workers * 4, strict=True)
    ]
    before = sum(client.run(traffic).values())
    with distributed.get_task_stream(client) as stream:
        trainer = Trainer(solver="gd", tol=0, max_iter=4, backend="numpy").fit(
            da.concatenate(halves), y
        )
    assert sum(client.run(traffic).values()) - before < X.nbytes / 80
    sums = [task["worker"] for task in stream.data if "gpulin_sum" in str(task["key"])]
    assert sums.count(workers[0]) == sums.count(workers[1]) <= trainer.report_.passes * 2


def test_large_weights_and_many_workers_give_the_same_fit(client, monkeypatch):
    X, y = blobs()
    trainer = Trainer(backend="numpy", tol=1e-3)
    plain = trainer.fit(spread(X, 100), y).coef_
    monkeypatch.setattr(cluster, "MOST_REPEATED_BYTES", 0)
    np.testing.assert_array_equal(trainer.fit(spread(X, 100), y).coef_, plain)
    monkeypatch.setattr(cluster, "FAN_IN", 2)
    monkeypatch.setattr(client, "nthreads", lambda real=client.nthreads: dict.fromkeys(real(), 3))
    assert_optimal(Trainer(backend="numpy", tol=1e-4).fit(spread(X, 100), y), X, y)


def test_bad_input_is_named_and_nothing_is_left_on_the_cluster(client):
    X, y = blobs()
    trainer = Trainer(backend="numpy", tol=1e-2).fit(spread(X), y)
    holed = X.copy()
    holed[400, 1] = np.inf
    mixed = da.concatenate([spread(X, 600), spread(X, 600).map_blocks(np.float32, dtype=float)])
    for arguments, message in [
        ((spread(holed), y), "infinity in row 400, column 1"),
        ((spread(X), y[:-1]), "X and y have unequal lengths"),
        ((spread(X), None), "requires y"),
        ((spread(X), y, np.where(np.arange(600) == 281, -1, 1)), "block 3: .* negative in row 1"),
        ((spread(X), y * 0), "only one class"),
        ((spread(X)[:, 0], y), "one row an example"),
        ((mixed, np.tile(y, 2)), "must be alike"),
    ]:
        with pytest.raises(ValueError, match=message):
            trainer.fit(*arguments)
    with pytest.raises(MemoryError, match="memory_limit is 1000 bytes"):
        Trainer(backend="numpy", memory_limit=1000).fit(spread(X), y)
    with pytest.raises(ValueError, match="call fit for each model"):
        trainer.fit_many(spread(X), y, Cs=[1, 2])
    assert trainer.score(X, y) > 0.5
    gc.collect()
    assert eventually(lambda: not any(client.has_what().values()))


def use_emulator():
    from gpulin.backends import cuda
    from tests.emulator.device import EmulatedDevice

    card = EmulatedDevice()
    cuda.device.open_device = lambda: card


def squares(shard):
    return ((shard.matrix.dense(np.float64) ** 2).sum(),)


def test_shards_that_dask_moves_arrive_whole(device):
    rows = LabelledRows.checked(*blobs(1500), None, None)
    shards = rows.place(device.backend, Placement("auto", Budget(limit=150_000))).shards
    moved = pickle.loads(pickle.dumps(cluster.Holding(shards))).shards
    assert next(moved.shuffled(np.random.default_rng(0))).head is PLAIN
    assert getattr(moved.backend, "device", moved.backend) is getattr(
        device.backend, "device", device.backend
    )
    (before,), (after,) = (each.sum(squares) for each in (shards, moved))
    assert float(before) == float(after) == pytest.approx((rows.X**2).sum())


def test_a_checkpoint_serves_with_and_without_a_cluster(client, tmp_path):
    X, y = blobs()
    trainer = Trainer(backend="numpy", tol=1e-4, checkpoint=tmp_path / "fit")
    reached = trainer.fit(X, y).report_.objective
    assert trainer.fit(spread(X), y).report_.history[0].objective == pytest.approx(reached)


def test_each_worker_streams_through_its_own_card(client):
    X, y = blobs(3000)
    client.run(use_emulator)
    trainer = Trainer("hinge", 0.02, backend="cuda", memory_limit=300_000).fit(spread(X, 1500), y)
    assert trainer.report_.backend == "cuda"
    assert_optimal(trainer, X, y)


@pytest.mark.parametrize("loss", ["softmax", "hinge"])
def test_a_worker_killed_in_mid_fit_changes_nothing(client, monkeypatch, loss):
    X, y = blobs()
    trainer, killed = Trainer(loss, 0.05, backend="numpy"), []
    client.wait_for_workers(2, timeout=120)
    undisturbed = trainer.fit(spread(X, 150), y).coef_

    def kill():
        import psutil

        holders = [
            w for w, keys in client.has_what().items() if any("gpulin_map" in k for k in keys)
        ]
        killed.append(psutil.Process(client.run(os.getpid, workers=holders[:1])[holders[0]]))
        killed[0].kill()

    # For the hinge, the duals have by then been replaced twice.
    after_iterate(monkeypatch, 2, kill)
    np.testing.assert_array_equal(trainer.fit(spread(X, 150), y).coef_, undisturbed)
    assert len(killed) == 1 and len(trainer.report_.history) > 2
    assert eventually(lambda: not killed[0].is_running())
    client.wait_for_workers(2, timeout=120)


def test_without_a_client_a_fit_says_what_to_do_and_predictions_work():
    X, y = blobs()
    with pytest.raises(ValueError, match="Client is active"):
        Trainer().fit(spread(X), y)
    trainer = Trainer(backend="numpy").fit(X, y)
    np.testing.assert_array_equal(trainer.predict(spread(X)).compute(), trainer.predict(X))


def test_dask_is_not_imported_for_other_input():
    script = (
        "import sys, gpulin; gpulin.Trainer().fit([[0], [1]], [0, 1]).score([[0]], [0]);"
        "sys.exit(any(name in sys.modules for name in ('dask', 'distributed')))"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.filterwarnings("ignore:the best C")
@pytest.mark.parametrize("scoring", [None, "accuracy"])
def test_C_is_chosen_as_it_is_in_memory(client, scoring):
    (X, y), weights = blobs(600), np.linspace(0, 2, 600)
    options = {"C": [1e-3, 1], "cv": 2, "scoring": scoring, "class_weight": "balanced", "tol": 1e-8}
    spread_out, local = (
        Trainer(backend="numpy", **options).fit(rows, y, weights) for rows in (spread(X), X)
    )
    np.testing.assert_allclose(spread_out.path_.fold_scores, local.path_.fold_scores, rtol=1e-3)
    np.testing.assert_allclose(spread_out.coef_, local.coef_, atol=1e-3)
