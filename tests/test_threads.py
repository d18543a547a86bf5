"""The NumPy backend beside the user's threads, limits and forks."""

import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import ThreadpoolController, threadpool_limits

from gpulin import Trainer
from gpulin.backends.numpy import NUMPY, blas
from gpulin.backends.numpy.threads import parallel_map, thread_count
from tests.training.oracles import blobs

X, y = blobs(6000, 100, 10, spread=0.2)


def fitted():
    return Trainer(backend="numpy").fit(X, y).coef_


def limits():
    return {info["num_threads"] for info in ThreadpoolController().select(user_api="blas").info()}


def in_a_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


@pytest.fixture(autouse=True)
def two_threads():
    """Set from a thread that then ends, so that threadpoolctl obeys whichever asks next."""
    if not limits() or blas._libraries().per_thread:
        pytest.skip("this BLAS has no limit for the whole process")
    limiter = in_a_thread(lambda: threadpool_limits(2, "blas"))
    yield
    in_a_thread(limiter.restore_original_limits)


@contextmanager
def elsewhere(context):
    """Another thread is inside `context` meanwhile, and lives on afterwards."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(context.__enter__).result()
        try:
            yield lambda: pool.submit(context.__exit__, None, None, None).result()
        finally:
            pool.submit(context.__exit__, None, None, None).result()


def test_the_last_to_finish_restores_blas():
    with elsewhere(NUMPY.working()) as finish, NUMPY.working():
        finish()
        assert limits() == {1} and thread_count() == 2
    assert limits() == {2}


def test_fits_at_once_give_the_same_bits():
    expected = fitted()
    with ThreadPoolExecutor(3) as pool:
        for future in [pool.submit(fitted) for _ in range(4)]:
            assert_array_equal(future.result(), expected)
        assert limits() == {2}


def test_another_threads_limit_works_after_a_fit():
    def limited():
        with threadpool_limits(1):
            return limits(), thread_count()

    fitted()
    assert in_a_thread(limited) == ({1}, 1) and limits() == {2}


def test_a_fit_under_another_threads_limit_still_holds_blas():
    def held():
        with NUMPY.working():
            return limits(), thread_count()

    with threadpool_limits(3):
        assert in_a_thread(held) == ({1}, 3) and limits() == {3}


def test_a_limit_that_ends_during_a_fit_is_not_brought_back():
    limiter = threadpool_limits(3)
    with limiter, elsewhere(NUMPY.working()) as finish:
        limiter.restore_original_limits()
        finish()
        assert limits() == {2}


def test_a_limit_for_each_thread_is_set_in_each(monkeypatch):
    class Library(threading.local):
        num_threads = 2

        def set_num_threads(self, count):
            self.num_threads = count

    library = Library()
    monkeypatch.setattr(blas, "_libraries", lambda: ([], [library]))
    assert parallel_map(lambda _: library.num_threads, range(2)) == [1, 1]
    assert library.num_threads == 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_during_a_fit_can_fit():
    expected, state = fitted(), SimpleNamespace(running=True)

    def child():
        assert limits() == {2} and np.array_equal(fitted(), expected) and limits() == {2}

    def keep_borrowing():
        while state.running:
            with NUMPY.working():
                parallel_map(abs, range(2))

    with elsewhere(NUMPY.working()), ThreadPoolExecutor(1) as pool:
        pool.submit(keep_borrowing)
        children = [multiprocessing.get_context("fork").Process(target=child) for _ in range(4)]
        try:
            for process in children:
                process.start()
        finally:
            state.running = False
    for process in children:
        process.join(60)
        process.kill()
    assert [process.exitcode for process in children] == [0] * 4
