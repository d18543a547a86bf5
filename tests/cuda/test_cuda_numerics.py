"""Small inputs with known answers, each standing for a way that sums and exponentials go wrong."""

from dataclasses import replace

import numpy as np
import pytest

from gpulin.backends.reference import BOUNDS, KnownPass, dtype_named, relative_error
from gpulin.check import EVERY_LOSS
from gpulin.losses import Targets
from tests.cuda.support import assert_exact, problem_of

SOFTMAX = EVERY_LOSS["Softmax"]


def row_loss(device, loss, scores, y, dtype=np.float32):
    S = device.put(np.array(scores, dtype))
    values = device.backend.row_loss(EVERY_LOSS[loss], S, Targets(device.put(np.array(y))), S)
    return device.get(values), device.get(S)


def through_the_bias(device, loss, scores, y):
    """One row with these scores, through a whole pass: its value and its slopes."""
    b, X = np.array(scores, np.float32), np.zeros((1, 3), np.float32)
    W = np.zeros((len(b), 3), np.float32)
    value, _, db = KnownPass(EVERY_LOSS[loss], X, Targets(np.array([y])), W, b).solve(
        device.backend
    )
    return value, db


def alone(device, loss, scores, y):
    values, slopes = row_loss(device, loss, [scores], [y])
    return values[0], slopes[0]


both_ways = pytest.mark.parametrize("evaluate", [alone, through_the_bias])


@both_ways
def test_extreme_scores(device, evaluate):
    value, slopes = evaluate(device, "Softmax", [-1000, -1001, -1002], 0)
    np.testing.assert_allclose(slopes, [0.665241 - 1, 0.244728, 0.090031], atol=1e-6)
    assert value == pytest.approx(-np.log(0.665241), rel=1e-5)
    value, slopes = evaluate(device, "Softmax", [1e30, -1e30, 0], 1)
    assert (value, list(slopes)) == (pytest.approx(2e30), [1, -1, 0])
    value, slopes = evaluate(device, "OvaLogistic", [1e30, -1e30, -1e30], 1)
    assert (value, list(slopes)) == (pytest.approx(2e30), [1, -1, 0])


@both_ways
@pytest.mark.parametrize("K", [3, 300])
def test_tiny_losses_keep_their_precision(device, evaluate, K):
    value, slopes = evaluate(device, "Softmax", [30] + [0] * (K - 1), 0)
    np.testing.assert_allclose([value, -slopes[0]], (K - 1) * np.exp(-30), rtol=2e-5)
    value, _ = evaluate(device, "OvaLogistic", [30] + [-30] * (K - 1), 0)
    np.testing.assert_allclose(value, K * np.exp(-30), rtol=2e-5)


@both_ways
@pytest.mark.parametrize("K", [4, 64, 3000])
def test_ties_go_to_the_first_rival(device, evaluate, K):
    for loss, expected in (("Hinge", 1), ("Perceptron", 0)):
        value, slopes = evaluate(device, loss, [0] * K, 0)
        assert (value, list(slopes)) == (expected, [-1, 1] + [0] * (K - 2))
    value, slopes = evaluate(device, "Hinge", [1] + [0] * (K - 1), 0)
    assert value == 0 and not slopes.any()


@pytest.mark.parametrize("K", [4, 64, 300, 3000])
def test_prediction_takes_the_first_best_and_marks_bad_rows(device, K):
    X = np.ones((40, 2), np.float32)
    X[[5, 6], 0] = np.nan, np.inf
    W = np.zeros((K, 2), np.float32)
    W[[2, K - 1], 0] = 1
    with np.errstate(invalid="ignore"):
        found = device.get(device.backend.matrix(X).predict(device.put(W), None))
    assert list(found) == [2] * 5 + [-1, -1] + [2] * 33


@pytest.mark.parametrize("stored", BOUNDS)
def test_a_flat_softmax_drops_no_entry(device, stored):
    problem = problem_of("Softmax", 9, 8, 5000, stored=stored)
    flat = replace(problem, W=0 * problem.W, b=None)
    _, dW, _ = assert_exact(device, flat)
    unseen = np.setdiff1d(np.arange(5000), problem.targets.y)
    assert relative_error(dW[unseen], flat.exact()[1][unseen]) <= BOUNDS[stored]


def equal_rows(n, d, K, stored):
    problem = problem_of("Softmax", 1, d, K, stored=stored)
    return replace(
        problem, X=problem.X.repeat(n, axis=0), targets=problem.targets[np.zeros(n, int)]
    )


@pytest.mark.parametrize("stored", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("K", [3, 50, 130])
def test_sums_of_equal_rows(device, K, stored):
    assert_exact(device, equal_rows(4096, 8, K, stored))


@pytest.mark.parametrize("scratch_bytes", [10_000, 300_000])
def test_16_bit_sums_in_any_chunks(emulator, scratch_bytes):
    emulator.limit(scratch_bytes=scratch_bytes, free_bytes=0)
    emulator.card.guarded = False
    assert_exact(emulator, equal_rows(4096, 8, 130, "bfloat16"))


def test_a_long_pass_does_not_drift(emulator):
    emulator.limit(threads=128)  # one block, in which a thread meets 25,000 like terms
    emulator.card.guarded = False
    assert_exact(emulator, equal_rows(400_000, 3, 2, "float32"))


@pytest.mark.parametrize("stored", ["float16", "bfloat16"])
def test_rounding_of_slopes_has_no_bias(device, stored):
    # Classes are almost balanced and X is positive, so the gradient is a small difference of sums.
    n, K = 130 * 200, 130
    X = np.random.default_rng(0).uniform(0, 1, (n, 8)).astype(dtype_named(stored))
    y = np.r_[np.arange(n - 1500) % K, np.zeros(1500, int)]
    assert_exact(device, KnownPass(SOFTMAX, X, Targets(y), np.zeros((K, 8), np.float32), None))


@pytest.mark.parametrize("stored", ["float16", "bfloat16"])
@pytest.mark.parametrize("K", [3, 50])
def test_weights_are_not_rounded_to_16_bits(device, K, stored):
    problem = problem_of("Softmax", 70, 40, K, stored=stored)
    rounded = replace(problem, W=problem.W.astype(problem.X.dtype).astype(np.float32))
    assert problem.error(rounded.exact()) > 2 * BOUNDS["float32"]
    assert_exact(device, problem, bound=BOUNDS["float32"])


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_float16_takes_row_weights_of_any_size(device, scale):
    problem = problem_of("Softmax", 70, 40, 50, stored="float16")
    problem.targets.weights[:] *= scale
    assert_exact(device, problem)


@pytest.mark.parametrize("K", [3, 50])
def test_integer_weights_repeat_rows(device, K):
    problem = problem_of("Softmax", 40, 9, K, stored="float64")
    problem.targets.weights[:] = counts = np.arange(40) % 4
    rows = np.arange(40).repeat(counts)
    repeated = replace(problem, X=problem.X[rows], targets=Targets(problem.targets.y[rows]))
    assert repeated.error(problem.solve(device.backend)) <= BOUNDS["float64"]
