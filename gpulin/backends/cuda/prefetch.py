"""Uploads that run beside the arithmetic, on a thread and a stream of their own."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from gpulin.backends.base import Backend
from gpulin.backends.cuda.backend import CudaBackend

Item = TypeVar("Item")
Loaded = TypeVar("Loaded")

AHEAD = 2
"""Loads held at once: the card works on one while the next arrives."""


@contextmanager
def prefetched(
    backend: Backend, load: Callable[[Item], Loaded], items: Sequence[Item]
) -> Iterator[Iterator[Loaded]]:
    """`load(item)` for each item in order. On a card, loading starts at once and keeps ahead.

    Asking for the next says that all work on the one before has been launched.
    """
    if not isinstance(backend, CudaBackend) or not items:
        yield map(load, items)
        return
    device, waiting = backend.device, deque(items)
    loads: deque[Future[Loaded]] = deque()

    def load_beside(item: Item) -> Loaded:
        with device.copying():
            loaded = load(item)
            _wait(backend)
        return loaded

    def top_up() -> None:
        while waiting and len(loads) < AHEAD:
            loads.append(loader.submit(load_beside, waiting.popleft()))

    def in_order() -> Iterator[Loaded]:
        while loads:
            yield loads[0].result()
            # The pool lends freed memory straight back to the stream that took it, so a load is
            # dropped only when the card has finished with it.
            _wait(backend)
            loads.popleft()
            top_up()

    loader = ThreadPoolExecutor(1, thread_name_prefix="gpulin-upload")
    try:
        _wait(backend)  # a load may read what this stream is still writing
        top_up()
        yield in_order()
    finally:
        loader.shutdown(cancel_futures=True)
        _wait(backend)
        loads.clear()


def _wait(backend: Backend) -> None:
    """Until the current stream is idle: a read comes after everything launched before it."""
    backend.get(backend.xp.empty(1))
