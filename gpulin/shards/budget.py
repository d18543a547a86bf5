"""Which examples stay on a backend, and in what pieces the others are streamed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple, TypeVar

from gpulin.arrays import arithmetic_dtype
from gpulin.backends.base import Backend
from gpulin.backends.cuda.prefetch import AHEAD
from gpulin.backends.numpy import NUMPY
from gpulin.shards.part import Extent, Part, is_in_host_memory, is_mapped, stored_in

Cuttable = TypeVar("Cuttable", Part, range)

FREE_SHARE = 0.9
"""Of a card's free memory. The rest is for cuBLAS, kernels and gaps in the pool."""

MOST_SCRATCH = {"numpy": 160 << 20, "cuda": 768 << 20}
"""A backend's chunk, and a piece of curvature with its temporaries, however long the shard."""

MOST_STREAMING = {"numpy": 256 << 20, "cuda": 4 << 30}
"""For the pieces in flight. A card's are then about a GiB: long beside the gap between uploads."""

EXAMPLE_BYTES = 32  # a label, a weight and a leverage, before and after widening
EXAMPLE_SCRATCH = 64  # values, sort keys and sampling chances
SORT_BYTES = 40  # for each non-zero, while a card sorts a sparse shard by column


class DoesNotFit(MemoryError):
    """Raised before any work, where other MemoryErrors come in the middle of it."""


@dataclass(frozen=True)
class Budget:
    """What a fit needs of a backend's memory besides X, and the most that it may take."""

    limit: int | None = None
    state: Mapping[str, int] = field(default_factory=dict)
    """Bytes that do not grow with n, by their purpose."""
    preconditioner: int = 0
    lone_preconditioner: int = 0
    """The kinds that only a single resident shard allows may be this much larger."""
    outputs: int = 1
    tables: int = 0
    """Held at once, each with a number for every example and class."""
    table_width: int = 0
    """The most numbers that a table has for an example."""
    most_copied: int = 0
    """Entries of a shard that a Newton step may copy."""
    row_scratch: int = 0
    """Bytes for each matrix row of a chunk, beside its scores."""
    shuffles: bool = False
    """Whether streamed pieces are drawn at random, and so copied even in main memory."""
    spent: int = 0
    """By other shards of the same fit."""
    share: float = 1.0
    """Of the backend's memory, where several threads of a worker each hold shards."""


class Plan(NamedTuple):
    resident: list[Part]
    streamed: list[Part]
    whole: bool
    resident_bytes: int
    spare_bytes: int = 0  # into which a pass's chunks may grow


def check_memory_limit(limit: Any) -> int | None:
    if limit is not None and not (isinstance(limit, Real) and 1 <= float(limit) <= 2.0**63):
        raise ValueError(f"memory_limit must be a number of bytes, such as 2e9; got {limit!r}")
    return None if limit is None else int(float(limit))


def available(backend: Backend, limit: int | None) -> int:
    free = int(backend.free_bytes() * (1 if backend is NUMPY else FREE_SHARE))
    return free if limit is None else min(free, limit)


def room_beside(backend: Backend, limit: int | None, needs: Mapping[str, int]) -> int:
    """The bytes that are left after `needs`, which must fit."""
    total, most = sum(needs.values()), available(backend, limit)
    if total <= most:
        return most - total
    sizes = ", ".join(f"{in_units(size)} for {name}" for name, size in needs.items() if size)
    where = "main memory" if backend is NUMPY else "the card's memory"
    bound = f"memory_limit is {in_units(most)}" if most == limit else f"{in_units(most)} is free"
    raise DoesNotFit(f"this needs {in_units(total)} of {where} ({sizes}), but {bound}")


