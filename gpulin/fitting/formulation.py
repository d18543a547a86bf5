"""From the options and the data to the loss and the shape of W."""

from dataclasses import dataclass

import numpy as np

from gpulin.fitting.options import Options
from gpulin.inputs.labels import check_cost
from gpulin.losses import LOSSES, Loss
from gpulin.losses.softmax import SoftLabelSoftmax
from gpulin.prediction.model import check_label_features
from gpulin.shards.choices import Choices
from gpulin.shards.examples import Examples

BINARY_TWINS = {"softmax": "ova_logistic", "hinge": "ova_hinge", "perceptron": "ova_perceptron"}


@dataclass(frozen=True)
class Formulation:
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
        soft = examples.soft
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

    @property
    def scores_per_row(self) -> int:
        return self.outputs if self.label_features is None else len(self.label_features)
