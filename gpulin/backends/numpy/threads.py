"""One pool of threads for chunks, each calling a single-threaded BLAS."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import numpy as np

from gpulin.backends.numpy.blas import blas_threads, single_threaded_blas

T = TypeVar("T")

_lane = threading.local()


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="gpulin")


if hasattr(os, "register_at_fork"):
    # A forked child inherits the pool but not its threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)


def thread_count() -> int:
    """As many as BLAS would use, so that OMP_NUM_THREADS, threadpoolctl and joblib all apply."""
    return 1 if getattr(_lane, "busy", False) else blas_threads()


def in_lanes(work: Callable[[Sequence[Any]], T], items: Sequence[Any]) -> list[T]:
    """Cut `items` into one run a thread, and call `work` on each. The cut is always the same."""
    lanes = min(thread_count(), len(items)) if len(items) > 1 else 1
    if lanes == 1:
        return [work(items)]
    errors = np.geterr()

    def run(lane: int) -> T:
        _lane.busy = True  # waiting on the pool from inside it could deadlock
        try:
            # Some libraries keep a limit for each thread.
            with single_threaded_blas(), np.errstate(**errors):
                return work(items[lane * len(items) // lanes : (lane + 1) * len(items) // lanes])
        finally:
            _lane.busy = False

    with single_threaded_blas():
        others = [_pool().submit(run, lane) for lane in range(1, lanes)]
        return [run(0), *(future.result() for future in others)]


def parallel_map(work: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    runs = in_lanes(lambda run: [work(item) for item in run], items)
    return [result for run in runs for result in run]
