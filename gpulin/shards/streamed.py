"""Shards of which only some stay on the backend. The rest are loaded anew for every pass."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from gpulin.backends.base import Backend
from gpulin.backends.cuda.prefetch import prefetched
from gpulin.shards.part import Part
from gpulin.shards.shard import LocalShards, Revision, Shard, add_up


@dataclass(frozen=True)
class StreamedShards:
    """Resident shards go first, which hides the first upload behind them."""

    resident: LocalShards
    streamed: tuple[Part, ...]

    @property
    def backend(self) -> Backend:
        return self.resident.backend

    def sum(self, terms: Callable[..., tuple[Any, ...]], *args: Any) -> tuple[Any, ...]:
        with self._arriving() as arriving:
            return add_up(terms(shard, *args) for shard in chain(self.resident.shards, arriving))

    def map(self, revise: Callable[..., Revision], *args: Any) -> "StreamedShards":
        with self._arriving() as arriving:
            resident = self.resident.map(revise, *args)
            pairs = zip(self.streamed, arriving, strict=True)
            streamed = tuple(part.revised(shard, revise(shard, *args)) for part, shard in pairs)
        return replace(self, resident=resident, streamed=streamed)

    def in_turn(self) -> Iterator[Shard]:
        with self._arriving() as arriving:
            yield from chain(self.resident.shards, arriving)

    def only(self) -> None:
        return None

    def _arriving(self) -> AbstractContextManager[Iterator[Shard]]:
        return prefetched(self.backend, lambda part: part.load(self.backend), self.streamed)
