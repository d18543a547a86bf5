"""Every path against float64, on every device."""

from dataclasses import replace

import numpy as np
import pytest

from gpulin.backends.cuda.plan.job import Method, Path
from gpulin.backends.reference import BOUNDS, off_the_kinks, relative_error
from gpulin.check import (
    EVERY_LOSS,
    FMAS,
    FUSED,
    SHORT_CUBLAS,
    TENSOR_ONE_READ,
    TENSOR_PRODUCTS,
    CheckResult,
    checks,
)
from tests.cuda.support import (
    CARDS,
    along,
    assert_exact,
    assert_same_bits,
    declared_kernels,
    kernels_run,
    problem_of,
)

ONE_READ, GATHERED = Path(Method.ONE_READ), Path(None, Method.GATHER)
BFLOAT, OWN_BFLOAT = {"stored": "bfloat16"}, {"stored": "bfloat16", "weights": "bfloat16"}

PATHS = {
    # name: (n, d, K), options, the path, a kernel that marks it
    "eight lanes a row": ((700, 54, 7), {}, None, "one_read"),
    "sixteen lanes a row": ((300, 100, 9), {}, None, "one_read"),
    "a warp a row": ((150, 200, 10), {}, None, "one_read"),
    "warps share a row": ((150, 784, 10), {}, None, "one_read"),
    "rows too wide for groups of eight": ((37, 5001, 2), {}, None, "one_read"),
    "classes in several rounds": ((300, 16, 26), {}, ONE_READ, "one_read"),
    "float64 in one read": ((150, 201, 5), {"stored": "float64"}, None, "one_read"),
    "odd 16-bit rows in one read": ((150, 201, 3), OWN_BFLOAT, None, "one_read"),
    "tensor cores in one read": ((100, 136, 33), OWN_BFLOAT, TENSOR_ONE_READ, "tensor_one_read"),
    "the loss in the epilogue": ((300, 200, 49), BFLOAT, FUSED, "tensor_slopes"),
    "256 classes in the epilogue": ((150, 40, 256), OWN_BFLOAT, FUSED, "tensor_slopes"),
    "classes in several tiles": ((70, 40, 301), {}, TENSOR_PRODUCTS, "tensor_product"),
    "part of a warp a row of scores": ((300, 9, 64), {}, FMAS, "score_rows"),
    "a warp a row of scores": ((30, 9, 601), {}, FMAS, "score_rows"),
    "a block a row of scores": ((5, 3, 4001), {}, FMAS, "score_rows"),
    "parts of W in cuBLAS": ((70, 200, 49), BFLOAT, SHORT_CUBLAS, "split_values"),
    "scaled float16": ((70, 200, 49), {"stored": "float16"}, SHORT_CUBLAS, "largest_magnitude"),
    "sparse": ((300, 90, 5), {"density": 0.05}, None, "segment_sums"),
}


@pytest.mark.parametrize("half", [0, 1])
def test_every_check_passes(device, half):
    results = [check.run(device.backend) for check in list(checks(device.backend))[half::2]]
    assert len(results) > 40
    assert [result for result in results if not result.passed] == []


def test_the_checks_reach_every_kernel(emulator, monkeypatch):
    monkeypatch.setattr(emulator.card, "launch", lambda k, *_: emulator.card.launches.append(k))
    with np.errstate(all="ignore"):
        assert not all([check.run(emulator.backend).passed for check in checks(emulator.backend)])
    assert kernels_run(emulator) == declared_kernels()
    assert any("1, 32, 1024" in launch.kernel for launch in emulator.card.launches)
    assert any("Hinge>, float, Size" in launch.kernel for launch in emulator.card.launches)


def test_nan_fails_a_comparison():
    assert not CheckResult("", relative_error([1, np.nan], np.ones(2)), 1.0).passed


