"""From the options and the data to the loss and the shape of W."""

from dataclasses import dataclass

import numpy as np

from gpulin.fitting.options import Options
from gpulin.inputs.labels import check_cost
from gpulin.losses import Loss, names_of
from gpulin.losses.stack import Stack
from gpulin.prediction.model import Model, check_label_features
from gpulin.shards.choices import Choices
from gpulin.shards.examples import Examples
from gpulin.shards.stacked import StackedRows


@dataclass(frozen=True)
class Formulation:
    loss: Loss
    outputs: int
    intercept: bool
    margins: np.ndarray | None = None  # the option `cost`, by what it does
    decisions: np.ndarray | None = None
    label_features: np.ndarray | None = None
    two_rows: bool = False
    """Two classes as rows -w/2 and w/2, where one column cannot carry costs or soft labels."""
    models: int = 0  # in a stack

    @classmethod
    def of(cls, options: Options, examples: Examples) -> "Formulation":
        loss, K = options.row_loss, len(examples.classes)
        if isinstance(examples, StackedRows):
            loss, outputs = Stack(examples.loss), examples.models * examples.outputs
            return cls(loss, outputs, options.fit_intercept, models=examples.models)
        if isinstance(examples, Choices):
            for name in ("cost", "label_features", "class_weight"):
                if getattr(options, name) is not None:
                    raise ValueError(f"Candidates have no classes, so {name} must be None")
            if not loss.coupled:
                able = names_of(lambda each: each.coupled)
                raise ValueError(f"Candidates need {able}, not {options.loss!r}")
            soft = loss.for_soft_labels()
            if examples.irregular and soft is None:
                able = names_of(lambda each: each.for_soft_labels())
                raise ValueError(
                    f"for {options.loss!r}, chosen must flag one row a group, but "
                    f"{examples.irregular}; counts, and groups with no choice, need {able}"
                )
            return cls(soft if soft and examples.soft else loss, 1, False)
        if examples.soft:
            if (soft := loss.for_soft_labels()) is None:
                able = names_of(lambda each: each.for_soft_labels())
                raise ValueError(
                    f"a 2-D y holds soft labels, which need {able}, not {options.loss!r}"
                )
            loss = soft
        cost = check_cost(options.cost, K)
        margins, decisions = (cost, None) if loss.cost_sets == "margins" else (None, cost)
        if options.label_features is not None:
            features = check_label_features(options.label_features)
            if len(features) != K:
                raise ValueError(f"label_features has {len(features)} rows for {K} classes")
            return cls(loss, features.shape[1], False, margins, decisions, features)
        if K == 2 and margins is None and (binary := loss.for_two_classes()):
            return cls(binary, 1, options.fit_intercept, margins, decisions)
        return cls(loss, K, options.fit_intercept, margins, decisions, two_rows=K == 2)

    def weights_of(self, model: Model) -> tuple[np.ndarray, np.ndarray]:
        """Its W and b, as this loss takes them."""
        W, b = np.atleast_2d(model.coef), model.intercept
        return (
            (np.concatenate([-W, W]) / 2, np.concatenate([-b, b]) / 2) if self.two_rows else (W, b)
        )

    @property
    def cost(self) -> np.ndarray | None:
        return self.decisions if self.margins is None else self.margins

    @property
    def scores_per_row(self) -> int:
        return self.outputs if self.label_features is None else len(self.label_features)
