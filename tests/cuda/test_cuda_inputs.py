"""Layouts, uploads and bad input."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from gpulin.backends.cuda.plan.job import ON_THE_HOST
from gpulin.backends.reference import BOUNDS, relative_error
from gpulin.check import EVERY_LOSS, FUSED, SHORT_CUBLAS, TENSOR_ONE_READ
from gpulin.prediction.model import each_class, top_classes
from tests.cuda.support import along, assert_exact, problem_of


def _padded(put, X, before, after):
    """X within wider rows of NaN."""
    wide = np.full((len(X), before + X.shape[1] + after), np.nan, X.dtype)
    wide[:, before : before + X.shape[1]] = X
    return put(wide)[:, before : before + X.shape[1]]


LAYOUTS = {
    "fortran": lambda put, X: put(X.T.copy()).T,
    "stepped rows": lambda put, X: put(X.repeat(2, axis=0))[::2],
    "stepped columns": lambda put, X: put(X.repeat(2, axis=1))[:, ::2],
    "reversed rows": lambda put, X: put(X[::-1].copy())[::-1],
    "reversed columns": lambda put, X: put(X[:, ::-1].copy())[:, ::-1],
    "misaligned": lambda put, X: put(np.r_[X[0, :1], X.ravel()])[1:].reshape(X.shape),
    "padded": lambda put, X: _padded(put, X, 8, 8),
    "padded oddly": lambda put, X: _padded(put, X, 1, 2),
}


@pytest.mark.parametrize("stored", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("loss", "K", "wanted"),
    [
        ("Softmax", 3, None),
        ("Softmax", 50, FUSED),
        ("Softmax", 50, SHORT_CUBLAS),
        ("Softmax", 33, TENSOR_ONE_READ),
        ("Hinge", 300, None),
    ],
    ids=str,
)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_of_x(device, layout, loss, K, wanted, stored):
    problem = problem_of(loss, 70, 64, K, stored=stored)
    X = LAYOUTS[layout](device.put, problem.X)
    assert_exact(device, problem, X, wanted=wanted)
    assert device.get(X).tobytes() == problem.X.tobytes()


@pytest.mark.parametrize(
    "options",
    [{}, {"stored": "float16"}, {"stored": "float16", "weights": "float16"}, {"density": 0.3}],
)
@pytest.mark.parametrize("K", [3, 50])
@pytest.mark.parametrize("layout", ["fortran", "stepped columns", "reversed rows", "padded oddly"])
def test_layouts_of_everything_else(device, layout, K, options):
    problem = problem_of("ProximalHinge", 70, 9, K, **options)

    def arrange(array):
        if array.ndim == 1:
            return device.put(array.repeat(2))[::2]
        return LAYOUTS[layout](device.put, array)

    targets = replace(problem.targets.converted(arrange), y=arrange(problem.targets.y))
    matrix = device.backend.matrix(problem.X)
    found = matrix.loss_and_grad(problem.loss, targets, arrange(problem.W), arrange(problem.b))
    assert problem.error([*map(device.get, found)]) <= BOUNDS[problem.X.dtype.name]


@pytest.mark.parametrize("K", [1, 10, 33, 300, 2501])
@pytest.mark.parametrize("layout", ["fortran", "misaligned"])
def test_row_loss_to_another_array(device, layout, K):
    problem = problem_of("OvaLogistic", 37, 2, K, stored="float64")
    scores, values, slopes = problem.exact_rows()
    S, out = (LAYOUTS[layout](device.put, array) for array in (scores, 0 * scores))
    found = device.backend.row_loss(problem.loss, S, problem.targets_on(device.backend), out)
    assert relative_error(device.get(found), values) <= BOUNDS["float64"]
    assert relative_error(device.get(out), slopes) <= BOUNDS["float64"]
    assert np.array_equal(device.get(S), scores)


@pytest.mark.parametrize("scratch_bytes", [256, 8000, 1 << 28])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_host_arrays_upload_in_pieces(emulator, layout, scratch_bytes):
    emulator.limit(scratch_bytes=scratch_bytes)
    X = LAYOUTS[layout](np.asarray, np.arange(37 * 21, dtype=np.float32).reshape(37, 21))
    X.flags.writeable = False
    held = emulator.put(X)
    assert held.flags.c_contiguous and np.array_equal(emulator.get(held), X)


def test_a_memory_map_is_not_copied_whole(emulator, tmp_path):
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", ">i2", (2000, 1000), fortran_order=True)
    X[-1] = np.arange(1000)
    emulator.limit(scratch_bytes=1 << 20)
    tracemalloc.start()
    held = emulator.backend.matrix(X).dense(np.float32)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < held.nbytes + (1 << 20)
    assert np.array_equal(emulator.get(held), X)


@pytest.mark.parametrize("integer", [np.bool_, np.uint8, np.int16, np.int64])
def test_integer_x(device, integer):
    problem = problem_of("Softmax", 70, 9, 3, stored="float64")
    problem = replace(problem, X=(problem.X > 0).astype(integer))
    for X in (problem.X, device.put(problem.X)):
        assert_exact(device, problem, X, BOUNDS["float64"])


def test_the_top_classes_of_a_single_column(device):
    merits = each_class(device.put(np.float32([[1], [-1], [0]])))
    assert device.get(top_classes(merits, 2)).tolist() == [[1, 0], [0, 1], [0, 1]]


FAULTS = {
    "negative label": ("y", -1),
    "label K": ("y", None),
    "label past 32 bits": ("y", 2**32),
    "negative weight": ("weights", -1),
    "infinite weight": ("weights", np.inf),
    "NaN weight": ("weights", np.nan),
    "NaN in X": ("X", np.nan),
    "infinity in X": ("X", -np.inf),
}


@pytest.mark.parametrize("loss", ["Hinge", "OvaHinge", "ProximalHinge"])
@pytest.mark.parametrize(
    ("shape", "wanted"),
    [
        ((21, 7), None),
        ((21, 50), FUSED),
        ((64, 33), TENSOR_ONE_READ),
        ((21, 300), None),
        ((21, 7), ON_THE_HOST),
    ],
    ids=str,
)
@pytest.mark.parametrize("fault", FAULTS)
def test_bad_input_gives_nan_and_stays_in_bounds(emulator, fault, shape, wanted, loss):
    problem = problem_of(loss, 40, *shape)
    name, value = FAULTS[fault]
    array = problem.X[:, -1] if name == "X" else getattr(problem.targets, name)
    array[-1] = shape[1] if value is None else value
    with np.errstate(all="ignore"):
        assert np.isnan(problem.solve(along(emulator, wanted))[0])


@pytest.mark.parametrize("wanted", [None, ON_THE_HOST], ids=str)
@pytest.mark.parametrize("loss", EVERY_LOSS)
def test_row_loss_marks_only_the_bad_rows(emulator, loss, wanted):
    problem = problem_of(loss, 9, 2, 333)
    S = problem.exact_rows()[0].astype(np.float32)
    S[[1, 2, 3], 200] = np.nan, np.inf, -np.inf
    problem.targets.y[[5, 6]] = -1, 333
    S = emulator.put(S)
    backend = along(emulator, wanted)
    with np.errstate(all="ignore"):
        values = backend.row_loss(problem.loss, S, problem.targets_on(backend), S)
    assert list(np.flatnonzero(np.isnan(emulator.get(values)))) == [1, 2, 3, 5, 6]
