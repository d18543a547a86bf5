"""The backend of a job, and X on it."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from gpulin.backends.base import Backend
from gpulin.backends.numpy import NUMPY
from gpulin.fitting.feedback import job_bar
from gpulin.fitting.fit import Fit
from gpulin.fitting.formulation import Formulation
from gpulin.fitting.many.job import Job
from gpulin.fitting.many.member import Member
from gpulin.fitting.memory import budget_for, releasing_memory
from gpulin.fitting.options import Options
from gpulin.fitting.problem import opened
from gpulin.shards.budget import available, entry_bytes
from gpulin.shards.part import is_in_host_memory


@contextmanager
def opened_job(options: Options, examples: Any, outputs: int) -> Iterator[Job]:
    """On the backend that suits passes with so many outputs in all."""
    with opened(options, examples, outputs) as (backend, examples), job_bar(options.verbose) as bar:
        yield Job(*_uploaded_if_small(options, examples, backend), backend, bar)


@contextmanager
def opened_for(members: list[Member]) -> Iterator[Job]:
    examples = members[0].load()
    outputs = sum(member.outputs * member.count for member in members) / examples.extent.rows
    with opened_job(members[0].options, examples, math.ceil(outputs)) as job:
        job.bar.total = len(members)
        yield job


@releasing_memory
def fit_members(members: list[Member], deliver: Callable[[int, Fit], None]) -> None:
    with opened_for(members) as job:
        job.run(members, deliver)


def _uploaded_if_small(options: Options, examples: Any, backend: Backend) -> tuple[Any, int]:
    """X, on the card if there is room to cut each fit's rows from it there; and its bytes."""
    if not is_in_host_memory(X := getattr(examples, "X", None)) or backend is NUMPY:
        return X, 0
    form = Formulation.of(options, examples)
    budget = budget_for(options, form, examples.extent, len(examples.classes))
    size = examples.extent.stored * entry_bytes(backend, X)
    room = available(backend, budget.limit) - sum(budget.state.values()) - budget.preconditioner
    return (X, 0) if size > room // 4 else (backend.matrix(X), size)