@pytest.mark.parametrize("loss", ["Softmax", "ProximalHinge"])
@pytest.mark.parametrize("path", PATHS)
def test_a_path_is_exact_and_repeatable(device, path, loss):
    shape, options, wanted, _ = PATHS[path]
    problem = problem_of(loss, *shape, **options)
    found = assert_exact(device, problem, wanted=wanted)
    assert_same_bits(found, problem.solve(along(device, wanted)))


@pytest.mark.parametrize("path", PATHS)
def test_thread_order_changes_no_bit(emulator, path):
    shape, options, wanted, kernel = PATHS[path]
    problem = problem_of("Softmax", *shape, **options)
    forward = problem.solve(along(emulator, wanted))
    emulator.card.reverse = True
    assert_same_bits(forward, problem.solve(along(emulator, wanted)))
    assert kernel in kernels_run(emulator)


@pytest.mark.parametrize("K", [2, 3, 31, 33, 1025])
@pytest.mark.parametrize("d", [1, 3, 54, 785])
@pytest.mark.parametrize("loss", ["Softmax", "Hinge"])
def test_tile_edges(device, loss, d, K):
    for n in (1, 7, 33):
        assert_exact(device, problem_of(loss, n, d, K, seed=n))


@pytest.mark.parametrize("loss", [name for name, loss in EVERY_LOSS.items() if not loss.coupled])
def test_one_column_is_a_binary_problem(device, loss):
    problem = problem_of(loss, 70, 5, 1)
    assert set(problem.targets.y) == {0, 1}
    assert_exact(device, problem)
    assert_exact(device, problem_of(loss, 70, 40, 1, density=0.1))


@pytest.mark.parametrize("K", [5, 64])
@pytest.mark.parametrize("loss", ["Hinge", "ProximalHinge"])
def test_margins_are_one_or_by_row(device, loss, K):
    problem = problem_of(loss, 70, 9, K)
    by_row = replace(
        problem.targets, cost=problem.targets.cost[problem.targets.y], cost_by_row=True
    )
    assert_exact(device, replace(problem, targets=by_row))
    plain = replace(problem.targets, cost=None, weights=None, y=problem.targets.y.astype(np.int32))
    assert_exact(device, replace(problem, targets=plain, b=None))


@pytest.mark.parametrize("stored", ["float32", "bfloat16"])
@pytest.mark.parametrize("K", [5, 64])
def test_float64_weights_set_the_arithmetic(device, K, stored):
    problem = problem_of("Softmax", 70, 9, K, stored=stored)
    targets = problem.targets.converted(lambda array: array.astype(float))
    wide = replace(problem, targets=targets, W=problem.W.astype(float), b=problem.b.astype(float))
    assert_exact(device, wide, bound=BOUNDS["float64"])


@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize(
    "path", ["warps share a row", "the loss in the epilogue", "a block a row of scores"]
)
def test_every_card_gets_a_correct_kernel(emulator, card, path):
    emulator.card.limits = CARDS[card]._replace(multiprocessors=2)
    shape, options, wanted, _ = PATHS[path]
    assert_exact(emulator, problem_of("Softmax", *shape, **options), wanted=wanted)


@pytest.mark.parametrize("loss", EVERY_LOSS)
def test_a_row_too_long_for_registers(emulator, loss):
    emulator.limit(shared_bytes=8192, threads=512)  # one block, which takes every row
    assert_exact(emulator, problem_of(loss, 3, 2, 11003), wanted=FMAS)
    assert emulator.card.launches[0].kernel.startswith("long_rows")


