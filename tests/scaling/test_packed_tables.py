"""With many classes, a hinge keeps only the largest few of each row's duals and curvature."""

import numpy as np
import pytest

from gpulin import Trainer
from gpulin.fitting import checkpoint, progress
from gpulin.objective import tables
from tests.scaling.support import after_iterate
from tests.training.oracles import HINGES, blobs

X, y = blobs(120, 4, 12, spread=2)


@pytest.fixture
def packing(monkeypatch):
    """From here on 12 classes are many. The widths of the stored duals are collected."""

    def begin():
        monkeypatch.setattr(tables, "MOST_STORED_SCORES", 0)
        monkeypatch.setattr(tables, "PACKED_WIDTH", 5)
        monkeypatch.setitem(tables.PIECE_SCORES, "numpy", 600)
        monkeypatch.setitem(tables.PIECE_SCORES, "cuda", 900)
        widths, record = set(), progress.Progress.record

        def noted(self, iterate):
            widths.add(iterate.objective.shards.sum(lambda s: s.targets.duals.shape, join=max)[1])
            record(self, iterate)

        monkeypatch.setattr(progress.Progress, "record", noted)
        return widths

    return begin


@pytest.mark.parametrize("loss", HINGES)
@pytest.mark.parametrize("C", [0.01, 1])
def test_the_minimum_is_the_same(device, packing, loss, C):
    least = Trainer(loss, C, backend="numpy", tol=1e-6).fit(X, y).report_.objective
    widths = packing()
    report = Trainer(loss, C, backend=device.backend_name).fit(X, y).report_
    assert report.converged and widths == {5}
    assert report.objective * (1 - report.history[-1].gap) <= least <= report.objective * 1.000001


def test_a_checkpoint_holds_them(packing, monkeypatch, tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    packing()
    trainer = Trainer("hinge", backend="numpy", tol=1e-4)
    history = trainer.fit(X, y).report_.history
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoint, "WORK_PER_WRITE", 0)
        after_iterate(patch, len(history) - 1, interrupt)
        trainer.set_params(checkpoint=tmp_path / "fit").fit(X, y)
    assert trainer.fit(X, y).report_.history[0].gap < history[0].gap / 100


def test_packing_keeps_the_largest_entries(monkeypatch):
    monkeypatch.setattr(tables, "PACKED_WIDTH", 2)
    table = np.array([[0, 0, 0, 0], [0.1, -1, 0.7, 0.2], [0, 0, 0, 3]])
    entries = tables.entries_of(*tables.packed(tables.entries_of(tables._thinned(table)), 3))
    assert list(zip(*entries, strict=True)) == [(1, 1, -1), (1, 2, 0.7), (2, 3, 3)]
