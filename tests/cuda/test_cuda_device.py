"""The one file that touches CuPy: its reasons for refusing, and what only a card can show."""

import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from gpulin.backends import cuda
from gpulin.backends.cuda import availability, blas
from gpulin.backends.cuda.device import Device
from tests.cuda.nvrtc import require_cupy
from tests.cuda.support import assert_exact, problem_of
from tests.emulator.namespace import XP


def test_importing_the_backend_does_not_import_cupy():
    code = "import sys, gpulin.backends.cuda; sys.exit('cupy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("driver", "reason", "needs_cupy"),
    [
        ((0, 0), "no NVIDIA driver", False),
        ((13000, 0), "no card", False),
        ((13000, 1), 'pip install "cupy-cuda13x[ctk]"', True),
        ((12080, 1), 'pip install "cupy-cuda12x[ctk]"', True),
    ],
)
def test_the_reason_for_no_backend(monkeypatch, driver, reason, needs_cupy):
    monkeypatch.setattr(availability, "ask_driver", lambda: driver)
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(cuda.CudaUnavailable, match=re.escape(reason)) as raised:
        cuda.open_backend()
    assert raised.value.needs_cupy == needs_cupy
    assert reason in cuda.describe()["unavailable"]


def cupy_with_card(capability):
    limits = ("MultiProcessorCount", "MaxThreadsPerMultiProcessor", "MaxSharedMemoryPerBlockOptin")
    card = SimpleNamespace(compute_capability=capability, attributes=dict.fromkeys(limits, 1))
    handles = SimpleNamespace(get_cublas_handle=lambda: 7)
    return SimpleNamespace(
        cuda=SimpleNamespace(Device=lambda _: card, device=handles), empty=XP.empty
    )


def test_an_old_card_is_refused():
    with pytest.raises(cuda.CudaUnavailable, match="sm_70, older than sm_75"):
        Device(cupy_with_card("70"), 0)


def test_cublas_is_called_as_its_signature_says():
    require_cupy()
    device, calls = Device(cupy_with_card("120"), 0), []
    cublas = device.cublas

    def recorder(name):
        parameters = re.findall(r"(\w+)[,)]", getattr(cublas, name).__doc__)
        return lambda *arguments: calls.append(dict(zip(parameters, arguments, strict=True)))

    names = ("gemmEx", "gemmStridedBatchedEx", "getPointerMode", "setPointerMode")
    device.cublas = SimpleNamespace(**vars(cublas) | {name: recorder(name) for name in names})
    slopes, X = XP.empty((300, 8), np.float16), XP.empty((300, 24), np.float16)[:, :16]
    blas.sliced_adjoint(device, slopes, X, None, 128)

    batch, rest = (call for call in calls if "m" in call)
    shared = {
        "handle": 7,
        "transa": 0,
        "transb": 1,
        "m": 16,
        "n": 8,
        "lda": 24,
        "ldb": 8,
        "ldc": 16,
    }
    shared |= {"Atype": 2, "Btype": 2, "Ctype": 0, "computeType": cublas.CUBLAS_COMPUTE_32F}
    strides = {"strideA": 128 * 24, "strideB": 128 * 8, "strideC": 8 * 16, "batchCount": 2}
    assert batch.items() >= (shared | strides | {"k": 128, "A": X.data.ptr}).items()
    assert rest.items() >= (shared | {"k": 44, "B": slopes[256:].data.ptr}).items()


@pytest.mark.gpu
@pytest.mark.parametrize("stored", ["float32", "bfloat16"])
def test_tensors_come_in_without_a_copy_on_their_own_stream(gpu, stored):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    problem = problem_of("Softmax", 5000, 64, 10, stored=stored)
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        X = torch.tensor(problem.X.astype(np.float32)).to("cuda", getattr(torch, stored))
        with cuda.hosting(X.requires_grad_()) as backend:
            assert backend.xp.cuda.get_current_stream().ptr == stream.cuda_stream
            held = backend.put(X)
            assert held.data.ptr == X.data_ptr() == backend.like(held, X).data_ptr()
            assert_exact(gpu, problem, X)


@pytest.mark.gpu
def test_jax_arrays_come_in_and_go_out(gpu):
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA")
    X = jax.numpy.arange(12.0)
    with cuda.hosting(X) as backend:
        assert backend.put(X).data.ptr == X.unsafe_buffer_pointer()
        assert float(backend.like(backend.put(X)[1:], X).sum()) == 66


@pytest.mark.gpu
def test_a_large_upload(gpu):
    X = np.arange(50_000_001, dtype=np.int32).reshape(3, -1).T
    assert np.array_equal(gpu.get(gpu.put(X)), X)
