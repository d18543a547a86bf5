"""Builds kernels with the host's C++ compiler, and runs them with their arguments checked."""

import ctypes
import hashlib
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tests.emulator.arrays import DeviceArray, exposed_extents

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("GPULIN_EMULATOR_CACHE", HERE.parents[1] / "build" / "emulator"))
COMPILER = os.environ.get("CXX", "g++")
# Control-flow protection keeps a second stack, which would not follow a switch of fibers.
FLAGS = ("-std=c++17", "-fPIC", "-fno-strict-aliasing", "-fno-exceptions", "-fcf-protection=none")


class KernelFault(AssertionError):
    """What a card might answer with an error, a hang or wrong numbers."""


class Parameter(ctypes.Structure):
    _fields_ = [("kind", ctypes.c_long), ("size", ctypes.c_long)]


class Launch(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("entry", "arguments", "extents")),
        *((name, ctypes.c_long) for name in ("extent_count", "blocks_x", "blocks_y", "threads")),
        *((name, ctypes.c_long) for name in ("shared_bytes", "reverse", "guarded", "last_only")),
        ("kept_bits", ctypes.c_long),
    )


@cache
def _headers():
    return "".join(path.read_text() for path in sorted(HERE.glob("*.h")))


def _build(source, flags):
    """A shared library, named by its content so that parallel test runs can share the cache."""
    digest = hashlib.sha256(repr((COMPILER, FLAGS, flags, _headers(), source)).encode())
    library = CACHE / f"{digest.hexdigest()[:32]}.so"
    if not library.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            built, linked = f"{folder}/unit.o", f"{folder}/unit.so"
            # Linked apart, so that the sanitizer's own library is left out.
            for command in (
                [*FLAGS, *flags, f"-I{HERE}", "-x", "c++", "-c", "-", "-o", built],
                ["-shared", built, "-o", linked],
            ):
                result = subprocess.run(
                    [COMPILER, *command], input=source, text=True, capture_output=True
                )
                if result.returncode:
                    raise RuntimeError(result.stderr)
            os.replace(linked, library)
    return str(library)


@cache
def _runtime():
    # PyDLL keeps the GIL, so that launches from several threads take turns.
    flags = ("-O3", "-march=native", "-fno-trapping-math")
    # A library that is built for one processor is cached under that processor's name.
    source = f"{(HERE / 'runtime.cpp').read_text()}// {_processor()}\n"
    runtime = ctypes.PyDLL(_build(source, flags), ctypes.RTLD_GLOBAL)
    runtime.run_grid.restype = ctypes.c_char_p
    return runtime


def _processor():
    macros = subprocess.check_output([COMPILER, "-march=native", "-dM", "-E", "-"], input=b"")
    return hashlib.sha256(macros).hexdigest()


def tensor_product(A, B, kept_bits):
    """A @ B for a stack of matrices of 16-bit values, summed as tensor cores sum them."""
    A, B = (np.ascontiguousarray(x, np.float32) for x in (A, B))
    out = np.empty((*A.shape[:2], B.shape[2]), np.float32)
    sizes = [*map(ctypes.c_long, (*out.shape[1:], A.shape[2], kept_bits))]
    for matrices in zip(A, B, out, strict=True):
        _runtime().tensor_gemm(*(ctypes.c_void_p(x.ctypes.data) for x in matrices), *sizes)
    return out


class Kernel:
    """If `guarded`, every access is checked, which is several times slower."""

    def __init__(self, source, expression, guarded):
        self.expression, self.guarded, self.run_grid = expression, guarded, _runtime().run_grid
        flags = ("-O1", "-fsanitize=thread") if guarded else ("-O2",)
        text = f'#include "cuda.h"\n{source}\nEXPORT_KERNEL({expression})\n'
        self.library = ctypes.CDLL(_build(text, flags))
        self.entry = ctypes.cast(self.library.entry, ctypes.c_void_p)
        parameters = (Parameter * 32)()
        self.parameters = [
            (chr(p.kind), p.size) for p in parameters[: self.library.signature(parameters)]
        ]

    def _bytes(self, argument, kind, size, extents):
        """What CuPy would pass, or None if the kernel expects something else."""
        if isinstance(argument, DeviceArray) and (kind, size) == ("p", argument.itemsize):
            extents.append(byte_bounds(argument.host))
            return np.array(argument.host.ctypes.data, np.uint64)
        if type(argument) is int and (kind == "i" or (kind, argument) == ("p", 0)):
            return np.array(argument, np.int64)
        if type(argument) is float and kind == "f":
            return np.array(argument)
        if isinstance(argument, np.ndarray) and (kind, size, 1) == (
            "s",
            argument.nbytes,
            argument.size,
        ):
            extents += [exposed_extents[f] for f in argument.item() if f in exposed_extents]
            return argument
        return None

    def __call__(
        self, blocks, threads, shared_bytes, arguments, reverse, last_only=False, kept_bits=25
    ):
        if len(arguments) != len(self.parameters):
            raise KernelFault(f"{self.expression} takes {len(self.parameters)} arguments")
        extents, values = [], []
        for place, (argument, parameter) in enumerate(zip(arguments, self.parameters, strict=True)):
            values.append(self._bytes(argument, *parameter, extents))
            if values[-1] is None:
                raise KernelFault(
                    f"{self.expression}: argument {place} is not {parameter}: {argument!r}"
                )
        addresses = np.array([value.ctypes.data for value in values], np.uint64)
        bounds = np.array(extents, np.uint64)
        geometry = (
            *(*blocks, 1)[:2],
            threads,
            shared_bytes,
            reverse,
            self.guarded,
            last_only,
            kept_bits,
        )
        launch = Launch(
            self.entry, addresses.ctypes.data, bounds.ctypes.data, len(bounds), *geometry
        )
        if failure := self.run_grid(ctypes.byref(launch)):
            raise KernelFault(f"{self.expression}: {failure.decode()}")