@pytest.mark.parametrize("stored", BOUNDS)
@pytest.mark.parametrize("scratch_bytes", [64, 20_000, 400_000])
def test_chunks_of_any_size(emulator, scratch_bytes, stored):
    emulator.limit(scratch_bytes=scratch_bytes, free_bytes=0)
    problem = problem_of("Softmax", 50 + scratch_bytes // 200, 24, 50, stored=stored)
    for wanted in (FUSED, SHORT_CUBLAS, FMAS):
        assert_exact(emulator, problem, wanted=wanted)


@pytest.mark.parametrize("stored", BOUNDS)
@pytest.mark.parametrize(
    ("loss", "n", "d", "K"),
    [("Hinge", 2500, 40, 130), ("Perceptron", 500, 41, 300), ("Hinge", 900, 264, 3)],
    ids=["a list that fills", "odd rows in chunks", "slices and tiles"],
)
def test_violators_are_gathered_without_a_second_product(emulator, loss, n, d, K, stored):
    emulator.limit(scratch_bytes=100_000, free_bytes=0)
    problem = problem_of(loss, n, d, K, stored=stored)
    problem.targets.y[::2] = 2  # a class that most rows name
    found = assert_exact(emulator, off_the_kinks(problem), wanted=GATHERED)
    assert "gather_rows" in kernels_run(emulator)
    emulator.card.reverse = True
    assert_same_bits(found, off_the_kinks(problem).solve(along(emulator, GATHERED)))


TENSOR_SHAPES = [(256, 13), (130, 24), (136, 33), (200, 64), (96, 65), (96, 128), (512, 32)]


@pytest.mark.parametrize("stored", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(("d", "K"), TENSOR_SHAPES)
def test_tensor_core_kernel(device, d, K, stored):
    # The parts of W and of the slopes leave 16-bit X as accurate as float32.
    problem = problem_of("Softmax", 37, d, K, stored=stored)
    assert_exact(device, problem, bound=BOUNDS["float32"], wanted=TENSOR_ONE_READ)
    assert device.name != "emulator" or "tensor_one_read" in kernels_run(device)


def test_tensor_core_kernel_over_many_tiles(emulator):
    emulator.card.guarded = False
    # Each of two blocks takes enough tiles to empty its registers on the way.
    problem = problem_of("Softmax", 16500, 64, 33, stored="bfloat16")
    found = assert_exact(emulator, problem, bound=BOUNDS["float32"], wanted=TENSOR_ONE_READ)
    emulator.card.reverse = True
    assert_same_bits(found, problem.solve(along(emulator, TENSOR_ONE_READ)))
    assert kernels_run(emulator) == {"tensor_one_read", "finish_pass"}


@pytest.mark.parametrize(("d", "K"), [(264, 100), (517, 57), (2100, 13)])
@pytest.mark.parametrize("loss", ["Softmax", "Hinge"])
def test_tensor_core_products(emulator, loss, d, K):
    emulator.limit(scratch_bytes=270 * (6 * K + 50), free_bytes=0)  # two chunks, the second ragged
    problem, wanted = problem_of(loss, 275, d, K), FUSED._replace(adjoint=Method.TENSOR_PRODUCT)
    found = assert_exact(emulator, problem, wanted=wanted)
    emulator.card.guarded, emulator.card.reverse = False, True
    assert_same_bits(found, problem.solve(along(emulator, wanted)))
    assert {"tensor_slopes", "tensor_product"} <= kernels_run(emulator)


def test_tensor_core_adjoint_in_slices(emulator):
    emulator.limit(multiprocessors=3)
    problem = problem_of("Softmax", 801, 130, 13)
    slopes = problem.exact_rows()[2].astype(np.float32)
    found = along(emulator, TENSOR_PRODUCTS).matrix(problem.X).adjoint(emulator.put(slopes))
    assert emulator.card.launches[1].blocks == (3,)
    expected = slopes.T @ problem.X.astype(float)
    assert relative_error(emulator.get(found), expected) <= BOUNDS["float32"]


@pytest.mark.parametrize("scale", [1e-12, 1e12, 5e37])
def test_split_float32_products_at_any_scale(device, scale):
    problem = problem_of("Softmax", 70, 40, 301)
    problem.targets.weights[:] /= max(scale, 1) ** 0.5
    scaled = replace(problem, X=problem.X * scale, W=problem.W / min(scale, 1e30))
    if scale > 1e30:  # the largest float is finite in its parts too
        scaled.X[0, 0], scaled.W[...] = np.finfo(np.float32).max, 0
    assert_exact(device, scaled, wanted=TENSOR_PRODUCTS)
