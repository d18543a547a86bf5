import shlex
from pathlib import Path

import pytest

import gpulin
from gpulin.cli import main

ROOT = Path(gpulin.__file__).parents[1]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.delenv("GPULIN_BACKEND", raising=False)


@pytest.fixture
def run(capsys):
    def run(command, status=0):
        try:
            found = main(shlex.split(command))
        except SystemExit as exit:
            found = exit.code
        output = capsys.readouterr()
        assert found == status, output.err
        return output

    return run
