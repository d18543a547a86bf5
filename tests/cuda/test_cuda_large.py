"""Offsets past 32 bits: on the emulator in untouched memory, and on a card for real."""

import mmap

import numpy as np
import pytest

from gpulin.backends.cuda import launch
from gpulin.backends.cuda.plan.job import Job, Task
from gpulin.backends.cuda.plan.one_read import one_read
from gpulin.backends.reference import BOUNDS, relative_error
from gpulin.check import EVERY_LOSS, FUSED, SHORT_CUBLAS, TENSOR_ONE_READ, TENSOR_PRODUCTS
from gpulin.losses import Targets
from tests.cuda.support import assert_exact, problem_of
from tests.emulator import DeviceArray


def untouched(rows, columns, dtype):
    """Zeros whose pages cost nothing until they are used."""
    flags = mmap.MAP_PRIVATE | getattr(mmap, "MAP_NORESERVE", 0x4000)
    pages = mmap.mmap(-1, rows * columns * np.dtype(dtype).itemsize, flags)
    return np.frombuffer(pages, dtype).reshape(rows, columns)


def ending_in(last_rows, n):
    whole = untouched(n, last_rows[0].size, last_rows.dtype).reshape(n, *last_rows.shape[1:])
    whole[-len(last_rows) :] = last_rows
    return DeviceArray(whole)


def test_the_last_block_of_a_one_read_pass(emulator):
    problem, card, n = problem_of("Softmax", 8, 784, 10), emulator.card, 2**23
    job = Job(Task.GRADIENT, n, 784, 10, problem.X.dtype, problem.W.dtype, loss="Softmax")
    plan = one_read(card.limits, job)
    assert plan.tile_rows == 8
    gradients, values = untouched(n // 8, 7850, np.float32), untouched(n // 8, 1, np.float64)
    X, y, weights = (
        ending_in(a, n) for a in (problem.X, problem.targets.y, problem.targets.weights)
    )
    model = (emulator.put(problem.W), 784, 1, emulator.put(problem.b))
    outputs = (plan.flush_every, DeviceArray(gradients), DeviceArray(values))
    card.last_only = True
    kernel = plan.launch(n)._replace(blocks=(n // 8,))
    card.launch(kernel, X, n, *model, launch.packed(problem.loss, Targets(y, weights)), *outputs)
    found = [values[-1, 0], gradients[-1, :-10].reshape(10, 784), gradients[-1, -10:]]
    assert problem.error(found) <= BOUNDS["float32"]


@pytest.mark.parametrize("K", [90, 1025, 70001])
def test_the_last_row_of_scores(emulator, K):
    problem, n = problem_of("ProximalHinge", 1, 2, K), 2**32 // K + 2
    scores, values, slopes = problem.exact_rows()
    S, y = ending_in(scores.astype(np.float32), n), ending_in(problem.targets.y, n)
    cost = problem.targets_on(emulator.backend).cost
    emulator.card.last_only = True
    emulator.limit(multiprocessors=2**31 - 1)  # so that each block takes one tile
    targets = Targets(y, duals=ending_in(problem.targets.duals, n), cost=cost)
    found = emulator.backend.row_loss(problem.loss, S, targets, S)
    assert relative_error(emulator.get(found[-1:]), values) <= BOUNDS["float32"]
    assert relative_error(emulator.get(S[-1:]), slopes) <= BOUNDS["float32"]


@pytest.mark.gpu
@pytest.mark.parametrize("K", [90, 1025, 70001])
def test_scores_past_2_to_the_31(gpu, K):
    if gpu.backend.free_bytes() < 9 << 30:
        pytest.skip("the card is too small")
    problem, xp, n = problem_of("Softmax", 9, 2, K), gpu.backend.xp, 2**31 // K + 10
    scores, values, slopes = problem.exact_rows()
    S, y = xp.zeros((n, K), np.float32), xp.zeros(n, np.int64)
    S[-9:], y[-9:] = gpu.put(scores), gpu.put(problem.targets.y)
    found = gpu.backend.row_loss(problem.loss, S, Targets(y), S)
    assert relative_error(gpu.get(found[-9:]), values) <= BOUNDS["float32"]
    assert relative_error(gpu.get(S[-9:]), slopes) <= BOUNDS["float32"]


@pytest.mark.parametrize(
    ("loss", "shape", "stored", "wanted"),
    [
        ("Softmax", (64, 33), "float32", TENSOR_ONE_READ),
        ("Softmax", (24, 50), "float16", SHORT_CUBLAS),
        ("Softmax", (24, 50), "float16", FUSED),
        ("Softmax", (24, 300), "float32", TENSOR_PRODUCTS),
        ("Hinge", (24, 300), "float32", None),  # gather_rows
    ],
    ids=str,
)
def test_rows_past_2_to_the_32_values(emulator, loss, shape, stored, wanted):
    problem = problem_of(loss, 40, *shape, stored=stored)
    X = untouched(40, 2**27, problem.X.dtype)[:, : shape[0]]
    X[:] = problem.X
    assert_exact(emulator, problem, DeviceArray(X), wanted=wanted)


@pytest.mark.gpu
@pytest.mark.parametrize("loss", ["Softmax", "Hinge"])
@pytest.mark.parametrize(
    ("n", "d", "K"),
    [(2**22 + 9, 513, 3), (2**22 + 9, 513, 50), (2**21 + 9, 8, 1025), (40, 2**15 + 8, 2**16 + 8)],
)
def test_the_last_rows_past_2_to_the_31_score_as_they_do_alone(gpu, n, d, K, loss):
    backend, xp, last = gpu.backend, gpu.backend.xp, slice(n - 9, n)
    if backend.free_bytes() < 4 * (n * d + 4 * d * K) + (2 << 30):
        pytest.skip("the card is too small")
    random = xp.random.default_rng(0)
    X, W = xp.zeros((n, d), np.float32), xp.zeros((K, d), np.float32)
    X[last] = random.standard_normal((9, d), np.float32)
    W[-3:] = random.standard_normal((3, d), np.float32) / d**0.5
    targets = Targets(xp.full(n, K - 1), (xp.arange(n) >= last.start).astype(np.float32))
    whole, alone = backend.matrix(X), backend.matrix(X[last].copy())
    found = [
        gpu.get(part[-3:] if part.ndim else part)
        for part in whole.loss_and_grad(EVERY_LOSS[loss], targets, W, None)
    ]
    expected = alone.loss_and_grad(EVERY_LOSS[loss], targets[last], W, None)
    for part, exact in zip(found, expected, strict=True):
        assert (
            relative_error(part, gpu.get(exact[-3:] if exact.ndim else exact)) <= BOUNDS["float32"]
        )
    assert xp.array_equal(whole.predict(W, None)[last], alone.predict(W, None))
