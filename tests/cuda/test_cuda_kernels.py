"""Every path against float64, on every device."""

from dataclasses import replace

import numpy as np
import pytest

from gpulin.check import BOUNDS, EVERY_LOSS, CheckResult, relative_error, run_checks, tensor_cores
from tests.cuda.support import (
    CARDS,
    assert_exact,
    assert_same_bits,
    declared_kernels,
    kernels_run,
    problem_of,
)

PATHS = {
    # name: (n, d, K), options, a kernel that marks the path
    "eight lanes a row": ((700, 54, 7), {}, "one_read"),
    "sixteen lanes a row": ((300, 100, 9), {}, "one_read"),
    "a warp a row": ((150, 200, 10), {}, "one_read"),
    "warps share a row": ((150, 784, 10), {}, "one_read"),
    "rows too wide for groups of eight": ((37, 5001, 2), {}, "one_read"),
    "classes in several rounds": ((300, 16, 26), {}, "one_read"),
    "float64 in one read": ((150, 201, 5), {"stored": "float64"}, "one_read"),
    "odd 16-bit rows in one read": ((150, 201, 3), {"stored": "bfloat16"}, "one_read"),
    "a thread a row of scores": ((300, 9, 64), {}, "score_rows"),
    "half a warp a row of scores": ((35, 9, 301), {}, "score_rows"),
    "a warp a row of scores": ((30, 9, 601), {}, "score_rows"),
    "a block a row of scores": ((5, 3, 4001), {}, "score_rows"),
    "stacked parts of W": ((70, 200, 49), {"stored": "bfloat16"}, "split_values"),
    "stacked parts for a warp": ((70, 200, 201), {"stored": "bfloat16"}, "split_values"),
    "X repeated": ((70, 9, 49), {"stored": "bfloat16"}, "split_values"),
    "scaled float16": ((70, 200, 49), {"stored": "float16"}, "largest_magnitude"),
    "sparse": ((300, 90, 5), {"density": 0.05}, "segment_sums"),
}


def test_every_check_passes(device):
    results = list(run_checks(device.backend))
    assert len(results) > 60
    assert [result for result in results if not result.passed] == []
    if device.name == "emulator":
        assert kernels_run(device) == declared_kernels()
        assert any("BFloat, 32, 1024" in launch.kernel for launch in device.card.launches)
        assert any("<Hinge, float, Size" in launch.kernel for launch in device.card.launches)


def test_nan_fails_a_comparison():
    assert not CheckResult("", relative_error([1, np.nan], np.ones(2)), 1.0).passed


@pytest.mark.parametrize("loss", ["Softmax", "ProximalHinge"])
@pytest.mark.parametrize("path", PATHS)
def test_a_path_is_exact_and_repeatable(device, path, loss):
    shape, options, _ = PATHS[path]
    problem = problem_of(loss, *shape, **options)
    assert_same_bits(assert_exact(device, problem), problem.solve(device.backend))


@pytest.mark.parametrize("path", PATHS)
def test_thread_order_changes_no_bit(emulator, path):
    shape, options, kernel = PATHS[path]
    problem = problem_of("Softmax", *shape, **options)
    forward = problem.solve(emulator.backend)
    emulator.card.reverse = True
    assert_same_bits(forward, problem.solve(emulator.backend))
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
    "path", ["warps share a row", "stacked parts of W", "a block a row of scores"]
)
def test_every_card_gets_a_correct_kernel(emulator, card, path):
    emulator.card.limits = CARDS[card]._replace(multiprocessors=2)
    shape, options, _ = PATHS[path]
    assert_exact(emulator, problem_of("Softmax", *shape, **options))


@pytest.mark.parametrize("loss", EVERY_LOSS)
def test_a_row_longer_than_shared_memory(emulator, loss):
    emulator.limit(shared_bytes=8192)
    assert_exact(emulator, problem_of(loss, 3, 2, 11003))
    assert emulator.card.launches[0].kernel.endswith(", 1024>")


