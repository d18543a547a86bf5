"""The limits of a container and of `ulimit` count as the end of main memory."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gpulin
from gpulin import Trainer
from gpulin.backends.numpy import NUMPY, memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Linux's limits")
MIB = 1 << 20


def version_1(limit=2**63 - 4096):
    return {
        "memory.limit_in_bytes": limit,
        "memory.usage_in_bytes": 30 * MIB,
        "memory.stat": f"active_file 1\ntotal_active_file {MIB}\ntotal_inactive_file {9 * MIB}",
    }


def version_2(limit="max"):
    return {
        "memory.max": limit,
        "memory.current": 30 * MIB,
        "memory.stat": f"anon 1\nactive_file {MIB}\ninactive_file {9 * MIB}",
    }


@pytest.fixture
def container(tmp_path, monkeypatch):
    def container(membership, groups):
        (tmp_path / "membership").write_text(membership + "\n")
        for group, files in groups.items():
            (tmp_path / group).mkdir(parents=True, exist_ok=True)
            for name, content in files.items():
                (tmp_path / group / name).write_text(f"{content}\n")

    monkeypatch.setattr(memory, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    return container


@pytest.mark.parametrize(
    ("membership", "groups"),
    [
        ("0::/", {"": version_2(50 * MIB)}),
        ("0::/job/step", {"job": version_2(50 * MIB), "job/step": version_2()}),
        ("0::/job/step", {"job": version_2(90 * MIB), "job/step": version_2(50 * MIB)}),
        ("5:cpu:/\n4:memory:/docker/a\n0::/", {"memory": version_1(50 * MIB)}),
        ("4:memory:/job", {"memory": version_1(), "memory/job": version_1(50 * MIB)}),
    ],
)
def test_a_container_refuses_a_fit_with_the_sizes(container, membership, groups):
    container(membership, groups)
    assert NUMPY.free_bytes() == 30 * MIB
    with pytest.raises(MemoryError, match=r"for the weights.* 30 MiB is free"):
        Trainer(backend="numpy").fit(np.ones((6, 200_000)), np.arange(6))


def test_a_full_container_has_no_room_and_an_unlimited_one_has(container):
    container("0::/", {"": version_2(MIB)})
    assert NUMPY.free_bytes() == 0
    container("0::/", {"": version_2()})
    assert NUMPY.free_bytes() > 30 * MIB


@pytest.mark.parametrize(("limit", "used"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_ulimit_refuses_a_fit_with_the_sizes(limit, used):
    code = f"""
import resource, numpy, psutil
from gpulin import Trainer
X = numpy.ones((6, 1_000_000))
most = psutil.Process().memory_info().{used} + (300 << 20)
resource.setrlimit(resource.{limit}, (most, most))
Trainer(backend="numpy").fit(X, range(6))
"""
    root = Path(gpulin.__file__).parents[1]
    error = subprocess.run([sys.executable, "-c", code], cwd=root, capture_output=True, text=True)
    assert "for the weights" in error.stderr and "MiB is free" in error.stderr
