"""Members as one stack: on the rows that they share, or on a few rows of each one's own."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np

from gpulin.arrays import arithmetic_dtype
from gpulin.backends.base import Backend
from gpulin.backends.numpy import NUMPY
from gpulin.backends.own_rows import OwnRows
from gpulin.fitting.fit import Fit
from gpulin.fitting.many.member import Member, proved_fit
from gpulin.fitting.problem import Problem
from gpulin.losses import Targets
from gpulin.losses.stack import Stack
from gpulin.objective.certificate import label_moments
from gpulin.objective.layout import Layout
from gpulin.objective.objective import Objective
from gpulin.objective.profile import LEAST_SPREAD, Profile
from gpulin.objective.stack import Audit
from gpulin.prediction.model import Model
from gpulin.shards import Shard
from gpulin.shards.local import LocalShards
from gpulin.shards.part import is_in_host_memory, matrix_of
from gpulin.shards.placing import require_finite
from gpulin.shards.stacked import StackedRows
from gpulin.solvers.iterate import Iterate
from gpulin.solvers.together import minimise_together

ROUNDING_SHARE = 0.1  # of `tol`, what a change of axes may cost

MOST_STIFFNESS = 100
"""Of a row's curvature to the penalty's. Past it a margin loss wants an exact preconditioner, which
a stack has cheaply only for one-vs-all on shared rows. It then took 3 to 30 times the passes."""

WORTH_STIFFNESS = 16  # models, that on a card save more launches than those passes cost


class Attempt(NamedTuple):
    member: Member
    model: Model | None = None  # if it was tried
    steps: int = 0
    fit: Fit | None = None  # if the model is proved to be within `tol`


Tick = Callable[[], None]


def on_shared_rows(
    members: list[Member], X: Any, backend: Backend, spent: int, tick: Tick
) -> Iterator[Attempt]:
    started, first, C = time.perf_counter(), members[0], _usual_C(members)
    y = np.zeros((len(members), X.shape[0]), np.int32)
    weights = np.zeros(y.shape)
    for m, member in enumerate(members):
        rows, labels, own = member.stacked(C)
        y[m, rows], weights[m, rows] = labels, own
    examples = StackedRows(X, Targets(y.T.copy(), weights.T), first.form.loss, first.outputs)
    problem = Problem(first.options, examples, backend, spent=spent)
    start, placed = Iterate(problem.objective(C), problem.start(None)), problem.placed
    cheap = backend is not NUMPY and len(members) >= WORTH_STIFFNESS
    if first.form.loss.coupled and not cheap and _is_stiff(start.objective):
        yield from map(Attempt, members)
        return
    for member, audit, steps, proved in _minimised(members, start, placed.spare_bytes, tick):
        used, b = audit.objective.model(audit.theta)
        W = np.zeros((len(used), problem.features), used.dtype)
        W[:, problem.columns] = used
        model = member.model(W, b)
        fit = proved_fit(model, audit, steps, placed.backend_name, started) if proved else None
        yield Attempt(member, model if np.isfinite(audit.value) else None, steps, fit)


def on_own_rows(members: list[Member], X: Any, backend: Backend, tick: Tick) -> Iterator[Attempt]:
    """Each model is fitted along the principal axes of its rows.

    The L2 penalty is the same along any axes. These are no more than the rows, and they leave the
    features uncorrelated, so that a diagonal preconditioner is enough.
    """
    started, C, form = time.perf_counter(), _usual_C(members), members[0].form
    own, y, weights = _gathered(members, X, backend, C)
    sizes = np.linalg.norm(own, axis=(1, 2))
    centres = (weights / weights.sum(axis=1, keepdims=True))[:, None] @ own * form.intercept
    own -= centres
    own *= (weights > 0)[:, :, None]
    axes, turned = np.linalg.qr(own.transpose(0, 2, 1))
    principal, lengths, places = np.linalg.svd(turned, full_matrices=False)
    objective = _own_objective(
        members, places.transpose(0, 2, 1) * lengths[:, None], y, weights, backend
    )
    start = Iterate(replace(objective, C=C), backend.xp.zeros(objective.layout.size))
    if _is_stiff(start.objective):
        yield from map(Attempt, members)
        return

    numbers = {id(member): m for m, member in enumerate(members)}
    for member, audit, steps, proved in _minimised(members, start, 0, tick):
        m, (W, b) = numbers[id(member)], audit.objective.model(audit.theta)
        W = W @ principal[m].T @ axes[m].T
        b = None if b is None else b - W @ centres[m, 0]
        # No score moves by more than eps·‖X‖·‖W‖, where ‖W‖² ≤ 2F, and no loss by twice that.
        cost = 2 * C * weights[m].sum() * sizes[m] * (2 * audit.value) ** 0.5
        most_eps = ROUNDING_SHARE * member.options.tolerance * audit.value / (cost or 1e-300)
        narrow = most_eps >= np.finfo(np.float32).eps
        model = member.model(W.astype(arithmetic_dtype(X.dtype)) if narrow else W, b)
        proved = proved and bool(most_eps >= np.finfo(np.float64).eps)
        fit = proved_fit(model, audit, steps, backend.name, started) if proved else None
        yield Attempt(member, model, steps, fit)


def _is_stiff(objective: Objective) -> bool:
    return objective.loss.reaches_zero and objective.row_curvature > MOST_STIFFNESS


def _usual_C(members: list[Member]) -> float:
    return geometric_mean(member.options.C for member in members)


def _minimised(
    members: list[Member], start: Iterate, spare_bytes: int, tick: Tick
) -> Iterator[tuple[Member, Audit, int, bool]]:
    options = members[0].options
    ends = minimise_together(start, options.tolerance, options.iterations, spare_bytes, tick)
    return ((members[m], audit, steps, proved) for m, audit, steps, proved in ends)


def _gathered(
    members: list[Member], X: Any, backend: Backend, C: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each one's rows, labels and weights, on the host and padded with zeros."""
    shape = len(members), max(member.count for member in members)
    source = NUMPY if is_in_host_memory(X) else backend
    numbers, y, weights = np.zeros(shape, np.intp), np.zeros(shape, np.int32), np.zeros(shape)
    for m, member in enumerate(members):
        rows, y[m, : member.count], weights[m, : member.count] = member.stacked(C)
        numbers[m] = np.resize(
            np.arange(member.count) if isinstance(rows, slice) else rows, shape[1]
        )
    matrix = matrix_of(source, X, numbers.ravel())
    require_finite(source, matrix, rows=numbers.ravel())
    own = source.get(matrix.dense(np.float64)).reshape(*shape, -1)
    return own * (weights > 0)[:, :, None], y, weights


def _own_objective(
    members: list[Member], X: np.ndarray, y: np.ndarray, weights: np.ndarray, backend: Backend
) -> Objective:
    (models, n, d), form, put = X.shape, members[0].form, backend.put
    layout = Layout(models * members[0].outputs, d, form.intercept, models=models)
    rows: Any = OwnRows(backend, put(X))
    shard = Shard(backend, rows, Targets(put(y.T.copy()), put(weights.T.copy())))
    spread = np.maximum(np.sqrt((X * X).mean(axis=(0, 1))), LEAST_SPREAD)
    profile = Profile(n, n, n * d, n * layout.outputs, weights.sum() / models, False, own_rows=True)
    profile = replace(profile, spread=put(spread), squared_norm=float(spread @ spread))
    shards, dtype = LocalShards(backend, (shard,)), np.dtype(np.float64)
    objective = Objective(shards, profile, layout, Stack(form.loss), dtype, 1.0, 1.0)
    if not form.intercept:
        return objective
    label_weights, label_means = label_moments(objective)
    return replace(objective, label_weights=label_weights, label_means=label_means)
