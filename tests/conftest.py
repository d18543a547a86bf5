"""The devices that the suite runs on: NumPy, the CUDA emulator, and a card if there is one."""

from dataclasses import dataclass

import numpy as np
import pytest
import scipy.sparse

from gpulin.backends import cuda
from gpulin.backends.base import Backend
from gpulin.backends.numpy import NUMPY
from gpulin.shards import relay
from tests.emulator.device import DeviceCsr, EmulatedDevice


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs an NVIDIA card, and is skipped without one")


@dataclass
class DeviceUnderTest:
    name: str
    backend: Backend

    @property
    def backend_name(self):
        return self.backend.name

    def put(self, array):
        """A host array or SciPy matrix as a user of this device would hold it."""
        if self.name == "numpy" or not scipy.sparse.issparse(array):
            return array if scipy.sparse.issparse(array) else self.backend.put(array)
        if self.name == "emulator":
            return DeviceCsr(array)
        from cupyx.scipy.sparse import csr_matrix

        return csr_matrix(scipy.sparse.csr_matrix(array))

    def get(self, array):
        return array if isinstance(array, np.ndarray) else self.backend.get(array)


@dataclass
class Emulator(DeviceUnderTest):
    card: EmulatedDevice

    def limit(self, free_bytes=None, **limits):
        """Shrink the card: its free memory, or any field of `Limits`, such as `scratch_bytes`."""
        self.card.limit(**limits)
        if free_bytes is not None:
            self.card.free = free_bytes


@pytest.fixture
def emulator(monkeypatch):
    card = EmulatedDevice()
    monkeypatch.setattr(cuda.device, "open_device", lambda: card)
    # Tests are small, and would otherwise never run a solver where a large problem's runs.
    monkeypatch.setattr(relay, "MOST_WEIGHTS", 0)
    return Emulator("emulator", cuda.open_backend(), card)


@pytest.fixture
def gpu():
    try:
        return DeviceUnderTest("gpu", cuda.open_backend())
    except cuda.CudaUnavailable as reason:
        pytest.skip(str(reason))


@pytest.fixture(params=["numpy", "emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "numpy":
        return DeviceUnderTest("numpy", NUMPY)
    return request.getfixturevalue(request.param)
