"""The user's model as an objective on a backend, and solutions as the user's model."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from gpulin.backends import select
from gpulin.backends.numpy import NUMPY
from gpulin.data.arrays import arithmetic_dtype, is_on_device, is_sparse
from gpulin.data.examples import Choices, Examples, LabelledRows, Placed
from gpulin.data.features import on_host
from gpulin.data.labels import check_cost
from gpulin.fitting.options import Options
from gpulin.losses import LOSSES, Array, Loss
from gpulin.losses.softmax import SoftLabelSoftmax
from gpulin.model import Model, check_label_features
from gpulin.objective.objective import Layout, Meter, Objective
from gpulin.objective.profile import profile_of

BINARY_TWINS = {"softmax": "ova_logistic", "hinge": "ova_hinge", "perceptron": "ova_perceptron"}
UNSEEN_SCORE = -1e3
"""The intercept of a class without weight. F only falls as it does, and here exp gives 0."""


@dataclass(frozen=True)
class Formulation:
    """How the options and the data decide the loss and the shape of W."""

    loss: Loss
    outputs: int
    intercept: bool
    cost: np.ndarray | None = None
    label_features: np.ndarray | None = None
    two_rows: bool = False
    """Two classes as rows -w/2 and w/2, where one column cannot carry costs or soft labels."""

    @classmethod
    def of(cls, options: Options, examples: Examples) -> "Formulation":
        loss, K = options.row_loss, len(examples.classes)
        if isinstance(examples, Choices):
            for name in ("cost", "label_features", "class_weight"):
                if getattr(options, name) is not None:
                    raise ValueError(f"Candidates have no classes, so {name} must be None")
            if not loss.coupled:
                raise ValueError(
                    f"Candidates need softmax, hinge or perceptron, not {options.loss!r}"
                )
            return cls(loss, 1, False)
        soft = isinstance(examples, LabelledRows) and examples.targets.table is not None
        if soft and options.loss != "softmax":
            raise ValueError(f"a 2-D y holds soft labels, which need softmax, not {options.loss!r}")
        loss = SoftLabelSoftmax() if soft else loss
        cost = check_cost(options.cost, K)
        if options.label_features is not None:
            features = check_label_features(options.label_features)
            if len(features) != K:
                raise ValueError(f"label_features has {len(features)} rows for {K} classes")
            return cls(loss, features.shape[1], False, cost, features)
        if K == 2 and not soft and (cost is None or options.loss == "softmax"):
            return cls(
                LOSSES[BINARY_TWINS.get(options.loss, options.loss)], 1, options.fit_intercept, cost
            )
        return cls(loss, K, options.fit_intercept, cost, two_rows=K == 2)


class Problem:
    """Examples on a backend, ready to be solved at any C."""

    def __init__(
        self, options: Options, examples: Examples, form: Formulation, placed: Placed, centred: bool
    ) -> None:
        self.options, self.examples, self.form, self.placed = options, examples, form, placed
        self.backend = placed.shards.backend
        self.dtype = dtype = arithmetic_dtype(placed.stored_dtype)
        shards, profile = profile_of(placed.shards, form.outputs, dtype, in_depth=centred)
        centre = profile.centre if form.intercept else None
        layout = Layout(form.outputs, examples.X.shape[1], form.intercept, profile.sparse, centre)
        self._unpenalised = Objective(
            shards, profile, layout, form.loss, dtype, 1.0, 0.0, 0.0, placed.head
        )

    def objective(self, C: float) -> Objective:
        if math.isinf(C) or self.options.is_perceptron:
            return replace(self._unpenalised, meter=Meter())
        ratio = float(self.options.l1_ratio)
        l2 = (1 - ratio) * (1 + self.form.two_rows)
        return replace(self._unpenalised, C=C, l2=l2, l1=ratio, meter=Meter())

    def start(self, earlier: Model | None) -> Array:
        layout, put = self._unpenalised.layout, self.backend.put
        W, b = np.zeros((layout.outputs, layout.features)), np.zeros(layout.outputs)
        if earlier is not None:
            W, b = np.atleast_2d(earlier.coef).astype(float), earlier.intercept.astype(float)
            if self.form.two_rows:
                W, b = np.concatenate([-W, W]) / 2, np.concatenate([-b, b]) / 2
            if W.shape != (layout.outputs, layout.features):
                raise ValueError(
                    f"the earlier fit's coef_ has shape {earlier.coef.shape}, which does not match "
                    "this X and these classes; start afresh with warm_start=False"
                )
        if self.options.method == "auto" and layout.intercept and layout.outputs > 1:
            weightless = self.examples.class_totals == 0
            margin = 1 if self.form.cost is None else max(self.form.cost.max(), 1)
            b = np.where(weightless, UNSEEN_SCORE * margin, np.where(b < UNSEEN_SCORE / 2, 0, b))
        return layout.parameters(put(W), put(b) if layout.intercept else None)

    def model(self, objective: Objective, theta: Array) -> Model:
        weights, intercept = objective.model(theta)
        W = np.array(self.backend.get(weights), order="C")
        b = (
            np.zeros(len(W), W.dtype)
            if intercept is None
            else np.array(self.backend.get(intercept))
        )
        if self.form.two_rows:
            W, b = W[1:] - W[:1], b[1:] - b[:1]
        elif objective.loss.coupled:
            b -= b.mean()
        W += 0.0  # no negative zeros
        coef = W[0] if isinstance(self.examples, Choices) else W
        options, form = self.options, self.form
        cost = form.cost if options.loss == "softmax" else None
        return Model(options.loss, self.examples.classes, coef, b, cost, form.label_features)


@contextmanager
def opened(options: Options, examples: Examples, *, centred: bool) -> Iterator[Problem]:
    """Choose a backend and put the examples on it. `centred` prepares for the default solver."""
    form, X = Formulation.of(options, examples), examples.X
    if is_on_device(X) and select.requested(options.backend) == "numpy":
        examples = examples.with_features(X := on_host(X))
    entries = X.nnz if is_sparse(X) else X.shape[0] * X.shape[1]
    work = entries * max(form.outputs, 4) + X.shape[0] * len(examples.classes)
    for_host_data = NUMPY if is_on_device(X) else select.choose(options.backend, work)
    # Trial steps may overflow; the solvers see that in the values and step back.
    with select.running(X, for_host_data) as backend, backend.working(), np.errstate(all="ignore"):
        margins = form.cost if options.loss == "hinge" else None
        placed = examples.place(backend, margins, form.label_features)
        yield Problem(options, examples, form, placed, centred)
