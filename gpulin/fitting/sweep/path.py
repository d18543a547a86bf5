"""Fits of the same examples at ascending C, each from the ones before."""

import math
import time
from collections.abc import Iterator

import numpy as np

from gpulin.fitting.feedback import JobBar
from gpulin.fitting.fit import Fit, solve
from gpulin.fitting.problem import Problem
from gpulin.losses import Array
from gpulin.solvers.iterate import Iterate
from gpulin.solvers.proximal_point import carried_over


def path_of(problem: Problem, Cs: np.ndarray, bar: JobBar) -> Iterator[Fit]:
    options = problem.options
    solved: list[tuple[float, Array]] = []
    last: Iterate | None = None
    # L1 breaks a path into pieces.
    straight = not options.l1_ratio and options.method == "auto"
    for C in Cs.tolist():
        start = Iterate(problem.objective(C), problem.start(None))
        if last:
            theta = last.theta
            if straight and len(solved) > 1 and math.isfinite(C):
                theta = _extrapolated(solved, C)
            start = carried_over(last, start.objective, theta)
        outcome, last = solve(problem, start, time.perf_counter(), bar=bar)
        solved = [*solved[-1:], (C, last.theta)]
        bar.advance()
        yield outcome


def _extrapolated(solved: list[tuple[float, Array]], C: float) -> Array:
    """The solution is nearly straight in log C."""
    (first_C, first), (last_C, last) = solved
    return last + (last - first) * min(math.log(C / last_C) / math.log(last_C / first_C), 1)
