"""Clocks, and the limits of the machine as measured in this run."""

import gc
import os
import platform
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import scipy.sparse

from gpulin.backends import cuda


class Machine:
    def __init__(self, quick):
        self.quick, self.side, self.bytes = (
            quick,
            256 if quick else 8192,
            1 << (20 if quick else 30),
        )

    def rounds(self, seconds):
        return 1 if self.quick else int(min(max(1 / seconds, 2), 200))

    def best(self, call):
        """The shortest of several runs, or one if it is long."""
        if self.name == "gpu":
            call()  # it may compile
        first = self.seconds(call)
        return (
            min(first, *(self.seconds(call) for _ in range(self.rounds(first))))
            if first < 3
            else first
        )

    @cache  # noqa: B019  (there is one machine of each kind)
    def product_rate(self, stored):
        """Operations a second in a large square product, in the type that X is multiplied in."""
        A = self.square(stored)
        return 2 * len(A) ** 3 / self.best(lambda: A @ A)

    def release(self):
        gc.collect()


class Cpu(Machine):
    name, backend, xp, cores = "cpu", "numpy", np, os.cpu_count()

    def __str__(self):
        facts = Path("/proc/cpuinfo")
        model = re.search(r"model name\s*: (.*)", facts.read_text()) if facts.exists() else None
        return f"{model[1] if model else platform.processor()}, {os.cpu_count()} cores"

    def seconds(self, call):
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    def put(self, array):
        return array

    def square(self, stored):
        return np.ones((self.side // 4,) * 2, "float64" if stored == "float64" else "float32")

    @cached_property
    def bandwidth(self):
        parts = np.array_split(np.ones(self.bytes // 8, np.int64), os.cpu_count())
        with ThreadPoolExecutor(len(parts)) as pool:
            return self.bytes / self.best(lambda: list(pool.map(np.max, parts)))


class Gpu(Machine):
    name, backend = "gpu", "cuda"

    def __init__(self, quick):
        super().__init__(quick)
        self.xp = cuda.open_backend().xp

    def __str__(self):
        return ", ".join(f"{key} {value}" for key, value in cuda.describe().items())

    def seconds(self, call):
        """By device events. Every contestant runs on the default stream, or waits for its own."""
        start, end = self.xp.cuda.Event(), self.xp.cuda.Event()
        self.xp.cuda.Device().synchronize()
        start.record()
        call()
        end.record()
        end.synchronize()
        return self.xp.cuda.get_elapsed_time(start, end) / 1e3

    def put(self, array):
        if not scipy.sparse.issparse(array):
            return self.xp.asarray(array)
        from cupyx.scipy.sparse import csr_matrix

        return csr_matrix(scipy.sparse.csr_matrix(array))

    def square(self, stored):
        # Both 16-bit types run at one rate. Random entries draw the power that real ones do.
        A = self.xp.random.default_rng(0).standard_normal((self.side, self.side), "float32") / 100
        return A.astype("float16" if stored.endswith("16") else stored)

    @cached_property
    def bandwidth(self):
        """Of a copy, counting bytes read and written."""
        source = self.xp.zeros(self.bytes, "uint8")
        target = self.xp.empty_like(source)
        return 2 * source.nbytes / self.best(lambda: self.xp.copyto(target, source))

    def working_bytes(self, call):
        """The most that `call` holds at once, its results included."""
        pool = self.xp.cuda.MemoryPool()
        with self.xp.cuda.using_allocator(pool.malloc):
            call()
        return pool.total_bytes()

    def release(self):
        gc.collect()
        self.xp.get_default_memory_pool().free_all_blocks()
        if "torch" in sys.modules:
            sys.modules["torch"].cuda.empty_cache()
