"""The user's model as an objective on a backend, and solutions as the user's model."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpulin.arrays import arithmetic_dtype, is_short_float
from gpulin.backends import select
from gpulin.backends.base import Backend
from gpulin.backends.numpy import NUMPY
from gpulin.cluster.examples import DaskRows
from gpulin.fitting.formulation import Formulation
from gpulin.fitting.memory import budget_for
from gpulin.fitting.options import Options
from gpulin.losses import Array
from gpulin.objective.objective import Layout, Meter, Objective
from gpulin.objective.profile import profile_of
from gpulin.prediction.model import Model
from gpulin.shards import LocalShards, Shards
from gpulin.shards.choices import Choices
from gpulin.shards.examples import Examples, on_backend
from gpulin.shards.placing import Placement

ALL = slice(None)
UNSEEN_SCORE = -1e3
"""The intercept of a class without weight. F only falls as it does, and here exp gives 0."""


@dataclass(frozen=True)
class Setting:
    """What is decided before any example moves."""

    options: Options
    form: Formulation
    backend: Backend
    placement: Placement


class Problem:
    """Examples on a backend, ready to be solved at any C."""

    def __init__(self, setting: Setting, examples: Examples) -> None:
        self.options, self.form, self.examples = setting.options, setting.form, examples
        self.placed = placed = examples.place(setting.backend, setting.placement)
        form, self.backend = setting.form, placed.shards.backend
        dtype, centred = arithmetic_dtype(placed.stored_dtype), self.options.method == "auto"
        shards, self.columns = _columns_in_use(placed.shards) if centred else (placed.shards, ALL)
        shards, profile = profile_of(shards, form.outputs, dtype, in_depth=centred)
        d = examples.extent.features if isinstance(self.columns, slice) else len(self.columns)
        centre = profile.centre if form.intercept else None
        self.layout = Layout(form.outputs, d, form.intercept, profile.sparse, centre)
        stored = placed.stored_dtype
        short = stored if is_short_float(stored) and placed.backend_name != "numpy" else None
        self._unpenalised = Objective(
            shards, profile, self.layout, form.loss, dtype, 1.0, 0.0, 0.0, placed.head, short
        )

    def objective(self, C: float) -> Objective:
        if math.isinf(C) or self.options.is_perceptron:
            return replace(self._unpenalised, meter=Meter())
        ratio = float(self.options.l1_ratio)
        l2 = (1 - ratio) * (1 + self.form.two_rows)
        return replace(self._unpenalised, C=C, l2=l2, l1=ratio, meter=Meter())

    def start(self, earlier: Model | None) -> Array:
        layout, put = self.layout, self.backend.put
        W, b = np.zeros((layout.outputs, layout.features)), np.zeros(layout.outputs)
        if earlier is not None:
            W, b = np.atleast_2d(earlier.coef).astype(float), earlier.intercept.astype(float)
            if self.form.two_rows:
                W, b = np.concatenate([-W, W]) / 2, np.concatenate([-b, b]) / 2
            if W.shape != (layout.outputs, self.examples.extent.features):
                raise ValueError(
                    f"the earlier fit's coef_ has shape {earlier.coef.shape}, which does not match "
                    "this X and these classes; start afresh with warm_start=False"
                )
            W = W[:, self.columns]
        if self.options.method == "auto" and layout.intercept and layout.outputs > 1:
            weightless = self.examples.class_totals == 0
            margin = 1 if self.form.cost is None else max(self.form.cost.max(), 1)
            b = np.where(weightless, UNSEEN_SCORE * margin, np.where(b < UNSEEN_SCORE / 2, 0, b))
        return layout.parameters(put(W), put(b) if layout.intercept else None)

    def model(self, objective: Objective, theta: Array) -> Model:
        weights, intercept = objective.model(theta)
        W = np.zeros((len(weights), self.examples.extent.features), weights.dtype)
        W[:, self.columns] = self.backend.get(weights) + 0.0  # no negative zeros
        b = np.zeros(len(W), W.dtype)
        if intercept is not None:
            b += self.backend.get(intercept)
        if self.form.two_rows:
            W, b = W[1:] - W[:1], b[1:] - b[:1]
        elif objective.loss.coupled:
            b -= b[b > b.max() + UNSEEN_SCORE / 2].mean()
        coef = W[0] if isinstance(self.examples, Choices) else W
        options, form = self.options, self.form
        cost = form.cost if options.loss == "softmax" else None
        return Model(options.loss, self.examples.classes, coef, b, cost, form.label_features)


def _columns_in_use(shards: Shards) -> tuple[Shards, np.ndarray | slice]:
    """Leave out empty columns. Their weights are 0, and with hashed features they are most."""
    shard = shards.only()
    if (
        shard is None
        or not shard.matrix.is_sparse
        or shard.matrix.stored > 20 * shard.matrix.shape[1]
    ):
        return shards, ALL
    columns, matrix = shard.matrix.compact()
    if not 0 < matrix.shape[1] < 0.9 * shard.matrix.shape[1]:
        return shards, ALL
    return LocalShards(shard.backend, (replace(shard, matrix=matrix),)), shard.backend.get(columns)


@contextmanager
def opened(options: Options, examples: Any) -> Iterator[tuple[Setting, Any]]:
    """Choose a backend and hold it ready. The examples come back as it takes them."""
    form = Formulation.of(options, examples)
    budget = budget_for(options, form, examples.extent, len(examples.classes))
    margins = form.cost if options.loss == "hinge" else None
    placement = Placement(options.backend, budget, margins, form.label_features)
    if isinstance(examples, DaskRows):
        with select.working(NUMPY):
            yield Setting(options, form, NUMPY, placement), examples
    else:
        with on_backend(options.backend, form.outputs, [examples]) as (backend, (examples,)):
            yield Setting(options, form, backend, placement), examples
