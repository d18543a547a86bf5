"""Host arrays to the card through two pinned buffers: one is filled while the other is sent."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gpulin.backends.cuda.device import Device
from gpulin.backends.cuda.plan.limits import round_up
from gpulin.losses import Array

DIRECT_BYTES = 1 << 20
"""Below this CuPy's own copy, which stages the whole array and does not wait, is used."""

FILL_THREADS = 8
"""One core copies about 10 GB/s, and PCIe 5 takes five times that."""


def upload(device: Device, array: np.ndarray, dtype: np.dtype) -> Array:
    """A C-ordered copy in `dtype`, from any strides and alignment."""
    size, stage_bytes = array.size * dtype.itemsize, round_up(device.limits.scratch_bytes // 8, 16)
    if size <= min(DIRECT_BYTES, stage_bytes):
        return device.xp.asarray(np.array(array, dtype, order="C"))
    out = device.xp.empty(array.shape, dtype)
    flat, done = out.reshape(-1), 0
    buffers = [
        device.pinned(min(size, stage_bytes)).view(dtype) for _ in range(1 + (size > stage_bytes))
    ]
    waits: list[Callable[[], None]] = []
    threads = min(FILL_THREADS, os.cpu_count() or 1)
    try:
        with ThreadPoolExecutor(threads) as pool:
            for number, piece in enumerate(_pieces(array, len(buffers[0]))):
                if len(waits) == len(buffers):
                    waits.pop(0)()
                staged = buffers[number % len(buffers)][: piece.size]
                shares = (np.array_split(a, threads) for a in (staged.reshape(piece.shape), piece))
                list(pool.map(_fill, *shares))
                waits.append(device.send(staged, flat[done : done + piece.size]))
                done += piece.size
    finally:
        for wait in waits:  # the buffers go back to a pool, which would lend them out at once
            wait()
    return out


def _fill(to: np.ndarray, source: np.ndarray) -> None:
    np.copyto(to, source, casting="unsafe")


def _pieces(array: np.ndarray, most: int) -> Iterator[np.ndarray]:
    """Views of at most `most` values that cover the array in C order."""
    if step := most // (array.size // len(array)):
        for first in range(0, len(array), step):
            yield array[first : first + step]
    else:
        for row in array:
            yield from _pieces(row, most)
