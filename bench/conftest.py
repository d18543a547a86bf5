"""Options, fixtures and the closing table. Run with `pytest bench`."""

import os
from pathlib import Path

import pytest

from bench.hardware import Cpu, Gpu
from bench.table import Row, render
from gpulin.backends.cuda import CudaUnavailable

# JAX would otherwise take most of the card before any other peer runs.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
ROWS: list[Row] = []


def pytest_addoption(parser):
    parser.addoption("--data", type=Path, help="a folder whose load.py gives the real data sets")
    parser.addoption("--quick", action="store_true", help="small sizes, to see that all runs")
    parser.addoption("--limit", type=float, default=60, help="seconds that a peer's fit may take")
    parser.addoption("--roofline", type=Path, help="write a roofline plot of the evaluations here")


@pytest.fixture(scope="session")
def cpu():
    return Cpu()


@pytest.fixture(scope="session")
def gpu():
    try:
        return Gpu()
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
def report(benchmark):
    """Time our own call under pytest-benchmark, and start its row of the table."""

    def timed(machine, group, case, call, **facts):
        first, times = machine.seconds(call), []
        rounds = machine.rounds(first) if first < 3 else 1
        benchmark.pedantic(lambda: times.append(machine.seconds(call)), rounds=rounds)
        row = Row(machine, group, case, min(times), **facts)
        benchmark.extra_info.update(peers=row.peers, notes=row.notes)
        ROWS.append(row)
        return row

    return timed


def pytest_benchmark_group_stats():
    return []  # the table below replaces pytest-benchmark's own


def pytest_terminal_summary(terminalreporter, config):
    if ROWS:
        terminalreporter.write_line(render(ROWS))
    if ROWS and (path := config.getoption("--roofline")):
        from bench.roofline import draw

        draw([row for row in ROWS if row.bytes], path)
