"""The emulator must catch what it claims to catch, and refuse what CuPy refuses."""

from operator import attrgetter

import numpy as np
import pytest

from gpulin.arrays import is_on_device
from gpulin.backends.cuda.sources import source_of
from tests.cuda.nvrtc import require_cupy
from tests.emulator import DeviceArray, KernelFault, cupy_rules
from tests.emulator.compiler import Kernel, tensor_product
from tests.emulator.namespace import XP


def run(body, reverse=False, arguments=None):
    """Two warps, on an array `a` of 64 floats and as many in shared memory `s`."""
    names = "int t = threadIdx.x; float* s = (float*)shared_memory();"
    kernel = f"void k(float* a, Size n) {{ {names} {body} }}"
    a = XP.arange(64, dtype=np.float32)
    Kernel(source_of("numbers.cuh") + kernel, "k", True)(
        (1,), 64, 256, arguments or (a, 64), reverse
    )
    return a.get()


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ("s[t] = a[t + 1];", "a read out of bounds"),
        ("a[t - 1] = 0;", "a write out of bounds"),
        ("s[t + 1] = 0;", "a write out of bounds"),
        ("s[t] = 1; a[t] = s[t ^ 1];", "a race"),
        ("s[t] = 1; __syncwarp(); a[t] = s[t ^ 32];", "a race"),
        ("a[t] = s[0]; __syncwarp(); if (t == 63) s[0] = 1;", "a race"),
        ("if (t < 32) __syncthreads();", "deadlock"),
        ("if (t % 2) a[t] = __shfl_xor_sync(WHOLE_WARP, 1, 1);", "deadlock"),
        ("if (t == 0) copy_async<16>(s, a + 1);", "misaligned"),
        ("copy_async<4>(s + t, a + t); commit_copies();", "still on their way"),
    ],
)
def test_faults_are_caught(body, fault, reverse):
    with pytest.raises(KernelFault, match=fault):
        run(body, reverse)


def test_shared_memory_is_nan_until_a_copy_is_awaited():
    copy = "copy_async<4>(s + t, a + t); commit_copies();"
    assert np.isnan(
        run(f"{copy} await_copies<1>(); float x = s[t]; await_copies<0>(); a[t] = x;")
    ).all()
    assert (
        list(run(f"{copy} await_copies<0>(); __syncthreads(); a[t] = s[63 - t];"))
        == [*range(64)][::-1]
    )


@pytest.mark.parametrize(("kept_bits", "expected"), [(25, 1 + 2**-22), (24, 1)])
def test_tensor_cores_cut_each_term_and_their_sum_towards_zero(kept_bits, expected):
    # Beside a 1, only an H100 keeps 2⁻²⁵. It then has ten of them, and a float holds eight.
    terms = np.array([1] + [1.75 * 2**-25] * 10 + [0] * 5)
    A = np.array([[terms, -terms]])
    assert tensor_product(A, np.ones((1, 16, 1)), kept_bits).tolist() == [[[expected], [-expected]]]


def test_mma_sums_as_the_products_do():
    body = "float c[4] = {1, 1, 1, 1}; unsigned w = 0x33603360, x[4] = {w, w, w, w};"  # 1.75·2⁻²⁵
    assert set(run(f"{body} mma_bfloat(c, x, 0x3f803f80, 0x3f803f80); a[t] = c[3];")) == {
        1 + 2**-21
    }


def test_threads_can_run_in_reverse():
    assert (run("a[0] = t;")[0], run("a[0] = t;", reverse=True)[0]) == (63, 0)


@pytest.mark.parametrize(
    "arguments",
    [(0,), (0, 1.0), (0, np.int32(1)), (XP.zeros(64), 1), (np.zeros(64, "f"), 1), (None, 1)],
)
def test_arguments_are_checked_against_the_signature(arguments):
    with pytest.raises(KernelFault, match="argument"):
        run("", arguments=arguments)


@pytest.mark.parametrize(
    "misuse",
    [
        np.asarray,
        lambda a: a + np.ones(3),
        lambda a: np.ones(3) @ a,
        lambda a: np.concatenate([a, np.ones(3)]),
        lambda a: np.add(a, a, where=a > 0),
        lambda a: a.sum(initial=1),
        lambda a: np.vecdot(a, a),
        lambda a: np.insert(a, 0, 1),
        lambda a: np.logaddexp.reduce(a),
        lambda a: a.flags.aligned,
        lambda a: a.__setitem__(..., np.ones(3)),
        lambda a: range(a.argmax()),
        lambda a: XP.array((a.sum(), 1.0)),
        lambda a: XP.where(True, a, 0),
        lambda a: XP.broadcast_to(1.0, a.shape),
        lambda a: np.arange(3, 0, -1, dtype=np.uint8, like=a),
    ],
)
def test_device_arrays_refuse(misuse):
    with pytest.raises((TypeError, AttributeError, OverflowError)):
        misuse(XP.ones(3))


def test_results_stay_on_the_device():
    a = XP.ones((2, 2))
    results = [a.sum(), a[0, 0], np.einsum("ij,ij", a, a), np.arange(2, like=a), *np.linalg.eigh(a)]
    assert all(type(result) is DeviceArray and is_on_device(result) for result in results)


def test_new_arrays_are_in_c_order_and_have_no_subnormals():
    a = XP.full((3, 2), 1e-30, np.float32).T
    results = [a + 1, np.clip(a, 0, 1), np.concatenate([a, a]), a[:, XP.arange(2)]]
    assert all(result.flags.c_contiguous for result in results)
    assert not (a * 1e-10).any()


def test_a_failed_factorisation_raises_only_while_the_backend_works(emulator):
    indefinite = -XP.ones((2, 3, 3))
    assert np.isfinite(np.linalg.cholesky(indefinite)).all()
    with emulator.backend.working(), pytest.raises(np.linalg.LinAlgError):
        np.linalg.cholesky(indefinite)


def test_the_rules_are_cupy_s():
    cupy = require_cupy()

    def has(module, name):
        try:
            return callable(attrgetter(name)(module))
        except AttributeError:
            return False

    functions = [*np.__all__, *(f"linalg.{name}" for name in np.linalg.__all__)]
    dispatched = [
        name
        for name in functions
        if isinstance(found := attrgetter(name)(np), np.ufunc) or hasattr(found, "_implementation")
    ]
    assert [name for name in dispatched if has(XP, name) and not has(cupy, name)] == []
    assert all(hasattr(cupy.ndarray, name) for name in cupy_rules.METHODS)
