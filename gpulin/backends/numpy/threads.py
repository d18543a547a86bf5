"""One pool of threads for chunks, each calling a single-threaded BLAS."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS before the libraries are listed)
from threadpoolctl import ThreadpoolController

T = TypeVar("T")


@cache
def _blas_libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="gpulin")


class _BlasLoan:
    """Borrows BLAS's threads. The setting is process-wide, so holders are counted."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.counts: list[int] = []

    def threads(self) -> int:
        with self.lock:
            counts = self.counts if self.holders else [b.num_threads for b in _blas_libraries()]
        return min(counts, default=os.cpu_count() or 1)

    @contextmanager
    def held(self) -> Iterator[None]:
        with self.lock:
            if not self.holders:
                self.counts = [library.num_threads for library in _blas_libraries()]
                for library in _blas_libraries():
                    library.set_num_threads(1)
            self.holders += 1
        try:
            yield
        finally:
            with self.lock:
                self.holders -= 1
                if not self.holders:
                    for library, count in zip(_blas_libraries(), self.counts, strict=True):
                        library.set_num_threads(count)


_loan = _BlasLoan()
_lane = threading.local()
single_threaded_blas = _loan.held

if hasattr(os, "register_at_fork"):
    # A forked child inherits the pool but not its threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)


def thread_count() -> int:
    """As many as BLAS would use, so that OMP_NUM_THREADS, threadpoolctl and joblib all apply."""
    return 1 if getattr(_lane, "busy", False) else _loan.threads()


def in_lanes(work: Callable[[Sequence[Any]], T], items: Sequence[Any]) -> list[T]:
    """Cut `items` into one run a thread, and call `work` on each. The cut is always the same."""
    lanes = min(thread_count(), len(items)) if len(items) > 1 else 1
    if lanes == 1:
        return [work(items)]
    errors = np.geterr()

    def run(lane: int) -> T:
        _lane.busy = True  # waiting on the pool from inside it could deadlock
        try:
            with np.errstate(**errors):
                return work(items[lane * len(items) // lanes : (lane + 1) * len(items) // lanes])
        finally:
            _lane.busy = False

    with single_threaded_blas():
        others = [_pool().submit(run, lane) for lane in range(1, lanes)]
        return [run(0), *(future.result() for future in others)]


def parallel_map(work: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    runs = in_lanes(lambda run: [work(item) for item in run], items)
    return [result for run in runs for result in run]
