"""Options, fixtures and the closing table. Run with `pytest bench`."""

import os
from pathlib import Path

import pytest

from bench.hardware import Cpu, Gpu
from bench.table import Row, render
from gpulin.backends.cuda import CudaUnavailable

# JAX would otherwise take most of the card before it has any work.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
ROWS: list[Row] = []


def pytest_addoption(parser):
    parser.addoption("--data", type=Path, help="a folder whose load.py gives the real data sets")
    parser.addoption("--quick", action="store_true", help="small sizes, to see that all runs")
    parser.addoption("--limit", type=float, default=60, help="seconds that a peer's fit may take")
    parser.addoption("--results", type=Path, help="add each figure to this file as it is measured")


@pytest.fixture(scope="session")
def cpu(request):
    return Cpu(request.config.getoption("--quick"))


@pytest.fixture(scope="session")
def gpu(request):
    try:
        return Gpu(request.config.getoption("--quick"))
    except CudaUnavailable as reason:
        pytest.skip(str(reason))


@pytest.fixture(params=["cpu", "gpu"])
def machine(request):
    chosen = request.getfixturevalue(request.param)
    yield chosen
    chosen.release()


@pytest.fixture
def quick(request):
    return request.config.getoption("--quick")


@pytest.fixture
def limit(request, quick):
    return min(request.config.getoption("--limit"), 2 if quick else float("inf"))


@pytest.fixture
def report(request):
    """Time our own call, and start its row of the table."""

    def timed(machine, group, case, call, **facts):
        row = Row(machine.name, group, case, machine.best(call), str(machine), **facts)
        if row.bytes:
            row.bandwidth, row.product_rate = machine.bandwidth, machine.product_rate(row.stored)
        row.file, row.release = request.config.getoption("--results"), machine.release
        row.save()
        ROWS.append(row)
        return row

    earlier = len(ROWS)
    yield timed
    for row in ROWS[earlier:]:
        row.save()


def pytest_terminal_summary(terminalreporter):
    if ROWS:
        terminalreporter.write_line(render(ROWS))
