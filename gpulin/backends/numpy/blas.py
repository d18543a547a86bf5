"""Holding BLAS to one thread, and giving its threads back whichever fit ends last."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS before the libraries are listed)
from threadpoolctl import ThreadpoolController


class _Libraries(NamedTuple):
    shared: list[Any]  # with one limit for the whole process
    per_thread: list[Any]


@cache
def _libraries() -> _Libraries:
    found = _Libraries([], [])
    for library in ThreadpoolController().select(user_api="blas").lib_controllers:
        kind = library.internal_api
        local = kind == "mkl" or (kind == "openblas" and library.threading_layer == "openmp")
        (found.per_thread if local else found.shared).append(library)
    return found


def _set_shared(library: Any, count: int) -> None:
    if library.internal_api != "openblas":
        library.set_num_threads(count)
        return
    # Not through threadpoolctl: it obeys only the first thread to set OpenBLAS's limit, so the
    # thread that ends last could not restore it, nor the user's threads set it afterwards.
    getter = next(name for name in library.check_symbols if hasattr(library.dynlib, name))
    getattr(library.dynlib, getter.replace("_get_", "_set_"))(count)


class _Loan:
    def __init__(self) -> None:
        self.lock = threading.RLock()  # a signal handler may fork while its thread has the lock
        self.holders: dict[int, int] = {}  # for each thread, the limit when it began
        self.owed: dict[Any, int] = {}  # for each shared library, the limit to restore

    def threads(self) -> int:
        """BLAS's limit without the loan. A holder's is fixed, because it decides a fit's bits."""
        if count := self.holders.get(threading.get_ident()):
            return count
        with self.lock:
            shared, per_thread = _libraries()
            counts = [self._limit_of(library) for library in shared + per_thread]
        return min(counts, default=os.cpu_count() or 1)

    @contextmanager
    def held(self) -> Iterator[None]:
        if (thread := threading.get_ident()) in self.holders:
            yield
            return
        own = {}
        try:
            with self.lock:
                self.holders[thread] = self.threads()
                shared, per_thread = _libraries()
                for library in shared:
                    if (count := library.num_threads) != 1:
                        self.owed[library] = count
                        _set_shared(library, 1)
            for library in per_thread:
                own[library] = library.num_threads
                library.set_num_threads(1)
            yield
        finally:
            for library, count in own.items():
                library.set_num_threads(count)
            with self.lock:
                self.holders.pop(thread, None)
                self._repay()

    def after_fork(self) -> None:
        """Only the thread that forked is in the child, so the others will never let go."""
        thread = threading.get_ident()
        self.holders = {thread: self.holders[thread]} if thread in self.holders else {}
        self._repay()
        self.lock.release()

    def _limit_of(self, library: Any) -> int:
        # Anything but our 1 was set by the user during the loan, and stands.
        count = library.num_threads
        return self.owed.get(library, 1) if count == 1 else count

    def _repay(self) -> None:
        if not self.holders:
            for library in self.owed:
                _set_shared(library, self._limit_of(library))
            self.owed.clear()


_loan = _Loan()
single_threaded_blas, blas_threads = _loan.held, _loan.threads

if hasattr(os, "register_at_fork"):
    # A child that inherited the lock from another thread would wait for it for ever.
    os.register_at_fork(
        before=_loan.lock.acquire,
        after_in_parent=_loan.lock.release,
        after_in_child=_loan.after_fork,
    )