def in_units(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, 4)
    return f"{size / 1024**power:.4g} {('bytes', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def cut(whole: Cuttable, need: Callable[[Cuttable], int], most: int) -> Iterator[Cuttable]:
    """Consecutive pieces that each need at most `most` bytes, or are a single example."""
    n, size = len(whole), need(whole)
    if size <= most or n == 1:
        yield whole
        return
    count = min(-(-size // max(most, 1)), n)
    for i in range(count):
        yield from cut(whole[i * n // count : (i + 1) * n // count], need, most)


def entry_bytes(backend: Backend, X: Any) -> int:
    """Of one stored entry. A card widens integers, and holds a sparse matrix by columns too."""
    as_it_is = backend is NUMPY or X.dtype.kind in "fV"
    size = X.dtype.itemsize if as_it_is else arithmetic_dtype(X.dtype).itemsize
    if not Extent.of(X).sparse:
        return size
    size += X.indices.itemsize if is_in_host_memory(X) else 8
    return size if backend is NUMPY else 2 * size


class _Sizes:
    """Bytes that a part takes on one backend. Tables count as float64, which a fit may turn to."""

    def __init__(self, backend: Backend, budget: Budget) -> None:
        self.backend, self.budget = backend, budget

    def targets(self, part: Part, itemsize: int = 8) -> int:
        given = (part.targets.soft_labels is not None) + part.targets.cost_by_row
        scores = self.budget.tables * self._table_width(part)
        scores += given * part.head.classes(self.budget.outputs)
        return len(part) * (EXAMPLE_BYTES * part.targets.models + scores * itemsize)

    def _table_width(self, part: Part) -> int:
        classes = part.head.classes(self.budget.outputs)
        return min(classes, self.budget.table_width * part.targets.models)

    def held(self, part: Part) -> int:
        """While it is resident. Main memory holds every part's targets, streamed or not."""
        stored, on_host = stored_in(part.X, part.rows), self.backend is NUMPY
        at_hand = on_host or not (is_in_host_memory(part.X) or Extent.of(part.X).sparse)
        entries = 0 if at_hand and isinstance(part.rows, range) else stored
        entries += min(stored * 4 // 5, self.budget.most_copied)
        return entries * entry_bytes(self.backend, part.X) + (0 if on_host else self.targets(part))

    def working(self, part: Part) -> int:
        """More, while it is being read."""
        budget, stored = self.budget, stored_in(part.X, part.rows)
        scores = 8 * len(part) * part.head.classes(budget.outputs)
        chunk = 4 * scores + 24 * stored + budget.row_scratch * len(part.rows)
        size = min(chunk, MOST_SCRATCH[self.backend.name]) + EXAMPLE_SCRATCH * len(part)
        sorts = self.backend is not NUMPY and Extent.of(part.X).sparse
        table = 8 * len(part) * self._table_width(part) * bool(budget.tables)
        return size + 2 * table + SORT_BYTES * stored * sorts

    def streaming(self, part: Part) -> int:
        """The reader still holds one piece when the loader starts on another."""
        copied = stored_in(part.X, part.rows) * entry_bytes(self.backend, part.X)
        held = max(self.held(part), copied * self.budget.shuffles)
        return (AHEAD + 1) * held + self.working(part)


def plan(backend: Backend, parts: Sequence[Part], budget: Budget) -> Plan:
    """Raises `DoesNotFit`, with the sizes, if not even one example fits beside the solver."""
    sizes, on_host = _Sizes(backend, budget), backend is NUMPY
    needs = {**budget.state, "rows placed earlier": budget.spent}
    # Main memory can swap, so there a preconditioner that may never be built refuses no fit.
    if budget.limit is not None or not on_host:
        needs["the preconditioner"] = budget.preconditioner
    itemsize = arithmetic_dtype(parts[0].X.dtype).itemsize
    tables = "the examples' tables"
    if on_host:
        needs[tables] = sum(sizes.targets(part, itemsize) for part in parts)
    one_example = max(sizes.streaming(part[0:1]) for part in parts)
    room = room_beside(backend, budget.limit, {**needs, "one example": one_example})
    room = int(room * budget.share) + one_example

    held = sum(map(sizes.held, parts))
    lone = budget.lone_preconditioner * (len(parts) == 1)
    from_file = any(is_mapped(part.X) and not isinstance(part.rows, range) for part in parts)
    spare = room - held - max(map(sizes.working, parts)) - lone
    if not from_file and spare >= 0:
        return Plan(list(parts), [], True, held, spare)

    most = min(room // 2, MOST_STREAMING[backend.name])
    pieces = [piece for part in parts for piece in cut(part, sizes.streaming, most)]
    if (reserve := max(map(sizes.streaming, pieces))) > room:
        room_beside(backend, budget.limit, {**needs, "the longest example": reserve})
    kept = held = 0
    while kept < len(pieces) and not (from_file and on_host):
        if held + (more := sizes.held(pieces[kept])) > room - reserve:
            break
        kept, held = kept + 1, held + more
    if not on_host:
        room_beside(NUMPY, None, {tables: sum(sizes.targets(p, itemsize) for p in pieces[kept:])})
    return Plan(pieces[:kept], pieces[kept:], False, held)
