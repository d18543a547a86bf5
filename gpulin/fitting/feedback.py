"""Showing a running fit."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from gpulin.fitting.progress import Progress

SECONDS_BEFORE_BAR = 2.0


@contextmanager
def feedback(verbose: int, tol: float) -> Iterator[Callable[[Progress], None]]:
    """A watcher: lines if `verbose` is positive, nothing if negative, else a bar on a long fit."""
    bar: Any = None

    def watch(progress: Progress) -> None:
        nonlocal bar
        latest = progress.history[-1]
        state = f"F = {latest.objective:.7g}, gap {latest.gap:.1e} (tol {tol:g})"
        if verbose > 0:
            print(f"iteration {progress.latest.steps}: {state}", file=sys.stderr)
        elif verbose == 0 and latest.seconds >= SECONDS_BEFORE_BAR:
            description = f"{state}, {latest.passes:.0f} passes"
            bar = _open_bar(description) if bar is None else bar
            bar.set_description_str(description, refresh=False)
            bar.update(_share_done(progress, tol) - bar.n)

    try:
        yield watch
    finally:
        if bar is not None:
            bar.close()


class JobBar:
    """One bar for a job of many fits, shown once that has run for a while."""

    def __init__(self, verbose: int) -> None:
        self.verbose, self.total, self.done = verbose, 0, 0
        self.started = time.perf_counter()
        self.bar: Any = None

    def advance(self) -> None:
        self.done += 1
        if self.verbose > 0:
            print(f"fitted {self.done} of {self.total}", file=sys.stderr)
        self.tick()

    def tick(self, _: Progress | None = None) -> None:
        if self.verbose == 0 and time.perf_counter() - self.started >= SECONDS_BEFORE_BAR:
            description = f"{self.done:,} of {self.total:,} fits"
            self.bar = _open_bar(description) if self.bar is None else self.bar
            self.bar.set_description_str(description, refresh=False)
            self.bar.update(self.done / max(self.total, 1) - self.bar.n)


@contextmanager
def job_bar(verbose: int) -> Iterator[JobBar]:
    job = JobBar(verbose)
    try:
        yield job
    finally:
        if job.bar is not None:
            job.bar.close()


def _open_bar(description: str) -> Any:
    from tqdm.auto import tqdm

    layout = "{desc} {percentage:3.0f}%|{bar}|"
    in_notebook = "ipykernel" in sys.modules
    # `None` turns the bar off where standard error is not a terminal.
    return tqdm(
        desc=description,
        total=1.0,
        bar_format=layout,
        leave=False,
        miniters=0,
        disable=False if in_notebook else None,
    )


def _share_done(progress: Progress, tol: float) -> float:
    """The gap falls about geometrically, so its logarithm measures the way."""
    from math import log

    gap = min(step.gap for step in progress.history[-5:])
    by_gap = log(max(gap, tol)) / log(tol) if 0 < tol < 1 and gap < 1 else 0.0
    return min(max(by_gap, progress.latest.steps / progress.max_iter), 1.0)
