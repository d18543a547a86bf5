"""Compiles kernels as CuPy would, but for any architecture and without a driver."""

import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from gpulin.backends.cuda.sources import source_of


class Compiled(NamedTuple):
    registers: int
    local_bytes: int  # spills, and arrays that did not stay in registers
    cubin: bytes


def main_loop(cubin, folder):
    """The instructions in the longest loop of a kernel, branches not taken included."""
    found = [Path(root) / "cu13/bin/nvdisasm" for root in pytest.importorskip("nvidia").__path__]
    found = [path for path in found if path.exists()]
    if not found and os.environ.get("CI") != "true":
        pytest.skip("nvidia-cuda-nvdisasm is not installed")
    (folder / "kernel.cubin").write_bytes(cubin + b"\0")  # CuPy drops the last byte
    listing = subprocess.check_output([found[0], "-c", folder / "kernel.cubin"], text=True)
    count, labels, longest = 0, {}, 0
    for line in listing.splitlines():
        if label := re.match(r"(\.L_x_\d+):", line):
            labels[label[1]] = count
        elif re.match(r"\s+/\*[0-9a-f]+\*/", line):
            count += 1
            if (jump := re.search(r"BRA.*\((\.L_x_\d+)\)", line)) and jump[1] in labels:
                longest = max(longest, count - labels[jump[1]])
    return longest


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
