"""The bounds hold as an H100 and an A100 add, on data that show the bias of tensor cores."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from gpulin import Trainer, loss_and_grad
from gpulin.backends.cuda.plan.job import Method
from gpulin.backends.reference import BOUNDS, relative_error
from gpulin.check import (
    FUSED,
    SHORT_CUBLAS,
    TENSOR_ONE_READ,
    TENSOR_PRODUCTS,
    along_class_means,
    checks,
    uncentred,
)
from tests.cuda.support import CARDS, along, assert_exact, kernels_run, problem_of
from tests.scaling.support import assert_optimal, blobs


@pytest.fixture(params=["H100", "A100", pytest.param("gpu", marks=pytest.mark.gpu)])
def card(request):
    if request.param == "gpu":
        return request.getfixturevalue("gpu")
    emulator = request.getfixturevalue("emulator")
    emulator.card.limits = CARDS[request.param]._replace(multiprocessors=2)
    return emulator


def test_the_checks_on_uncentred_and_fitted_data(card):
    results = [check.run(card.backend) for check in checks(card.backend) if check.data]
    assert len(results) == 24 and [result for result in results if not result.passed] == []


@pytest.mark.parametrize("wanted", [TENSOR_ONE_READ, TENSOR_PRODUCTS], ids=str)
def test_a_long_float32_sum_of_positive_rows(card, wanted):
    problem = uncentred(problem_of("Softmax", 30_720, 64, 32))
    dW = problem.solve(along(card, wanted))[1]
    # Bias grows as √n: a twentieth of the bound here leaves room for ten million rows.
    assert relative_error(dW, problem.exact()[1]) <= BOUNDS["float32"] / 20


def test_a_long_float16_sum_of_positive_rows(card):
    problem = uncentred(problem_of("Softmax", 131_072, 8, 32, stored="float16"))
    wanted = SHORT_CUBLAS._replace(scores=Method.CUBLAS)
    dW = problem.solve(along(card, wanted))[1]
    assert relative_error(dW, problem.exact()[1]) <= BOUNDS["float16"] / 4


@pytest.mark.parametrize(
    ("stored", "d", "wanted"),
    [("float32", 4096, FUSED), ("float16", 65_536, SHORT_CUBLAS)],
    ids=str,
)
def test_long_rows_along_their_weights(card, stored, d, wanted):
    problem = problem_of("Softmax", 12, d, 200 if d == 4096 else 24, stored=stored, weights=stored)
    assert_exact(card, along_class_means(problem), wanted=wanted)


@pytest.mark.parametrize("stored", ["float16", "bfloat16"])
@pytest.mark.parametrize("loss", ["softmax", "hinge"])
@pytest.mark.parametrize(("n", "d", "K"), [(1, 9, 300), (70, 9, 3), (70, 256, 32), (70, 40, 200)])
def test_a_16_bit_w_is_taken_as_it_is(device, n, d, K, loss, stored):
    problem = problem_of(loss.title(), n, d, K, stored=stored, weights=stored, costs=False)
    X, y, W, b = map(device.put, (problem.X, problem.targets.y, problem.W, problem.b))
    found = loss_and_grad(X, y, W, b, loss=loss, sample_weight=problem.targets.weights)
    assert [part.dtype for part in found[1:]] == [np.float32] * 2
    assert (
        problem.error([*map(device.get, map(device.backend.xp.asarray, found))]) <= BOUNDS[stored]
    )
    if device.name == "emulator" and stored == "bfloat16":
        assert "split_values" not in kernels_run(device)


def test_a_16_bit_w_of_another_type_is_widened(device):
    problem = problem_of("Softmax", 70, 40, 50, stored="bfloat16", weights="float16")
    problem = replace(problem, b=None, targets=replace(problem.targets, weights=None))
    dW = loss_and_grad(*map(device.put, (problem.X, problem.targets.y, problem.W)))[1]
    assert relative_error(device.get(dW), problem.exact()[1]) <= BOUNDS["float32"]


@pytest.mark.parametrize("stored", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("loss", ["softmax", "hinge"])
def test_a_fit_takes_most_passes_with_a_16_bit_w_and_ends_without(emulator, loss, stored):
    emulator.card.guarded = False
    X, y = blobs(400, d=16, K=20)
    X = (X + 2).astype(stored)
    trainer = Trainer(loss, 0.1, backend="cuda").fit(X, y)
    assert_optimal(trainer, X.astype(float), y)
    passes = [each.kernel for each in emulator.card.launches if "one_read" in each.kernel]
    coarse = [kernel.split(", ")[2] != "float" for kernel in passes]
    assert sum(coarse) > len(coarse) / 2 and not coarse[-1]


def test_float16_weights_that_would_overflow_or_vanish_are_not_rounded(emulator):
    emulator.card.guarded = False
    X, y = blobs(200)
    for scale, C in ((2.0**-20, 1e12), (2.0**12, 1e-11)):
        scaled = (X * scale).astype(np.float16)
        assert_optimal(Trainer(C=C, backend="cuda").fit(scaled, y), scaled.astype(float), y)


@pytest.mark.parametrize("wanted", [TENSOR_ONE_READ, FUSED, SHORT_CUBLAS], ids=str)
def test_db_is_exact_unless_it_is_to_cancel_the_rounding_in_dw(card, wanted):
    problem = problem_of("Softmax", 300, 64, 32, stored="bfloat16", weights="bfloat16")
    problem.X[:, 0] = 1
    backend = along(card, wanted)
    assert relative_error(problem.solve(backend)[2], problem.exact()[2]) <= BOUNDS["float32"]
    arguments = (problem.loss, problem.targets_on(backend), *problem.model_on(backend))
    _, dW, db = map(card.get, backend.matrix(problem.X).loss_and_grad(*arguments, centring=True))
    assert (
        relative_error(db, dW[:, 0]) <= BOUNDS["float32"] < relative_error(db, problem.exact()[2])
    )