@pytest.mark.parametrize("stored", BOUNDS)
@pytest.mark.parametrize("scratch_bytes", [64, 20_000, 400_000])
def test_chunks_of_any_size(emulator, scratch_bytes, stored):
    emulator.limit(scratch_bytes=scratch_bytes)
    assert_exact(emulator, problem_of("Softmax", 50 + scratch_bytes // 200, 24, 50, stored=stored))


@pytest.mark.parametrize("stored", BOUNDS)
@pytest.mark.parametrize(("loss", "d"), [("Hinge", 40), ("Perceptron", 41)])
def test_violators_are_gathered_without_a_second_product(emulator, loss, d, stored):
    emulator.limit(scratch_bytes=100_000)
    problem = problem_of(loss, 500, d, 130, stored=stored)
    problem.targets.y[::2] = 3  # a class long enough to be cut into pieces
    found = assert_exact(emulator, problem)
    assert "segment_sums" in kernels_run(emulator)
    emulator.card.reverse = True
    assert_same_bits(found, problem.solve(emulator.backend))


TENSOR_SHAPES = [(256, 13), (130, 24), (136, 33), (200, 64), (96, 65), (192, 128), (768, 32)]


@pytest.mark.parametrize("stored", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(("d", "K"), TENSOR_SHAPES)
def test_tensor_core_kernel(device, d, K, stored):
    # The parts of W and of the slopes leave 16-bit X as accurate as float32.
    with tensor_cores(True):
        assert_exact(
            device, problem_of("Softmax", 37, d, K, stored=stored), bound=BOUNDS["float32"]
        )
    assert device.name != "emulator" or "tensor_one_read" in kernels_run(device)


@pytest.mark.parametrize("stored", ["float32", "bfloat16"])
def test_tensor_core_kernel_over_many_tiles(emulator, stored):
    emulator.card.guarded = False
    # Each of two blocks takes enough tiles to empty its registers on the way.
    problem = problem_of("Softmax", 8400 if stored == "bfloat16" else 1700, 64, 33, stored=stored)
    with tensor_cores(True):
        found = assert_exact(emulator, problem, bound=BOUNDS["float32"])
        emulator.card.reverse = True
        assert_same_bits(found, problem.solve(emulator.backend))
    assert kernels_run(emulator) == {"tensor_one_read", "finish_pass"}


@pytest.mark.parametrize(("d", "K"), [(768, 100), (517, 57), (2100, 13)])
@pytest.mark.parametrize("loss", ["Softmax", "Hinge"])
def test_tensor_core_products(emulator, loss, d, K):
    emulator.limit(scratch_bytes=270 * 4 * K)  # two chunks, the second ragged
    problem = problem_of(loss, 275, d, K)
    with tensor_cores(True):
        found = assert_exact(emulator, problem)
        emulator.card.guarded, emulator.card.reverse = False, True
        assert_same_bits(found, problem.solve(emulator.backend))
    assert "tensor_product" in kernels_run(emulator)


def test_tensor_core_adjoint_in_slices(emulator):
    emulator.limit(multiprocessors=3)
    problem = problem_of("Softmax", 801, 130, 13)
    slopes = problem.exact_rows()[2].astype(np.float32)
    with tensor_cores(True):
        found = emulator.backend.matrix(problem.X).adjoint(emulator.put(slopes), squared=True)
    assert emulator.card.launches[0].blocks == (1, 3)
    expected = slopes.T @ problem.X.astype(float) ** 2
    assert relative_error(emulator.get(found), expected) <= BOUNDS["float32"]


def test_tensor_cores_are_opt_in(emulator):
    for shape in ((20, 64, 33), (300, 768, 100), (20, 400, 401)):
        problem_of("Softmax", *shape).solve(emulator.backend)
    assert not kernels_run(emulator) & {"tensor_one_read", "tensor_product", "split_values"}


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_split_float32_products_at_any_scale(device, scale):
    problem = problem_of("Softmax", 70, 400, 401)
    with tensor_cores(True):
        assert_exact(device, replace(problem, X=problem.X * scale, W=problem.W / scale))
