import weakref

import numpy as np
import pytest

from gpulin.shards import placing
from tests.emulator.arrays import DeviceArray


@pytest.fixture
def plans(monkeypatch):
    """Every decision on what stays resident, as it is made."""
    made, plan = [], placing.plan

    def recorded(*args):
        made.append(plan(*args))
        return made[-1]

    monkeypatch.setattr(placing, "plan", recorded)
    return made


class CardMemory:
    """The bytes of emulated device arrays that are alive. Past `capacity`, allocation fails."""

    def __init__(self):
        self.sizes, self.peak, self.capacity = {}, 0, np.inf

    @property
    def used(self):
        return sum(self.sizes.copy().values())

    def note(self, host):
        while isinstance(host.base, np.ndarray):
            host = host.base
        if id(host) not in self.sizes:
            total = self.used + host.nbytes
            if total > self.capacity:
                raise MemoryError(f"Out of memory allocating {host.nbytes} bytes")
            self.sizes[id(host)], self.peak = host.nbytes, max(self.peak, total)
            weakref.finalize(host, self.sizes.pop, id(host))


@pytest.fixture
def card_memory(emulator, monkeypatch):
    memory, create = CardMemory(), DeviceArray.__init__

    def counted(self, host):
        memory.note(host)
        create(self, host)

    monkeypatch.setattr(DeviceArray, "__init__", counted)
    return memory


@pytest.fixture(params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def card(request):
    return request.getfixturevalue(request.param)
