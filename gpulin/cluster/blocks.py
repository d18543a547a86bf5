"""Dask arrays as blocks of whole rows. Dask is imported only once there is one in hand."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from itertools import groupby
from typing import Any
from uuid import uuid4

import numpy as np

from gpulin.arrays import is_dask, is_on_device, on_host
from gpulin.backends import cuda
from gpulin.cluster.shards import Seat, near
from gpulin.inputs.columns import blaming
from gpulin.inputs.features import check_shape


def whole_rows(X: Any) -> Any:
    """X, checked, with one block across. The number of rows may still be unknown."""
    check_shape(X)
    if math.isnan(X.shape[1]):
        X = with_known_sizes(X)
    return X if X.numblocks[1] == 1 else X.rechunk({1: -1})


def with_known_sizes(array: Any) -> Any:
    # Of a copy, since the method changes the array.
    return array.copy().compute_chunk_sizes() if math.isnan(array.size) else array


def aligned(values: Any, sizes: Sequence[int], name: str) -> Any:
    """Labels or weights as a Dask array, with blocks of these sizes."""
    import dask.array

    values = with_known_sizes(values) if is_dask(values) else on_host(values)
    if name == "sample_weight" and not values.ndim:
        values = np.broadcast_to(values, sum(sizes))
    if values.ndim not in (1, 2) or values.shape[0] != sum(sizes):
        raise ValueError(
            f"X and {name} have unequal lengths: {sum(sizes)} rows, and shape {values.shape}"
        )
    chunks = (tuple(sizes), *((size,) for size in values.shape[1:]))
    if is_dask(values):
        return values.rechunk(chunks)
    return dask.array.from_array(values, chunks, name=False)


def naming_block(number: int) -> AbstractContextManager[None]:
    """Row numbers in a worker's messages count from the start of its block."""
    return blaming(f"in block {number}")


def map_blocks(
    answer: Callable[..., Any], sample: np.ndarray, X: Any, *, stays_on_card: bool, **beside: Any
) -> Any:
    """Lazily, `answer(block, **blocks beside it)`, which gives entries like those of `sample`."""
    import dask.array

    beside = {name: values for name, values in beside.items() if values is not None}
    X = with_known_sizes(X) if beside else X
    inputs = [dask.array.arange(X.numblocks[0], chunks=1), "i", X, "ij"]
    for letter, (name, values) in zip("lm", beside.items(), strict=False):
        values = aligned(values, X.chunks[0], name)
        inputs += [values, f"i{letter}"[: values.ndim]]
    empty = sample[:0]
    if stays_on_card and is_on_device(X._meta) and empty.dtype.kind in "fiub":
        empty = cuda.open_backend().put(empty)

    def gpulin_predict(number: np.ndarray, block: Any, answer: Any, *blocks: Any) -> Any:
        if not block.shape[0]:
            return empty
        with naming_block(number[0]):
            return answer(block, **dict(zip(names, blocks, strict=True)))

    # As a task of its own, the model goes to each worker once and not with every block.
    names, model = tuple(beside), dask.delayed(answer, pure=False, traverse=False)
    return dask.array.blockwise(
        gpulin_predict,
        "ik"[: sample.ndim],
        *inputs[:4],
        *(model, None),
        *inputs[4:],
        new_axes=dict(zip("k", sample.shape[1:], strict=False)),
        adjust_chunks={"i": X.chunks[0]},
        concatenate=True,
        align_arrays=False,
        meta=empty,
    )


def active_client() -> Any:
    try:
        from distributed import get_client

        return get_client()
    except (ImportError, ValueError):
        raise ValueError(
            "X is a Dask array, but no distributed.Client is active. Start one before the fit "
            "(`client = distributed.Client()`), or pass X.compute() if it fits in memory"
        ) from None


def take_seats(client: Any, X: Any) -> list[tuple[list[int], Seat]]:
    """Share the blocks among the workers' threads: their numbers and futures, for each.

    Blocks that are on the cluster stay where they are. Others are dealt out evenly.
    """
    from distributed import futures_of, wait

    threads, numbers = client.nthreads() or {None: 1}, list(range(X.numblocks[0]))
    sizes = np.nan_to_num(X.chunks[0], nan=1.0)
    shares: list[tuple[str | None, list[int]]] = []
    if futures_of(X):
        wait(X := client.persist(X))
        holders = client.who_has(futures_of(X))
        homes = [min(holders.get((X.name, number, 0), ()), default="") for number in numbers]
        for home, held in groupby(sorted(numbers, key=homes.__getitem__), homes.__getitem__):
            shares += [
                (home or None, run) for run in _runs(list(held), sizes, threads.get(home, 1))
            ]
    else:
        # Each worker's first thread comes before any worker's second.
        turns = sorted((turn, home) for home, count in threads.items() for turn in range(count))
        runs = _runs(numbers, sizes, len(turns))
        shares = [(home, run) for (_, home), run in zip(turns, runs, strict=False)]
    shares.sort(key=lambda share: share[1])
    futures = computed_near(client, X, shares)
    return [(run, Seat(client, home, f)) for (home, run), f in zip(shares, futures, strict=True)]


def computed_near(
    client: Any, array: Any, shares: Sequence[tuple[str | None, list[int]]]
) -> list[list[Any]]:
    """For each worker and its block numbers, the futures of those blocks."""
    from distributed import futures_of

    if not futures_of(array):
        # Under keys of their own: another graph may optimise the same array differently.
        array = array.map_blocks(_itself, name=f"gpulin_block-{uuid4().hex}", meta=array._meta)
    blocks, futures = array.to_delayed().ravel(), []
    for home, numbers in shares:
        keys = [blocks[number].key for number in numbers]
        graph = blocks[0].dask.cull(set(keys))
        futures.append(client.get(graph, keys, sync=False, **near(home)))
    return futures


def _itself(block: Any) -> Any:
    return block


def _runs(numbers: list[int], sizes: np.ndarray, count: int) -> list[list[int]]:
    """At most `count` runs of these blocks, with about as many rows in each."""
    own = sizes[numbers] + 1e-9
    places = ((np.cumsum(own) - own / 2) * count / own.sum()).astype(int).clip(max=count - 1)
    return [np.compress(places == place, numbers).tolist() for place in np.unique(places)]
