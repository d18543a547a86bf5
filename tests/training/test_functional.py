"""`loss_and_grad` and `score_loss_and_grad`, as users call them."""

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from gpulin import loss_and_grad, score_loss_and_grad
from gpulin.backends.numpy import NUMPY
from gpulin.backends.reference import BOUNDS, dtype_named, relative_error
from tests.training.oracles import EVERY_LOSS, blobs, row_losses


def inputs(n=50, d=6, K=4):
    X, y = blobs(n, d, K)
    random = np.random.default_rng(1)
    return X, y, random.normal(size=(K, d)) / d**0.5, random.normal(size=K)


def on(device, *arrays, **options):
    results = loss_and_grad(*(device.put(array) for array in arrays), **options)
    return [
        np.asarray(result) if device.name == "numpy" else device.get(result) for result in results
    ]


def assert_close(found, expected, bound):
    for ours, exact in zip(found, expected, strict=True):
        assert relative_error(ours, exact) <= bound


def by_definition(X, y, W, b, loss="softmax"):
    S = X.astype(np.float64) @ W.T + b
    dS = score_loss_and_grad(S, y, loss=loss)[1]
    return row_losses(loss, S, y).sum(), dS.T @ X.astype(np.float64), dS.sum(axis=0)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("loss", EVERY_LOSS)
def test_every_loss_and_layout(device, loss, sparse):
    X, y, W, b = inputs()
    X[X < 0.3] = 0
    found = on(device, scipy.sparse.csr_matrix(X) if sparse else X, y, W, b, loss=loss)
    assert_close(found, by_definition(X, y, W, b, loss), 1e-12)


@pytest.mark.parametrize("stored", BOUNDS)
@pytest.mark.parametrize("shape", [(30_000, 70, 5), (3000, 20, 200), (700, 785, 10)])
def test_many_chunks_on_the_cpu_are_accurate_and_repeat(shape, stored):
    X, y, W, b = inputs(*shape)
    X, W, b = X.astype(dtype_named(stored)), np.float32(W), np.float32(b)
    found = loss_and_grad(X, y, W, b)
    assert found[1].dtype == (np.float64 if stored == "float64" else np.float32)
    assert_close(found, by_definition(X, y, W, b), min(BOUNDS[stored], 2e-5))
    assert_array_equal(loss_and_grad(X, y, W, b)[1], found[1])


@pytest.mark.parametrize("K", [2, 3, 31, 33, 1025])
@pytest.mark.parametrize(("n", "d"), [(1, 1), (7, 3), (33, 54), (7, 785)])
def test_small_and_odd_shapes_on_the_cpu(n, d, K):
    X, _, W, b = inputs(n, d, K)
    y = np.full(n, K - 1)
    for loss in ("softmax", "hinge"):
        assert_close(loss_and_grad(X, y, W, b, loss=loss), by_definition(X, y, W, b, loss), 1e-12)


def test_every_float16_is_read_exactly():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    X = halves[np.isfinite(halves)].reshape(1, -1)
    dW = loss_and_grad(X, [0], np.zeros((2, X.size)), loss="hinge")[1]
    assert_array_equal(dW[1], X[0].astype(np.float32))


def test_equal_bfloat16_rows_sum_without_loss(device):
    X, y, W, b = inputs(1)
    X, y = np.repeat(X, 4096, axis=0).astype(ml_dtypes.bfloat16), np.repeat(y, 4096)
    assert_close(on(device, X, y, W, b), by_definition(X, y, W, b), 2e-5)


def test_a_flat_softmax_drops_no_entries(device):
    X, y = np.float32(blobs(9, 3)[0]), np.arange(9)
    W, b = np.zeros((5000, 3)), np.zeros(5000)
    assert_allclose(on(device, X, y, W, b)[1], by_definition(X, y, W, b)[1], rtol=1e-4)


@pytest.mark.parametrize("loss", ["softmax", "hinge"])
def test_integer_weights_are_repeated_rows(device, loss):
    X, y, W, b = inputs()
    counts = np.arange(50) % 4
    found = on(device, X, y, W, b, loss=loss, sample_weight=device.put(counts))
    assert_close(found, by_definition(X.repeat(counts, 0), y.repeat(counts), W, b, loss), 1e-12)


def test_cost_sets_the_margins(device):
    X, y, W, b = inputs()
    cost = np.arange(16.0).reshape(4, 4) * (1 - np.eye(4))
    expected = row_losses("hinge", X @ W.T + b, y, cost).sum()
    assert on(device, X, y, W, b, loss="hinge", cost=cost)[0] == pytest.approx(expected, rel=1e-12)


def test_out_may_be_the_scores(device):
    X, y, _, _ = inputs(d=4)
    S, expected = device.put(X.copy()), score_loss_and_grad(X, y)[1]
    assert score_loss_and_grad(S, y, out=S)[1] is S
    assert_allclose(device.get(S), expected, rtol=1e-12)


def test_rows_past_two_to_the_31_entries_score_as_they_do_alone():
    row, _, W, b = inputs(1, 2**15, 2)
    X = np.broadcast_to(np.float32(row), (2**16 + 1, 2**15))
    weights = np.zeros(len(X))
    weights[-1] = 1
    found = loss_and_grad(X, np.ones(len(X), int), W, b, sample_weight=weights)
    assert_close(found, by_definition(X[-1:], np.array([1]), W, b), 2e-5)


@pytest.mark.parametrize("loss", ["softmax", "hinge"])
@pytest.mark.parametrize(
    ("argument", "entry", "message"),
    [
        (0, np.nan, "X contains NaN in row 3"),
        (0, -np.inf, "X contains infinity in row 3"),
        (1, 4, "y is out of range in row 3"),
        (1, -1, "y is out of range in row 3"),
        (2, np.nan, "W contains NaN"),
        (3, np.inf, "b contains NaN or infinity"),
    ],
)
def test_bad_entries_are_named(device, loss, argument, entry, message):
    arrays = inputs()
    arrays[argument][3] = entry
    with pytest.raises(ValueError, match=message):
        on(device, *arrays, loss=loss)


def test_bad_shapes_and_options_are_named(device):
    X, y, W, b = inputs()
    for arrays, options, message in [
        ((X, y[1:], W), {}, "y must have length 50"),
        ((X, y, W.T), {}, "W must be K×6"),
        ((X, y, W, b[1:]), {}, "b must have length 4"),
        ((X, y + 0.5, W), {}, "whole numbers"),
        ((X, y, W), {"loss": "squared"}, "loss must be one of"),
        ((X, y, W), {"sample_weight": device.put(-np.ones(50))}, "sample_weight is negative"),
        ((X, y, W), {"loss": "hinge", "cost": np.ones((4, 4))}, "zero on the diagonal"),
    ]:
        with pytest.raises(ValueError, match=message):
            on(device, *arrays, **options)
    with pytest.raises(ValueError, match="S contains NaN"):
        score_loss_and_grad(device.put(np.full((2, 3), np.nan)), [0, 1])


@pytest.mark.parametrize("order", ["C", "F"])
def test_the_adjoint_of_a_few_slopes_in_many_classes_over_several_chunks(order):
    random = np.random.default_rng(0)
    X, slopes = random.normal(size=(5000, 3)), np.zeros((5000, 70), order=order)
    slopes[np.arange(5000), random.integers(70, size=5000)] = 1
    np.testing.assert_allclose(NUMPY.matrix(X).adjoint(slopes), slopes.T @ X, atol=1e-12)
