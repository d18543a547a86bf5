import os

import pytest

from gpulin.check import tensor_cores

# JAX would otherwise take most of the card, and the tests of large arrays would be skipped.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture(autouse=True)
def _guards(request):
    """Here every emulated access is checked, and the default paths are the ones tested."""
    names = request.fixturenames
    if "emulator" in names or (
        "device" in names and request.node.callspec.params["device"] == "emulator"
    ):
        request.getfixturevalue("emulator").card.guarded = True
    with tensor_cores(False):
        yield
