"""One of many models on the same X."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpulin.fitting.fit import Fit
from gpulin.fitting.formulation import Formulation
from gpulin.fitting.options import Options
from gpulin.fitting.problem import UNSEEN_SCORE
from gpulin.fitting.report import Iteration, Report
from gpulin.objective.stack import Audit
from gpulin.prediction.model import Model
from gpulin.shards.examples import LabelledRows
from gpulin.solvers.iterate import Stop

FEW_ROWS = 256
"""Up to here a fit's time is its calls, and not its arithmetic."""


@dataclass(frozen=True)
class Member:
    options: Options
    form: Formulation
    classes: np.ndarray
    fitted: np.ndarray  # for each row of its W, whether the solver has to find it
    count: int  # of the rows that have weight
    load: Callable[[], LabelledRows]  # those rows. Labels for all models at once may not fit

    @classmethod
    def of(
        cls, options: Options, load: Callable[[], LabelledRows], loaded: LabelledRows | None = None
    ) -> "Member":
        examples = (loaded or load()).with_weight()
        form, count = Formulation.of(options, examples), len(examples.targets.y)
        fitted = np.ones(form.outputs, bool)
        if form.intercept and form.outputs > 1:  # a low intercept is all that the others need
            fitted = examples.class_totals > 0
        reload = (lambda: examples) if count <= FEW_ROWS else lambda: load().with_weight()
        return cls(options, form, examples.classes, fitted, count, reload)

    @property
    def outputs(self) -> int:
        return int(np.count_nonzero(self.fitted))

    def stacked(self, unit_C: float) -> tuple[np.ndarray | slice, np.ndarray, Any]:
        """Its rows of X; their labels among the fitted classes; and weights that carry its C."""
        examples = self.load()
        y, weights = examples.targets.y, examples.targets.weights
        y = y if self.fitted.all() else (np.cumsum(self.fitted) - 1)[y]
        rows = slice(None) if examples.rows is None else examples.rows
        return rows, y, self.options.C / unit_C * (1 if weights is None else weights)

    def model(self, W: np.ndarray, b: np.ndarray | None) -> Model:
        """From the rows that were fitted."""
        coef = np.zeros((len(self.fitted), W.shape[1]), W.dtype)
        intercept = np.where(self.fitted, 0, UNSEEN_SCORE).astype(W.dtype)
        coef[self.fitted] = W + 0.0  # no negative zeros
        if b is not None:
            intercept[self.fitted] = b - b.mean() if self.form.loss.coupled else b
        return Model(self.options.loss, self.classes, coef, intercept, self.form.decisions)


def proved_fit(model: Model, audit: Audit, steps: int, backend: str, started: float) -> Fit:
    passes, seconds = round(audit.objective.meter.passes, 1), time.perf_counter() - started
    stop, last = Stop.TOLERANCE, Iteration(audit.value, audit.gap / audit.value, passes, seconds)
    report = Report(backend, True, stop.value, audit.value, passes, seconds, steps, [last])
    return Fit(model, report, stop)
