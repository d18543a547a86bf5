"""Compiles kernels as CuPy would, but for any architecture and without a driver."""

import os
import re
from typing import NamedTuple

import pytest

from gpulin.backends.cuda.sources import source_of


class Compiled(NamedTuple):
    registers: int
    local_bytes: int  # spills, and arrays that did not stay in registers
    cubin: bytes


def require_cupy():
    """Skips without CuPy, except in CI, where a missing compiler must not pass for success."""
    if os.environ.get("CI") == "true":
        import cupy

        return cupy
    return pytest.importorskip("cupy")


def compile_kernel(launch, capability):
    require_cupy()
    from cupy_backends.cuda.libs import nvrtc

    program = nvrtc.createProgram(source_of(launch.file), launch.file, [], [])
    options = ["-std=c++17", "-ftz=true", "--device-as-default-execution-space"]
    options += ["--ptxas-options=-v", "-arch=sm_{}{}".format(*capability)]
    try:
        nvrtc.addNameExpression(program, launch.kernel)
        try:
            nvrtc.compileProgram(program, options)
        except nvrtc.NVRTCError:
            pytest.fail(nvrtc.getProgramLog(program), pytrace=False)
        log, cubin = nvrtc.getProgramLog(program), nvrtc.getCUBIN(program)
    finally:
        nvrtc.destroyProgram(program)
    assert "warning" not in log, log
    patterns = (r"Used (\d+) registers", r"(\d+) bytes stack frame")
    return Compiled(*(max(map(int, re.findall(pattern, log))) for pattern in patterns), cubin)
