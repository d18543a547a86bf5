"""Cutting examples into folds, and a model's loss on those that are held out."""

from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv

from gpulin.arrays import arithmetic_dtype
from gpulin.backends.base import Backend
from gpulin.fitting.formulation import Formulation
from gpulin.fitting.memory import budget_for
from gpulin.fitting.options import Options
from gpulin.inputs.labels import class_multipliers, without_missing
from gpulin.losses import Array, Loss, Targets
from gpulin.losses.base import float64_sum
from gpulin.objective.values import loss_totals
from gpulin.prediction.model import Model
from gpulin.shards import Shard
from gpulin.shards.choices import Choices
from gpulin.shards.multi_label import MultiLabelRows
from gpulin.shards.placing import Placement
from gpulin.shards.stacked import StackedRows


class Fold(NamedTuple):
    training: Any
    held_out: Any
    places: np.ndarray | None  # of the held-out examples among all; None for a validation set


def splits_of(examples: Any, cv: Any, groups: Any) -> list[tuple[np.ndarray, np.ndarray]]:
    """A number of folds is stratified where there are classes, and keeps each group whole."""
    strata = examples.strata()
    if groups is not None:
        groups = without_missing(groups, "groups")
        groups = examples.one_a_group(groups) if isinstance(examples, Choices) else groups
        if groups.shape != strata.shape:
            raise ValueError(
                f"groups must have shape {strata.shape}, one a row; got {groups.shape}"
            )
    stratified = not isinstance(examples, Choices | MultiLabelRows)
    numbers = np.arange(len(strata))
    if isinstance(cv, Integral | None) and isinstance(examples, Choices):
        numbers = examples.with_a_choice()  # or a fold might have none
        strata, groups = strata[numbers], None if groups is None else groups[numbers]
    if isinstance(cv, Integral | None) and groups is not None:
        folds = 5 if cv is None else int(cv)
        if (count := len(np.unique(groups))) < folds:
            raise ValueError(f"cv={folds} needs as many groups, but groups has {count}")
        cv = (StratifiedGroupKFold if stratified else GroupKFold)(folds)
    splitter = check_cv(cv, strata, classifier=stratified)
    splits = [
        (np.sort(numbers[training]), np.sort(numbers[held_out]))
        for training, held_out in splitter.split(np.empty((len(strata), 0)), strata, groups)
    ]
    if not splits or not all(len(rows) for split in splits for rows in split):
        raise ValueError("cv must give folds that each have training rows and held-out rows")
    return splits


def held_out_losses(
    options: Options, fold: Fold, models: list[Model], backend: Backend, spent: int
) -> list[float]:
    """Each model's mean of the loss that it was trained on, with row and class weights.

    Rows of a class that training lacked are left out, if there are others: no C could help them.
    """
    examples = _weighted_as_in_training(options, fold)
    form = Formulation.of(options, examples)
    budget = budget_for(replace(options, solver="gd"), form, examples.extent, len(examples.classes))
    placement = Placement(
        options.backend, replace(budget, spent=spent), form.margins, form.label_features
    )
    placed = examples.place(backend, placement)
    shards, dtype, losses = placed.shards, arithmetic_dtype(placed.stored_dtype), []
    for model in models:
        W, b = form.weights_of(model)
        model_arrays = (
            shards.backend.put(A.astype(np.promote_types(A.dtype, dtype), copy=False))
            for A in (W, b)
        )
        total, weight = map(float, shards.sum(_loss_and_weight, form.loss, *model_arrays))
        if not weight:
            raise ValueError("a fold holds out only rows of weight 0")
        losses.append(total / weight)
    return losses


def _weighted_as_in_training(options: Options, fold: Fold) -> Any:
    training, held_out = fold.training, fold.held_out
    if isinstance(training, Choices):
        return held_out
    if isinstance(training, MultiLabelRows):
        labels = [
            _weighted_as_in_training(
                options, Fold(training.of_label(m), held_out.of_label(m), None)
            )
            for m in range(len(training.classes))
        ]
        y, weights = (
            np.stack([getattr(e.targets, name) for e in labels], 1) for name in ("y", "weights")
        )
        return StackedRows(held_out.X, Targets(y, weights), options.row_loss, 1, held_out.rows)
    totals = training.class_totals
    multipliers = class_multipliers(options.class_weight or {}, training.classes, totals)
    seen = (totals > 0) | (options.label_features is not None)
    return held_out.scaled(multipliers * seen if held_out.class_totals @ seen else multipliers)


def _loss_and_weight(shard: Shard, loss: Loss, W: Array, b: Array) -> tuple[Array, Any]:
    weights = shard.targets.weights
    total = len(shard) if weights is None else float64_sum(weights)
    return loss_totals(shard, loss, W, b, False)[0], total
