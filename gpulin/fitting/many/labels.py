"""A multi-label model, as a job with a binary model for each label."""

import time
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpulin.arrays import arithmetic_dtype
from gpulin.fitting.fit import Fit
from gpulin.fitting.many.job import Job
from gpulin.fitting.many.member import Member
from gpulin.fitting.many.opening import opened_for
from gpulin.fitting.memory import releasing_memory
from gpulin.fitting.options import Options
from gpulin.fitting.problem import UNSEEN_SCORE
from gpulin.fitting.report import Iteration, Report
from gpulin.prediction.model import Model
from gpulin.shards.multi_label import MultiLabelRows
from gpulin.solvers.iterate import Stop


def label_members(options: Options, examples: MultiLabelRows) -> list[Member]:
    def load(label: int) -> Any:
        return examples.of_label(label).weighted(options.class_weight)

    members = []
    for label in range(len(examples.classes)):
        with examples.blaming(label):
            members.append(Member.of(options, partial(load, label)))
    return members


@releasing_memory
def fit_labels(options: Options, examples: MultiLabelRows) -> Fit:
    members = label_members(options, examples)
    with opened_for(members) as job:
        return fit_labels_in(job, members, examples.classes)


def fit_labels_in(job: Job, members: list[Member], classes: np.ndarray) -> Fit:
    started = time.perf_counter()
    fits = {m: fit for m, member in enumerate(members) if (fit := _if_constant(job, member))}
    rest = [m for m in range(len(members)) if m not in fits]
    try:
        job.run([members[m] for m in rest], lambda place, fit: fits.update({rest[place]: fit}))
    except KeyboardInterrupt:
        if not fits.keys() & rest:
            raise
        undone = (m for m in rest if m not in fits)
        fits |= {m: _constant(job, members[m], UNSEEN_SCORE, Stop.INTERRUPTED) for m in undone}
    return _as_one([fits[m] for m in range(len(members))], classes, time.perf_counter() - started)


def _if_constant(job: Job, member: Member) -> Fit | None:
    """An intercept alone fits a label that every row has, or none."""
    absent, present = member.load().class_totals > 0
    if (absent and present) or (member.count and not member.form.intercept):
        return None
    job.bar.advance()
    return _constant(job, member, UNSEEN_SCORE * (int(absent) - int(present)), Stop.NO_MISTAKES)


def _constant(job: Job, member: Member, score: float, stop: Stop) -> Fit:
    coef = np.zeros((1, job.X.shape[1]), arithmetic_dtype(job.X.dtype))
    intercept, history = np.full(1, score, coef.dtype), [Iteration(0, 0, 0, 0)]
    report = Report(job.backend.name, stop.converged, stop.value, 0.0, 0.0, 0.0, 0, history)
    return Fit(Model(member.options.loss, member.classes, coef, intercept), report, stop)


def _as_one(fits: list[Fit], classes: np.ndarray, seconds: float) -> Fit:
    models, reports = [fit.model for fit in fits], [fit.report for fit in fits]
    coef, intercept = np.vstack([m.coef for m in models]), np.hstack([m.intercept for m in models])
    model = Model(models[0].loss, classes, coef, intercept, multi_label=True)
    worst = min(
        fits, key=lambda f: (f.stop is not Stop.INTERRUPTED, f.stop.converged, -f.report.iterations)
    )
    value, passes = sum(r.objective for r in reports), max(r.passes for r in reports)
    last = Iteration(value, max(report.history[-1].gap for report in reports), passes, seconds)
    report = replace(worst.report, objective=value, passes=passes, seconds=seconds, history=[last])
    return replace(worst, model=model, report=report, position=None)
