"""Shards on a card, for a solver on the host.

A solver's step is a hundred operations on arrays the size of W. Where those are small, NumPy has
done each one before a card could have launched it. So only the sums over examples go to the card.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from operator import add
from typing import Any

import numpy as np

from gpulin.backends.base import Backend
from gpulin.backends.numpy import NUMPY
from gpulin.backends.rates import RELAYED
from gpulin.backends.relayed import RelayedMatrix
from gpulin.shards.local import LocalShards
from gpulin.shards.shard import Join, Revision, Shard, Shards

MOST_WEIGHTS, MOST_BLOCK_ENTRIES = 1 << 14, 1 << 19
"""Of θ, and of a d×d block for each class. There, a step in NumPy takes about a millisecond, as a
hundred launches do."""

MOST_ROW_ENTRIES = 1 << 19
"""Of X and its scores together. Up to here, the work on each row's scores is as small."""

STACK_ALLOWANCE = 4
"""Times those limits, for a stack of such models. Its passes serve them all, so its steps count for
less."""


def for_the_solver(shards: Shards, outputs: int, width: int, models: int) -> Shards:
    """The same shards, with all that is too small for a card moved to the host."""
    allowance = min(models, STACK_ALLOWANCE)
    small = outputs * width <= MOST_WEIGHTS * allowance
    if shards.backend is NUMPY or not small or outputs * width**2 > MOST_BLOCK_ENTRIES * models:
        return shards
    if shards.is_whole:
        shard = shards.only()
        entries = shard.matrix.stored + len(shard) * shard.head.classes(outputs) // allowance
        if entries <= MOST_ROW_ENTRIES:
            return LocalShards(NUMPY, (_on_host(shard),))
    return Relay(shards)


@dataclass(frozen=True)
class Relay:
    shards: Shards
    backend: Backend = NUMPY
    rates = RELAYED

    @property
    def is_whole(self) -> bool:
        return self.shards.is_whole

    def sum(
        self, terms: Callable[..., tuple[Any, ...]], *args: Any, join: Join = add
    ) -> tuple[Any, ...]:
        card = self.shards.backend
        sums = self.shards.sum(terms, *each_array(card.put, args), join=join)
        return each_array(card.get, sums, card.xp.ndarray)

    def map(self, revise: Callable[..., Revision], *args: Any) -> "Relay":
        sent = each_array(self.shards.backend.put, args)
        return replace(self, shards=self.shards.map(revise, *sent))

    def shuffled(self, random: np.random.Generator) -> Iterator[Shard]:
        return map(_on_host, self.shards.shuffled(random))

    def only(self) -> Shard:
        return _on_host(self.shards.only())


def each_array(
    convert: Callable[[Any], Any], values: tuple[Any, ...], kind: type = np.ndarray
) -> tuple[Any, ...]:
    """With the arrays of this kind converted, in plain tuples too."""

    def converted(value: Any) -> Any:
        if type(value) is tuple:
            return each_array(convert, value, kind)
        return convert(value) if isinstance(value, kind) else value

    return tuple(map(converted, values))


def _on_host(shard: Shard) -> Shard:
    """But for its products."""
    get, rows = shard.backend.get, NUMPY.matrix(shard.matrix.on_host())
    matrix = RelayedMatrix(shard.backend, rows, shard.matrix)
    targets, head = shard.targets.converted(get, indices=True), shard.head.converted(get)
    return Shard(NUMPY, matrix, targets, head, shard.origin)
