"""Shards on a Dask cluster: a pass is one task for each worker thread that holds any.

Shards are results of tasks, and a task carries its own arguments. So Dask can rebuild whatever a
lost worker held, the hinge's duals included, by running the same tasks again.
"""

import copy
import io
import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from operator import add
from typing import Any

import numpy as np

from gpulin.backends import cuda, select
from gpulin.backends.base import Backend
from gpulin.backends.heads import PLAIN
from gpulin.backends.numpy import NUMPY
from gpulin.backends.rates import RATES
from gpulin.shards.relay import Relay, each_array
from gpulin.shards.shard import Join, Revision, Shard, Shards, add_up

FAN_IN = 8
"""The most partial sums that one task, or the client, receives."""

MOST_REPEATED_BYTES = 1 << 20
"""Beyond this for all tasks together, arguments are sent once and passed between the workers."""


@dataclass(frozen=True)
class Seat:
    """One thread of one worker, and the futures of the blocks of X that it works on."""

    client: Any
    worker: str | None
    blocks: list[Any]

    def submit(self, function: Callable[..., Any], *args: Any) -> Any:
        """The future of `function(blocks, *args)`, on this worker for as long as it lives.

        Depending on the blocks tells the scheduler what it would cost to run the task elsewhere.
        """
        return self.client.submit(function, self.blocks, *args, pure=False, **near(self.worker))


def near(worker: str | None) -> dict[str, Any]:
    return {} if worker is None else {"workers": [worker], "allow_other_workers": True}


def gathered(client: Any, futures: list[Any]) -> list[Any]:
    try:
        return client.gather(futures)
    except Exception as error:
        # The client keeps a task's error while its future lives. With a traceback, that error
        # would keep the future alive in turn, and X on the cluster with it.
        frames, error.__traceback__ = error.__traceback__, None
        raise copy.copy(error).with_traceback(frames) from None


class Holding:
    """A seat's shards. If Dask moves them, they go onto the card of the worker that gets them."""

    def __init__(self, shards: Shards) -> None:
        self.shards = shards

    def __getstate__(self) -> tuple[bool, bytes]:
        file = io.BytesIO()
        names = {id(value): name for name, value in _local(self.shards.backend).items()}

        class Pickler(pickle.Pickler):
            def persistent_id(self, value: Any) -> str | None:
                return names.get(id(value))

        Pickler(file, pickle.HIGHEST_PROTOCOL).dump(self.shards)
        return self.shards.backend is NUMPY, file.getvalue()

    def __setstate__(self, state: tuple[bool, bytes]) -> None:
        on_host, pickled = state
        local = _local(NUMPY if on_host else cuda.open_backend())

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, name: str) -> Any:
                return local[name]

        self.shards = Unpickler(io.BytesIO(pickled)).load()


def _local(backend: Backend) -> dict[str, Any]:
    """What each process has its own of."""
    return {"device": getattr(backend, "device", backend), "backend": backend, "plain": PLAIN}


class _Call:
    """A function of a shard, with its other arguments, in a form that Dask does not look into."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        # Copies, since the solver may change its arrays before they are sent.
        self.function, self.args = function, each_array(np.array, args)
        self.nbytes = sum(arg.nbytes for arg in args if isinstance(arg, np.ndarray))


@dataclass(frozen=True)
class ClusterShards:
    """The solver runs on the client, in NumPy."""

    seats: tuple[Seat, ...]
    holdings: tuple[Any, ...]  # a future for each seat
    fetch: Callable[[np.random.Generator], Iterator[Shard]]  # the examples as placed, to the client
    backend: Backend = NUMPY
    rates, is_whole = RATES["numpy"], False

    def sum(
        self, terms: Callable[..., tuple[Any, ...]], *args: Any, join: Join = add
    ) -> tuple[Any, ...]:
        client, sums = self.seats[0].client, self._submit(gpulin_sum, terms, args, join)
        while len(sums) > FAN_IN:
            runs = (sums[start : start + FAN_IN] for start in range(0, len(sums), FAN_IN))
            sums = [client.submit(add_up, run, join, pure=False) for run in runs]
        # Solvers write into their sums, and a message's memory may be read-only.
        return each_array(
            lambda a: np.require(a, requirements="W"), add_up(gathered(client, sums), join)
        )

    def map(self, revise: Callable[..., Revision], *args: Any) -> "ClusterShards":
        return replace(self, holdings=tuple(self._submit(gpulin_map, revise, args)))

    def shuffled(self, random: np.random.Generator) -> Iterator[Shard]:
        return self.fetch(random)

    def only(self) -> Shard:
        raise NotImplementedError("shards on a cluster are never whole")

    def _submit(
        self, task: Any, function: Callable[..., Any], args: tuple[Any, ...], *more: Any
    ) -> list[Any]:
        call: Any = _Call(function, args)
        if len(self.seats) > 1 and call.nbytes * len(self.seats) > MOST_REPEATED_BYTES:
            # Not `scatter`: what it sends cannot be rebuilt.
            call = self.seats[0].client.submit(gpulin_weights, call, pure=False)
        pairs = zip(self.seats, self.holdings, strict=True)
        return [seat.submit(task, holding, call, *more) for seat, holding in pairs]


# Dask's dashboard and its estimates of durations go by the names of these three.


def gpulin_weights(call: _Call) -> _Call:
    return call


def gpulin_sum(blocks: list[Any], holding: Holding, call: _Call, join: Join) -> tuple[Any, ...]:
    with select.working(holding.shards.backend):
        return Relay(holding.shards).sum(call.function, *call.args, join=join)


def gpulin_map(blocks: list[Any], holding: Holding, call: _Call) -> Holding:
    with select.working(holding.shards.backend):
        return Holding(Relay(holding.shards).map(call.function, *call.args).shards)
