"""The user's model as an objective on a backend, and solutions as the user's model."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from gpulin.arrays import arithmetic_dtype, is_on_device, is_short_float
from gpulin.backends import select
from gpulin.backends.base import Backend
from gpulin.backends.numpy import NUMPY
from gpulin.cluster.examples import DaskRows
from gpulin.fitting.formulation import Formulation
from gpulin.fitting.memory import budget_for
from gpulin.fitting.options import Options
from gpulin.losses import Array
from gpulin.objective.certificate import label_moments
from gpulin.objective.layout import Layout
from gpulin.objective.objective import Meter, Objective
from gpulin.objective.profile import profile_of
from gpulin.prediction.model import Model
from gpulin.shards.budget import room_beside
from gpulin.shards.choices import Choices
from gpulin.shards.examples import Examples, on_backend
from gpulin.shards.part import is_in_host_memory, is_mapped
from gpulin.shards.placing import Placement
from gpulin.shards.relay import for_the_solver

ALL = slice(None)

UNSEEN_SCORE = -1e3
"""The intercept of a class without weight. F only falls as it does, and here exp gives 0."""

FULL_COLUMNS = 20  # entries a column, at which few can be empty
WORTH_LEAVING_OUT = 0.1  # of the columns


class Problem:
    """Examples on a backend, ready to be solved at any C."""

    def __init__(
        self,
        options: Options,
        examples: Examples,
        backend: Backend,
        *,
        spent: int = 0,
        all_columns: bool = False,
    ) -> None:
        """`spent` bytes of the backend's memory are taken already."""
        self.options, self.examples = options, examples
        self.form = form = Formulation.of(options, examples)
        used, self.columns = (examples, ALL) if all_columns else _in_columns_used(backend, examples)
        if self.columns is not ALL:  # the model has them all, in float32 at the least
            room_beside(NUMPY, None, {"the weights": 4 * form.outputs * self.features})
        budget = replace(budget_for(options, form, used.extent, len(examples.classes)), spent=spent)
        self.placement = Placement(options.backend, budget, form.margins, form.label_features)
        self.placed = placed = used.place(backend, self.placement)
        shards, stored = placed.shards, placed.stored_dtype
        dtype, by_default = arithmetic_dtype(stored), options.method == "auto"
        if by_default:
            width = used.extent.features + form.intercept
            shards = for_the_solver(shards, form.outputs, width, form.models or 1)
        self.backend, head = shards.backend, placed.head
        if relayed := self.backend is not placed.shards.backend:
            head = head.converted(placed.shards.backend.get)

        certified = by_default or (form.loss.penalised and options.tolerance > 0)
        shards, profile = profile_of(shards, form.outputs, dtype, in_depth=certified)
        centre = profile.centre if form.intercept and by_default else None
        self.layout = Layout(
            form.outputs, used.extent.features, form.intercept, profile.sparse, centre, form.models
        )
        short = stored if is_short_float(stored) and placed.backend_name != "numpy" else None
        objective = Objective(
            shards, profile, self.layout, form.loss, dtype, 1.0, 0.0, 0.0, head, relayed, short
        )
        if by_default and dtype != np.float64 and profile.needs_float64:
            objective = objective.widened()
        if certified and form.intercept:
            weights, means = label_moments(objective)
            objective = replace(objective, label_weights=weights, label_means=means)
        self._unpenalised = objective

    @property
    def features(self) -> int:
        return self.examples.extent.features

    def objective(self, C: float) -> Objective:
        if math.isinf(C) or not self.form.loss.penalised:
            return replace(self._unpenalised, meter=Meter())
        ratio = float(self.options.l1_ratio)
        l2 = (1 - ratio) * (1 + self.form.two_rows)
        return replace(self._unpenalised, C=C, l2=l2, l1=ratio, meter=Meter())

    def start(self, earlier: Model | None) -> Array:
        layout, put = self.layout, self.backend.put
        W, b = np.zeros((layout.outputs, layout.features)), np.zeros(layout.outputs)
        if earlier is not None:
            W, b = self.form.weights_of(earlier)
            if W.shape != (layout.outputs, self.features):
                raise ValueError(
                    f"the earlier fit's coef_ has shape {earlier.coef.shape}, which does not match "
                    "this X and these classes; start afresh with warm_start=False"
                )
            W, b = W[:, self.columns].astype(float), b.astype(float)
        if self.options.method == "auto" and layout.intercept and layout.outputs > 1:
            weightless = self.examples.class_totals == 0
            margin = 1 if self.form.cost is None else max(self.form.cost.max(), 1)
            b = np.where(weightless, UNSEEN_SCORE * margin, np.where(b < UNSEEN_SCORE / 2, 0, b))
        return layout.parameters(put(W), put(b) if layout.intercept else None)

    def model(self, objective: Objective, theta: Array) -> Model:
        (weights, intercept), form = objective.model(theta), self.form
        W = np.zeros((len(weights), self.features), weights.dtype)
        W[:, self.columns] = self.backend.get(weights) + 0.0  # no negative zeros
        b = np.zeros(len(W), W.dtype)
        if intercept is not None:
            b += self.backend.get(intercept)
        if form.two_rows:
            W, b = W[1:] - W[:1], b[1:] - b[:1]
        elif objective.loss.coupled:
            seen = self.examples.class_totals > 0
            b -= b[seen].mean() if form.intercept else 0
        coef = W[0] if isinstance(self.examples, Choices) else W
        classes = self.examples.classes
        return Model(self.options.loss, classes, coef, b, form.decisions, form.label_features)

    def names_of(self, columns: np.ndarray) -> str:
        """Of the objective's columns, for a message."""
        numbers = columns if isinstance(self.columns, slice) else self.columns[columns]
        names = self.examples.feature_names
        listed = [str(j) if names is None else repr(names[j]) for j in numbers[:5]]
        more = f" and {len(numbers) - len(listed):,} more" if len(numbers) > len(listed) else ""
        return f"column{'s' * (len(numbers) > 1)} {', '.join(listed)}{more}"


def _in_columns_used(backend: Backend, examples: Any) -> tuple[Examples, np.ndarray | slice]:
    """Leave out empty columns. Their weights are 0, and with hashed features they are most."""
    extent = examples.extent
    if not extent.sparse or extent.stored > FULL_COLUMNS * extent.features:
        return examples, ALL
    if isinstance(examples, DaskRows) or is_mapped(X := examples.X):
        return examples, ALL
    on_host = is_in_host_memory(X)
    held: Any = NUMPY.matrix(X) if on_host else X
    columns, matrix = held.compact()
    if not 0 < matrix.shape[1] < (1 - WORTH_LEAVING_OUT) * extent.features:
        return examples, ALL
    if on_host:
        return examples.with_features(matrix.X), columns
    return examples.with_features(matrix), backend.get(columns)


@contextmanager
def opened(options: Options, examples: Any, outputs: int = 0) -> Iterator[tuple[Backend, Any]]:
    """Choose the solver's backend and hold it ready. The examples come back as it takes them.

    A job of many fits gives the `outputs` of them all.
    """
    outputs = outputs or Formulation.of(options, examples).outputs
    if isinstance(examples, DaskRows):
        with select.working(NUMPY):
            yield NUMPY, examples
    else:
        name = options.backend
        # A step on one batch is too small to be worth a card's launches.
        if options.method == "sgd" and select.requested(name) == "auto":
            name = name if is_on_device(examples.X) else "numpy"
        with on_backend(name, outputs, [examples]) as (backend, (examples,)):
            yield backend, examples
