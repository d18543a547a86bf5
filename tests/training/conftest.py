from functools import partial

import pytest

from gpulin import Trainer


@pytest.fixture
def trainer(device):
    """`Trainer`, on the device under test."""
    return partial(Trainer, backend=device.backend_name)
