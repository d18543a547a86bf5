import os

import pytest

# JAX would otherwise take most of the card, and the tests of large arrays would be skipped.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture(autouse=True)
def _guards(request):
    """Here every emulated access is checked."""
    names = request.fixturenames
    if "emulator" in names or (
        "device" in names and request.node.callspec.params["device"] == "emulator"
    ):
        request.getfixturevalue("emulator").card.guarded = True
