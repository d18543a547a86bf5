"""A fit that is stopped goes on from its file, and no other fit is misled by that file."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gpulin
from gpulin import Trainer
from gpulin.fitting import checkpoint, fit
from gpulin.saving.storage import read_arrays, write_arrays
from tests.scaling.support import after_iterate, assert_optimal, blobs

X, y = blobs()


class Killed(BaseException):
    pass


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.checkpoint"


def killed(trainer, after=3, error=Killed):
    def kill():
        raise error

    with pytest.MonkeyPatch.context() as patch, pytest.raises(error):
        patch.setattr(checkpoint, "WORK_PER_WRITE", 0)
        after_iterate(patch, after, kill)
        trainer.fit(X, y)


def test_a_killed_process_resumes(path):
    script = f"""
import os, pytest, gpulin
from gpulin.fitting import checkpoint
from tests.scaling.support import after_iterate, blobs
checkpoint.WORK_PER_WRITE = 0
after_iterate(pytest.MonkeyPatch(), 4, lambda: os._exit(9))
gpulin.Trainer(backend="numpy", checkpoint={str(path)!r}).fit(*blobs())
"""
    root = __file__.rpartition("tests")[0]
    assert subprocess.run([sys.executable, "-c", script], cwd=root).returncode == 9
    history = Trainer(backend="numpy").fit(X, y).report_.history
    resumed = Trainer(backend="numpy", checkpoint=path).fit(X, y)
    assert resumed.report_.history[0].objective == pytest.approx(history[3].objective, rel=1e-12)
    assert_optimal(resumed, X, y)


@pytest.mark.parametrize("error", [Killed, KeyboardInterrupt])
@pytest.mark.parametrize("loss", ["softmax", "hinge"])
def test_a_fit_resumes_on_another_backend_and_in_other_pieces(
    device, monkeypatch, path, loss, error
):
    killed(Trainer(loss, 0.05, backend="numpy", checkpoint=path), error=error)
    saved, resumed_from, solve = read_arrays(path)[0]["weights"][:, :-1], [], fit.solve

    def noted(problem, start, *rest):
        resumed_from.append(device.get(start.objective.layout.split(start.theta)[0]))
        return solve(problem, start, *rest)

    monkeypatch.setattr(fit, "solve", noted)
    options = {"backend": device.backend_name, "memory_limit": 200_000}
    resumed = Trainer(loss, 0.05, checkpoint=path, **options).fit(X, y)
    assert saved.any()
    np.testing.assert_allclose(resumed_from[0], saved, rtol=1e-12)
    assert_optimal(resumed, X, y)


@pytest.mark.parametrize(
    ("name", "options"),
    {"softmax": {}, "hinge": {"loss": "hinge"}, "sgd": {"solver": "sgd"}}.items(),
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_checkpoint_of_the_first_release_resumes(path, name, options):
    shutil.copy(Path(__file__).parent / "checkpoints" / f"{name}-0.1.0.checkpoint", path)
    afresh = Trainer(backend="numpy", **options).fit(X, y).report_
    resumed = Trainer(backend="numpy", checkpoint=path, **options).fit(X, y).report_
    # That release's file gives a hinge its weights, but no duals.
    head_start = 1 if name == "hinge" else 0.95
    assert resumed.history[0].objective < head_start * afresh.history[0].objective
    assert resumed.objective == pytest.approx(afresh.objective, rel=1e-2)


def test_a_checkpoint_that_cannot_be_written_does_not_cost_the_fit(monkeypatch, tmp_path):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(checkpoint, "WORK_PER_WRITE", 0)
    after_iterate(monkeypatch, 2, lambda: shutil.rmtree(folder))
    with pytest.warns(UserWarning, match="checkpoint") as caught:
        model = Trainer(backend="numpy", checkpoint=folder / "fit").fit(X, y)
    assert len(caught) == 1
    monkeypatch.undo()
    assert_optimal(model, X, y)


@pytest.mark.parametrize("recut", [{}, {"memory_limit": 200_000}], ids=["as it was", "streamed"])
def test_a_hinge_resumes_with_its_duals(path, recut):
    trainer = Trainer("hinge", 0.05, backend="numpy", tol=1e-4)
    history = trainer.fit(X, y).report_.history
    killed(trainer.set_params(checkpoint=path), after=len(history) - 1)
    resumed = trainer.set_params(**recut).fit(X, y).report_.history
    # The gap needs good duals as well as good weights: without them it starts where it first did.
    assert resumed[0].gap < history[0].gap / 100
    assert len(resumed) < len(history) / 2


@pytest.mark.parametrize(
    "options",
    [{"solver": "gd"}, {"solver": "sgd", "average": True}, {"loss": "perceptron"}],
    ids=["gd", "sgd", "perceptron"],
)
def test_solvers_that_count_steps_end_where_they_would_have(path, options):
    options |= {"tol": 0, "backend": "numpy", "batch_size": 50}
    expected = {n: Trainer(max_iter=n, **options).fit(X, y).coef_ for n in (2, 6, 8)}
    killed(Trainer(max_iter=6, checkpoint=path, **options))
    # Resumed; finished already; extended; and shorter than what the file holds.
    for steps, reviews in [(6, 4), (6, 7), (8, 3), (2, 3)]:
        trainer = Trainer(max_iter=steps, checkpoint=path, **options).fit(X, y)
        np.testing.assert_allclose(trainer.coef_, expected[steps], rtol=1e-12)
        assert trainer.n_iter_ == steps and len(trainer.report_.history) <= reviews + 1


def changed(array, value):
    array = array.copy()
    array.flat[7] = value
    return array


OTHER_FITS = {
    "C": ({"C": 2}, (X, y)),
    "loss": ({"loss": "hinge"}, (X, y)),
    "intercept": ({"fit_intercept": False}, (X, y)),
    "class weights": ({"class_weight": {0: 2}}, (X, y)),
    "one entry": ({}, (changed(X, 9), y)),
    "one label": ({}, (X, changed(y, 0))),
    "one weight": ({}, (X, y, changed(np.ones(600), 2))),
    "signs": ({}, (-X, y)),
    "columns": ({}, (X[:, :4], y)),
}


@pytest.mark.parametrize("other", OTHER_FITS)
def test_another_fit_is_never_resumed(path, other):
    options, data = OTHER_FITS[other]
    trainer = Trainer(backend="numpy", checkpoint=path, **options)
    killed(Trainer(backend="numpy", checkpoint=path))
    unfinished = path.read_bytes()
    with pytest.raises(ValueError, match="unfinished fit of other data or options"):
        trainer.fit(*data)
    assert path.read_bytes() == unfinished

    Trainer(backend="numpy", checkpoint=path).fit(X, y)
    afresh = Trainer(backend="numpy", **options).fit(*data)
    np.testing.assert_array_equal(trainer.fit(*data).coef_, afresh.coef_)


@pytest.mark.parametrize("kind", ["text", "empty", "model", "newer", "damaged"])
def test_other_files_are_left_alone(path, kind):
    trainer, message = Trainer(backend="numpy", checkpoint=path).fit(X, y), "is not a checkpoint"
    arrays, fields = read_arrays(path)
    if kind == "model":
        trainer.save(path)
        assert gpulin.load(path).score(X, y) == trainer.score(X, y)
    elif kind == "newer":
        write_arrays(path, arrays, fields | {"version": 2})
        message = "format version 2"
    elif kind == "damaged":
        write_arrays(path, arrays | {"weights": arrays["weights"][:2]}, fields)
        message = "is damaged"
    else:
        path.write_text("notes" * (kind == "text"))
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        trainer.fit(X, y)
    assert path.read_bytes() == before


def test_misuse_is_refused_before_any_work(path, plans):
    with pytest.raises(FileNotFoundError):
        Trainer(checkpoint=path / "missing" / "file").fit(X, y)
    with pytest.raises(ValueError, match="checkpoint must be a path"):
        Trainer(checkpoint=True).fit(X, y)
    with pytest.raises(ValueError, match="not to partial_fit"):
        Trainer(checkpoint=path).partial_fit(X, y)
    with pytest.raises(ValueError, match="not to a choice of C"):
        Trainer(checkpoint=path).fit_path(X, y, [1])
    assert not plans and not path.exists()
