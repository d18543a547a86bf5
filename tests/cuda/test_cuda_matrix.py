"""The rest of the Matrix and Backend protocols: heads, sparse rows, samples, and waiting."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse

from gpulin.backends.heads import GroupHead, LabelFeatureHead
from gpulin.backends.reference import BOUNDS, relative_error
from tests.cuda.support import assert_exact, assert_same_bits, problem_of

STORAGE = {
    "dense": {},
    "float64": {"stored": "float64"},
    "bfloat16": {"stored": "bfloat16"},
    "sparse": {"density": 0.1},
}


@pytest.fixture
def small(device):
    """The device, with so little scratch on the emulator that every pass takes several chunks."""
    if device.name == "emulator":
        device.limit(scratch_bytes=3000, free_bytes=0)
    return device


def as_float64(X):
    return (X.toarray() if scipy.sparse.issparse(X) else X).astype(np.float64)


@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize("grouped", [True, False])
def test_heads(small, grouped, storage):
    outputs, span = (1, 5) if grouped else (3, 1)
    rows = problem_of("Softmax", 300 * span, 12, outputs, **STORAGE[storage])
    examples = problem_of("Softmax", 300, 3, 5, stored=rows.W.dtype.name)
    X, features = as_float64(rows.X), examples.W
    head = GroupHead(span) if grouped else LabelFeatureHead(features)

    S = head.scores(X @ rows.W.T + rows.b)
    scores, weights = S.copy(), examples.targets.weights
    value = examples.loss.evaluate(S, examples.targets) @ weights
    slopes = head.adjoint(S * weights[:, None])

    backend, bound = small.backend, BOUNDS[rows.X.dtype.name]
    head = head if grouped else LabelFeatureHead(small.put(features))
    matrix, model = backend.matrix(rows.X), (small.put(rows.W), small.put(rows.b), head)
    found = matrix.loss_and_grad(examples.loss, examples.targets_on(backend), *model)
    assert relative_error(small.get(found[0]), value) <= bound
    assert relative_error(small.get(found[1]), slopes.T @ X) <= bound
    # A group's slopes cancel, so db is compared with the size of its terms.
    assert np.abs(small.get(found[2]) - slopes.sum(axis=0)).max() <= bound * np.linalg.norm(slopes)
    visited = matrix.map_scores(lambda rows, S: (rows, small.get(S).copy()), *model)
    assert all(relative_error(S, scores[rows]) <= bound for rows, S in visited)
    assert sum(len(S) for _, S in visited) == 300


@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize("squared", [False, True])
def test_adjoint(small, squared, storage):
    problem = problem_of("Softmax", 300, 12, 4, **STORAGE[storage])
    slopes = np.asfortranarray(problem.exact_rows()[2], problem.W.dtype)
    found = small.backend.matrix(problem.X).adjoint(small.put(slopes.T).T, squared=squared)
    expected = slopes.T @ as_float64(problem.X) ** (1 + squared)
    assert relative_error(small.get(found), expected) <= BOUNDS[problem.X.dtype.name]


@pytest.mark.parametrize("storage", STORAGE)
def test_peaks(small, storage):
    X = problem_of("Softmax", 300, 12, 4, **STORAGE[storage]).X
    peaks = small.get(small.backend.matrix(X).peaks())
    assert peaks.dtype == np.float64 and np.array_equal(peaks, np.abs(as_float64(X)).max(axis=0))


def test_peaks_of_sparse_float64_are_exact(device):
    X = scipy.sparse.csr_array(np.array([[0.1, -1e-60, 0], [-0.05, 0, 1e60]]))
    assert device.get(device.backend.matrix(X).peaks()).tolist() == [0.1, 1e-60, 1e60]


def test_a_stepped_slice_of_sparse_rows(emulator):
    X = problem_of("Softmax", 40, 90, 2, density=0.1).X
    taken = emulator.backend.matrix(X).take(slice(None, None, -3))
    assert np.array_equal(emulator.get(taken.dense(X.dtype)), X.toarray()[::-3])


@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize("rows", [slice(7, 30), slice(5, 5), [9, 2, 2, 39]])
def test_take_and_compact(device, rows, storage):
    X = problem_of("Softmax", 40, 90, 2, **STORAGE[storage]).X
    matrix = device.backend.matrix(device.put(X))
    taken = matrix.take(rows if isinstance(rows, slice) else device.put(np.array(rows)))
    expected = as_float64(X)[rows]
    assert (taken.shape, taken.stored) == (expected.shape, np.count_nonzero(expected))
    assert np.array_equal(device.get(taken.dense(np.float64)), expected)
    columns, compacted = taken.compact()
    columns = columns if isinstance(columns, slice) else device.get(columns)
    assert np.array_equal(device.get(compacted.dense(np.float64)), expected[:, columns])
    assert compacted.stored == taken.stored


@pytest.mark.parametrize("index", [np.int32, np.int64])
@pytest.mark.parametrize("K", [2, 3, 17, 132, 600])
def test_sparse_rows_empty_unsorted_and_repeated(small, K, index):
    problem = problem_of("Softmax", 200, 30, K, density=0.1)
    rng = np.random.default_rng(1)
    indptr = np.r_[0, 0, np.sort(rng.integers(900, size=197)), 900, 900].astype(index)
    indices = np.where(rng.random(900) < 0.5, 7, rng.integers(25, size=900)).astype(index)
    X = scipy.sparse.csr_array(
        (rng.normal(0, 0.3, 900).astype(np.float32), indices, indptr), (200, 30)
    )
    assert X.indices.dtype == index
    assert_exact(small, replace(problem, X=X.toarray()), X)


def test_a_frequent_feature_is_summed_in_pieces(emulator):
    problem = problem_of("Softmax", 5000, 20, 3, density=0.01)
    found = assert_exact(emulator, problem)
    assert sum("segment_sums" in launch.kernel for launch in emulator.card.launches) == 3
    emulator.card.reverse = True
    assert_same_bits(found, problem.solve(emulator.backend))


def test_a_sparse_matrix_with_no_entries(device):
    problem = problem_of("Softmax", 9, 5, 3)
    assert_exact(
        device, replace(problem, X=0 * problem.X), scipy.sparse.csr_array((9, 5), dtype="f")
    )


def test_no_rows(emulator):
    problem = problem_of("Softmax", 9, 5, 3)
    empty = replace(problem, X=problem.X[:0], targets=problem.targets[:0])
    assert not any(part.any() for part in empty.solve(emulator.backend))
    assert len(emulator.backend.matrix(empty.X).predict(emulator.put(problem.W), None)) == 0


@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize(("loss", "K"), [("Softmax", 3), ("Softmax", 50), ("Hinge", 300)])
def test_a_pass_does_not_wait_for_the_card(emulator, loss, K, storage):
    problem, backend = problem_of(loss, 70, 12, K, **STORAGE[storage]), emulator.backend
    matrix = backend.matrix(problem.X)
    arguments = (problem.loss, problem.targets_on(backend), backend.put(problem.W), None)
    emulator.limit(scratch_bytes=20_000)
    matrix.loss_and_grad(*arguments)  # sparse rows are sorted by column, once
    waits = emulator.card.waits
    matrix.loss_and_grad(*arguments)
    matrix.predict(*arguments[2:])
    assert emulator.card.waits == waits


@pytest.mark.parametrize("K", [3, 50])
def test_threads_share_no_scratch(device, K):
    problems = [problem_of("Softmax", 70, 12, K, seed=seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(lambda problem: assert_exact(device, problem), problems))) == 8


def test_cholesky(device):
    root = np.random.default_rng(0).standard_normal((6, 6))
    A = root @ root.T + np.eye(6)
    solve = device.backend.cholesky(device.put(A.copy()))
    for v in (root[0], root[:, :2]):
        np.testing.assert_allclose(A @ device.get(solve(device.put(v))), v, atol=1e-12)
    with pytest.raises(np.linalg.LinAlgError):
        device.backend.cholesky(device.put(A - 50 * np.eye(6)))
