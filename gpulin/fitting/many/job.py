"""Many models on one X: which of them are fitted together, and which alone."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from gpulin.backends.base import Backend
from gpulin.backends.numpy import NUMPY
from gpulin.fitting.feedback import JobBar
from gpulin.fitting.fit import Fit, solve
from gpulin.fitting.many.member import FEW_ROWS, Member
from gpulin.fitting.many.stacks import Attempt, on_own_rows, on_shared_rows
from gpulin.fitting.problem import Problem
from gpulin.objective.tables import packs_tables
from gpulin.prediction.model import Model
from gpulin.shards.budget import DoesNotFit
from gpulin.shards.part import Extent, is_mapped
from gpulin.solvers.iterate import Iterate, Stop

MOST_OUTPUTS = {"numpy": 512, "cuda": 4096}
"""Of a stack. Well before this, a pass is bound by its arithmetic and not by reading X."""

CPU_CLASSES = 8
"""On digits, letter and embeddings, models with more were one to two times as quick alone."""

BANDS = {True: 100, False: 1e8}
"""Of the largest C in a stack to the least, by whether the loss has a margin. Hinges share one
smoothing, which suits only one C. Otherwise the limit is float32's range."""

MOST_LABELS = 1 << 27  # of a stack: its rows times its models
MOST_OWN_ENTRIES = 1 << 21

LEAST_SHARE = 0.25
"""Of a stack's rows. A model that uses fewer would pay more for the rest than it saves."""

FINEST_TOL = 1e-9  # below it, a fit is mostly its last few steps, which need it to be alone


@dataclass(frozen=True)
class Job:
    X: Any  # as the backend takes it; None if it is on a cluster
    spent: int  # bytes of the backend's memory that it takes
    backend: Backend
    bar: JobBar

    def at_hand(self, examples: Any) -> Any:
        return examples if self.X is None else examples.with_features(self.X)

    def run(self, members: list[Member], deliver: Callable[[int, Fit], None]) -> None:
        """Each fit is delivered, with its member's place in the list, as soon as it is done."""
        places = {id(member): place for place, member in enumerate(members)}
        for member, fit in self._fits(members):
            deliver(places[id(member)], fit)
            self.bar.advance()

    def _fits(self, members: list[Member]) -> Iterator[tuple[Member, Fit]]:
        kinds = defaultdict(list)
        for member in members:
            if suits_a_stack(member):
                kinds[type(member.form.loss), member.outputs].append(member)
            else:
                yield member, self._alone(member)
        for alike in chain.from_iterable(map(_in_bands_of_C, kinds.values())):
            unproved = []
            for attempt in self._attempts(alike):
                if attempt.fit:
                    yield attempt.member, attempt.fit
                else:
                    unproved.append(attempt)
            for member, model, steps, _ in unproved:  # once the stack has let go of its memory
                yield member, self._alone(member, model, steps)

    def _attempts(self, members: list[Member]) -> Iterator[Attempt]:
        n, d, _, sparse = Extent.of(self.X)
        least, sharing, by_size = LEAST_SHARE * _rows_in_use(members, n), [], defaultdict(list)
        for member in members:
            if member.count >= least and self._gains_by_sharing(member):
                sharing.append(member)
            elif member.count <= FEW_ROWS and not sparse:
                by_size[member.count.bit_length()].append(member)
            else:
                yield Attempt(member)
        most = min(MOST_OUTPUTS[self.backend.name] // members[0].outputs, MOST_LABELS // n)
        for stack in _evenly(sharing, most):
            yield from self._on_shared_rows(stack)
        limit = min(MOST_OWN_ENTRIES, (members[0].options.memory_limit or math.inf) / 64)
        for bits, alike in by_size.items():
            for stack in _evenly(alike, int(limit) // (d << bits - 1)):
                yield from on_own_rows(stack, self.X, self.backend, self.bar.tick)

    def _gains_by_sharing(self, member: Member) -> bool:
        return self.backend is not NUMPY or member.outputs <= CPU_CLASSES or is_mapped(self.X)

    def _on_shared_rows(self, members: list[Member]) -> Iterator[Attempt]:
        if len(members) == 1:
            yield Attempt(members[0])
            return
        try:
            yield from on_shared_rows(members, self.X, self.backend, self.spent, self.bar.tick)
            return
        except DoesNotFit:  # which is raised before any work
            pass
        for half in _evenly(members, -(-len(members) // 2)):
            yield from self._on_shared_rows(half)

    def _alone(self, member: Member, earlier: Model | None = None, steps: int = 0) -> Fit:
        started, options = time.perf_counter(), member.options
        problem = Problem(options, self.at_hand(member.load()), self.backend, spent=self.spent)
        start = Iterate(problem.objective(options.C), problem.start(earlier), steps=steps)
        fit = solve(problem, start, started, bar=self.bar)[0]
        if fit.stop is Stop.INTERRUPTED:
            raise KeyboardInterrupt
        # A stack that failed may have left the model where no method finds its way back.
        return self._alone(member) if earlier and fit.stop is Stop.PRECISION else fit


def suits_a_stack(member: Member) -> bool:
    options, form = member.options, member.form
    plain = form.margins is None and form.label_features is None and form.loss.table is None
    ridge = not options.l1_ratio and math.isfinite(options.C)
    packed = packs_tables(math.inf, member.outputs) and form.loss.reaches_zero
    by_default = options.method == "auto" and options.tolerance >= FINEST_TOL
    return by_default and plain and ridge and not packed


def _in_bands_of_C(members: list[Member]) -> list[list[Member]]:
    bands: list[list[Member]] = []
    ratio = BANDS[members[0].form.loss.reaches_zero]
    for member in sorted(members, key=lambda member: member.options.C):
        if not bands or ratio * bands[-1][0].options.C < member.options.C:
            bands.append([])
        bands[-1].append(member)
    return bands


def _rows_in_use(members: list[Member], n: int) -> int:
    counts = [member.count for member in members]
    if max(counts) == n or min(counts) >= LEAST_SHARE * n:
        return n
    used = np.zeros(n, bool)
    for member in members:
        used[member.load().rows] = True
    return int(np.count_nonzero(used))


def _evenly(members: list[Member], most: int) -> list[list[Member]]:
    count = -(-len(members) // max(most, 1))
    return [
        members[len(members) * i // count : len(members) * (i + 1) // count] for i in range(count)
    ]
