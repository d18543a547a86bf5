"""A Trainer's arguments, checked into examples, or into the members of a job."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpulin.arrays import is_dask
from gpulin.cluster.examples import DaskRows
from gpulin.fitting.fit import require_two_classes
from gpulin.fitting.many.member import Member
from gpulin.fitting.options import Options, check_C
from gpulin.inputs.by_class import cost_in_order, rows_in_order
from gpulin.inputs.candidates import Candidates
from gpulin.inputs.columns import Columns, blaming, has_columns, model_count
from gpulin.inputs.features import check_features, column_names
from gpulin.inputs.labels import (
    check_cost,
    check_weights,
    warn_if_mostly_distinct,
    with_unseen_classes,
)
from gpulin.prediction.model import check_label_features
from gpulin.shards.choices import Choices
from gpulin.shards.examples import LabelledRows
from gpulin.shards.multi_label import MultiLabelRows


def examples_of(options: Options, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Any:
    """Without their class weights."""
    if isinstance(X, Candidates):
        return Choices.checked(X, y, sample_weight)
    if not options.row_loss.coupled and has_columns(y):
        if is_dask(X):
            raise ValueError("a multi-label y needs X in this process, not in a Dask array")
        return MultiLabelRows.checked(X, y, sample_weight)
    examples = (DaskRows if is_dask(X) else LabelledRows).checked(X, y, sample_weight, classes)
    return _with_every_class(options, examples) if classes is None else examples


def validation_of(examples: Any, validation: Any) -> Any:
    if not isinstance(validation, tuple | list) or len(validation) != 2:
        raise ValueError("validation must be a pair (X, y)")
    X, y = validation
    if isinstance(examples, DaskRows) or is_dask(X):
        raise ValueError("with Dask arrays, give the held-out rows as cv=[(training, held_out)]")
    if isinstance(examples, Choices) != isinstance(X, Candidates):
        raise ValueError("validation must be Candidates if X is, and not otherwise")
    if not isinstance(examples, Choices):
        return examples.held_out(validation)
    if X.shape[1] != examples.X.shape[1]:
        raise ValueError(f"validation must have the same {examples.X.shape[1]} features as X")
    return Choices.checked(X, y, None)


def _with_every_class(options: Options, examples: Any) -> Any:
    if examples.soft:
        return examples
    if options.label_features is None:
        warn_if_mostly_distinct(len(examples.classes), examples.extent.rows)
        return examples
    listed = with_unseen_classes(examples.classes, options.label_features)
    return examples if listed is examples.classes else examples.among(listed)


def in_order(options: Options, examples: Any) -> Options:
    """With `cost` and `label_features` as plain arrays in the order of the classes."""
    classes, features = examples.classes, options.label_features
    if isinstance(examples, Choices) or (features is None and options.cost is None):
        return options
    if features is not None:
        features = check_label_features(rows_in_order(features, classes))
    cost = check_cost(cost_in_order(options.cost, classes), len(classes))
    return replace(options, cost=cost, label_features=features)


def members_of(options: Options, X: Any, Y: Any, sample_weight: Any, Cs: Any) -> list[Member]:
    """Of `fit_many`. An error names the model at fault."""
    if isinstance(X, Candidates) or is_dask(X):
        raise ValueError("fit_many takes no Candidates or Dask array; call fit for each model")
    names, X = column_names(X), check_features(X)
    labels, n = Columns(Y, "Y", X.shape[0]), X.shape[0]
    weights = None if sample_weight is None else Columns(sample_weight, "sample_weight", n)
    if np.ndim(Cs) > 1 or not np.size(Cs):
        raise ValueError(f"Cs must be a list with a C for each model; got {Cs!r}")
    Cs = np.ravel(np.array(Cs, object)).tolist()
    count = model_count(Y=labels.count, sample_weight=weights.count if weights else 1, Cs=len(Cs))

    def labelled(m: int) -> LabelledRows:
        return _with_every_class(options, LabelledRows.labelled(X, names, labels[m], None, None))

    with blaming("Y"):
        shared = labelled(0) if labels.count == 1 else None

    def load(m: int) -> LabelledRows:
        examples = shared or labelled(m)
        own = replace(examples.targets, weights=weights and check_weights(weights[m], n))
        return replace(examples, targets=own).with_weight().weighted(options.class_weight)

    members = []
    for m in range(count):
        name = labels.title(m) if labels.count > 1 or not weights else weights.title(m)
        with blaming(f"model {m}" + f" (column {name})" * (name != str(m))):
            require_two_classes(examples := load(m))
            own = in_order(replace(options, C=check_C(Cs[m % len(Cs)])), examples)
            members.append(Member.of(own, partial(load, m), examples))
    return members
