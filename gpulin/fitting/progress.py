"""The record of a running fit."""

import time
from collections.abc import Callable

from gpulin.fitting.report import Iteration
from gpulin.solvers.iterate import Iterate


class Progress:
    def __init__(self, max_iter: int, *watchers: Callable[["Progress"], None]) -> None:
        self.max_iter, self.watchers, self.started = max_iter, watchers, time.perf_counter()
        self.history: list[Iteration] = []
        self.latest: Iterate

    def record(self, iterate: Iterate) -> None:
        self.latest, value = iterate, iterate.value
        relative = iterate.gap / value if value > 0 else 0.0
        seconds = time.perf_counter() - self.started
        self.history.append(Iteration(value, relative, iterate.objective.meter.passes, seconds))
        for watch in self.watchers:
            watch(self)
