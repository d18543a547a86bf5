"""Shards on one backend. Those that do not fit there are loaded anew for every pass."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import chain
from operator import add
from typing import Any

import numpy as np

from gpulin.backends.base import Backend
from gpulin.backends.cuda.prefetch import prefetched
from gpulin.backends.rates import RATES, Rates
from gpulin.shards.part import Part
from gpulin.shards.shard import Join, Revision, Shard, add_up, dealt


@dataclass(frozen=True)
class LocalShards:
    """Resident shards go first, which hides the first upload behind them."""

    backend: Backend
    resident: tuple[Shard, ...]
    streamed: tuple[Part, ...] = ()
    sources: tuple[Part, ...] = ()  # what all were cut from, if they were cut

    def sum(
        self, terms: Callable[..., tuple[Any, ...]], *args: Any, join: Join = add
    ) -> tuple[Any, ...]:
        if not self.streamed:
            return add_up((terms(shard, *args) for shard in self.resident), join)
        with self._arriving(self.streamed) as arriving:
            return add_up((terms(shard, *args) for shard in chain(self.resident, arriving)), join)

    def map(self, revise: Callable[..., Revision], *args: Any) -> "LocalShards":
        with self._arriving(self.streamed) as arriving:
            resident = tuple(shard.revised(revise(shard, *args)) for shard in self.resident)
            pairs = zip(self.streamed, arriving, strict=True)
            streamed = tuple(part.revised(shard, revise(shard, *args)) for part, shard in pairs)
        return replace(self, resident=resident, streamed=streamed)

    def in_turn(self) -> Iterator[Shard]:
        with self._arriving(self.streamed) as arriving:
            yield from chain(self.resident, arriving)

    def shuffled(self, random: np.random.Generator) -> Iterator[Shard]:
        if not self.sources:
            yield from self.resident
            return
        most = max(map(len, self.streamed or self.resident))
        hands = [
            (source, hand)
            for source in self.sources
            for hand in dealt(random, len(source), -(-len(source) // most))
        ]
        pieces = [hands[place] for place in random.permutation(len(hands))]
        with self._arriving([source[hand] for source, hand in pieces]) as arriving:
            yield from arriving

    @property
    def rates(self) -> Rates:
        return RATES[self.backend.name]

    @property
    def is_whole(self) -> bool:
        return len(self.resident) == 1 and not self.streamed

    def only(self) -> Shard:
        assert self.is_whole
        return self.resident[0]

    def _arriving(self, parts: Any) -> AbstractContextManager[Iterator[Shard]]:
        return prefetched(self.backend, lambda part: part.load(self.backend), parts)
