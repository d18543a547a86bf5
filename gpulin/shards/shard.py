"""A shard is some examples on one backend. Solvers see only sums over shards."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from operator import add
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpulin.backends.base import Backend, Matrix
from gpulin.backends.heads import PLAIN, Head
from gpulin.backends.own_rows import OwnRows
from gpulin.backends.rates import Rates
from gpulin.losses import Array, Targets
from gpulin.losses.base import sums_along

Join = Callable[[Any, Any], Any]

Rows = range | np.ndarray
"""Row numbers on the host. A range has step 1, and needs no copy."""


class Revision(NamedTuple):
    """New targets for a shard: for all its examples, or for those in `examples` alone."""

    targets: Targets
    examples: Array | None = None
    models: Array | None = None  # of a stack, if it is cut down to these


def rows_of(examples: Array, span: int) -> Array:
    """The matrix rows of examples that have `span` each."""
    if span == 1:
        return examples
    return (examples[:, None] * span + np.arange(span, like=examples)).ravel()


@dataclass(frozen=True)
class Shard:
    backend: Backend
    matrix: Matrix
    targets: Targets
    head: Head = PLAIN
    origin: tuple[int, Rows] | None = None  # as placed: where its block of X begins, and its rows

    def __len__(self) -> int:
        return len(self.targets.y)

    def __getitem__(self, examples: slice | Array) -> "Shard":
        return Shard(self.backend, self.rows(examples), self.targets[examples], self.head)

    def rows(self, examples: slice | Array) -> Matrix:
        """The matrix rows of these examples."""
        span = self.head.span
        if isinstance(examples, slice):
            return self.matrix.take(slice(examples.start * span, examples.stop * span))
        return self.matrix.take(rows_of(examples, span))

    def numbers(self) -> Array:
        """Each example's first row in the caller's X."""
        assert self.origin is not None
        first, rows = self.origin[0], self.origin[1][:: self.head.span]
        if isinstance(rows, range):
            rows = np.arange(rows.start, rows.stop, rows.step)
        return self.backend.put(first + rows)

    def row_weights(self, dtype: Any) -> Array:
        """A column with, for each matrix row, its example's weight."""
        xp, weights = self.backend.xp, self.targets.weights
        if weights is None:
            return xp.ones((self.matrix.shape[0], 1), dtype)
        if weights.ndim == 2:
            return (sums_along(weights, 1) / weights.shape[1]).astype(dtype)[:, None]
        return xp.repeat(weights.astype(dtype), self.head.span)[:, None]

    def score_weights(self, dtype: Any, outputs: int) -> Array:
        """As `row_weights`, but in a stack each model's own, where that has their mean."""
        if self.targets.y.ndim == 1:
            return self.row_weights(dtype)
        return self.targets.score_weights(outputs).astype(dtype, copy=False)

    def pieces(self, most: int) -> Iterator["Shard"]:
        """Consecutive views of at most `most` examples."""
        n, most = len(self), max(most, 1)
        if n <= most:
            yield self
        else:
            yield from (self[slice(start, min(start + most, n))] for start in range(0, n, most))

    def revised(self, revision: Revision) -> "Shard":
        if revision.models is not None and isinstance(self.matrix, OwnRows):
            return Shard(self.backend, self.matrix.of_models(revision.models), revision.targets)
        if revision.examples is None:
            return replace(self, targets=revision.targets)
        return Shard(self.backend, self.rows(revision.examples), revision.targets, self.head)


class Shards(Protocol):
    """Shards never change: `map` makes new ones. Only `map` may leave a shard without examples.

    Arrays among the arguments, and those returned, are on `backend`, the solver's. Arguments are
    arrays or small picklable values, and functions are importable, so both can travel.
    """

    @property
    def backend(self) -> Backend: ...

    @property
    def rates(self) -> Rates: ...

    def sum(
        self, terms: Callable[..., tuple[Any, ...]], *args: Any, join: Join = add
    ) -> tuple[Any, ...]:
        """Add up `terms(shard, *args)`, or `join` them otherwise, term by term in a fixed order."""

    def map(self, revise: Callable[..., Revision], *args: Any) -> "Shards":
        """Each shard, revised by `revise(shard, *args)`."""

    def shuffled(self, random: np.random.Generator) -> Iterator[Shard]:
        """The examples on `backend`, dealt out anew into shards, for solvers that are serial."""

    @property
    def is_whole(self) -> bool:
        """Whether there is just one shard, resident in this process."""

    def only(self) -> Shard:
        """That shard, on `backend`."""


def dealt(random: np.random.Generator, examples: int, hands: int) -> list[np.ndarray]:
    """The examples in so many random parts of about one size, each ascending."""
    return [np.sort(hand) for hand in np.array_split(random.permutation(examples), hands)]


def add_up(parts: Iterable[tuple[Any, ...]], join: Join = add) -> tuple[Any, ...]:
    """Sum tuples term by term, holding one at a time."""
    remaining = iter(parts)
    total = next(remaining)
    for part in remaining:
        total = tuple(join(a, b) for a, b in zip(total, part, strict=True))
    return total
