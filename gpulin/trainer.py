"""The estimator: options and examples in, fitted attributes out."""

import os
from copy import copy
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.metaestimators import available_if

from gpulin.arrays import is_dask
from gpulin.fitting.fit import Fit, fit, fit_one_pass, warn_if_unconverged
from gpulin.fitting.many.labels import fit_labels
from gpulin.fitting.many.opening import fit_members
from gpulin.fitting.options import Options
from gpulin.fitting.report import Iteration, Report
from gpulin.fitting.requests import examples_of, in_order, members_of, validation_of
from gpulin.fitting.summary import Summary, summarise
from gpulin.fitting.sweep.scorers import Scoring, scorer_named
from gpulin.fitting.sweep.search import Path, Search, fit_path
from gpulin.inputs.by_class import cost_in_order, rows_in_order, weights_by_label
from gpulin.inputs.encoding import Encoding, FileForm
from gpulin.inputs.features import column_names, naming_columns
from gpulin.inputs.labels import classes_and_indices, without_missing
from gpulin.losses import LOSSES, loss_named, names_of
from gpulin.prediction.methods import Predictions
from gpulin.shards.multi_label import MultiLabelRows
from gpulin.solvers.iterate import Stop
from gpulin.solvers.online.position import Position

OF_THE_COLUMNS = ("feature_names_in_", "first_index_", "_encoding", "_file_form", "_feature_scales")


def _has_one_C(trainer: "Trainer") -> bool:
    if trainer._chooses_C():
        raise AttributeError("partial_fit does not choose C; give it as a number")
    return True


class Trainer(Predictions, ClassifierMixin, BaseEstimator):
    """A linear classifier that minimises ½‖W‖² + C Σ wᵢ loss(W xᵢ + b, yᵢ).

    Parameters
    ----------
    loss : "softmax", "hinge", "perceptron", "ova_logistic", "ova_hinge", "ova_squared_hinge" or
        "ova_perceptron".
    C : the weight of the loss against the penalty; `inf` for no penalty. With "auto" or a list,
        `fit` scores each value by `cv` and refits at the best.
    cv : a number of folds, or a scikit-learn splitter, for choosing C.
    scoring : how a C is judged: by default its held-out loss; else a scorer or a scorer's name.
    backend : "cuda", "numpy", or "auto" for whichever is usable and quicker.
    fit_intercept : whether to fit b, which is never penalised.
    tol : how far F may end above its minimum, as a fraction of F. By default 1e-4, or 1e-3 for
        "hinge" and "ova_hinge".
    solver : "auto" needs no step size; "gd" and "sgd" take `learning_rate`.
    max_iter : the most steps, or for "sgd" and the perceptrons, passes.
    learning_rate : a fixed step on the gradient of F / (C Σw); by default one is chosen.
    batch_size : examples in a step of "sgd" or a perceptron.
    l1_ratio : ρ in the penalty (1 - ρ)/2 ‖W‖² + ρ‖W‖₁, for the smooth losses.
    class_weight : a dict or Series from label to weight, or "balanced". It multiplies the row
        weights.
    cost : `cost[true, predicted]`: target margins for "hinge"; what `predict` minimises in
        expectation for "softmax". A data frame is read by its labels.
    label_features : Φ, a row for each class; class y then scores xᵀAΦ[y], and `coef_` is Aᵀ.
        A data frame is read by its index.
    average : return the mean of all iterates of "sgd" or a perceptron. By default a perceptron is
        averaged unless it separates the data, and "sgd" is not.
    warm_start : start `fit` from the present weights.
    random_state : seeds the order of rows for "sgd" and the perceptrons.
    verbose : 1 prints each iteration; 0 shows a bar on a long fit in a terminal; -1 is silent.
    memory_limit : the most bytes to take on the backend, besides X as it was given. Rows that do
        not fit on a card are streamed; by default the limit is the memory that is free.
    checkpoint : a file to keep the running fit in. The same `fit` resumes from it if killed.

    Attributes
    ----------
    coef_, intercept_, classes_ : NumPy arrays, on every backend.
    report_ : backend, converged, stop_reason, objective, passes, seconds and history of the fit.
    C_, path_ : the best C and the scores of all, if it was chosen.
    """

    def __init__(
        self,
        loss: str = "softmax",
        C: Any = 1.0,
        *,
        cv: Any = 5,
        scoring: Any = None,
        backend: str = "auto",
        fit_intercept: bool = True,
        tol: float | None = None,
        solver: str = "auto",
        max_iter: int | None = None,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        l1_ratio: float = 0.0,
        class_weight: Any = None,
        cost: Any = None,
        label_features: Any = None,
        average: bool | None = None,
        warm_start: bool = False,
        random_state: Any = None,
        verbose: int = 0,
        memory_limit: int | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> None:
        self.loss = loss
        self.C = C
        self.cv = cv
        self.scoring = scoring
        self.backend = backend
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.solver = solver
        self.max_iter = max_iter
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.l1_ratio = l1_ratio
        self.class_weight = class_weight
        self.cost = cost
        self.label_features = label_features
        self.average = average
        self.warm_start = warm_start
        self.random_state = random_state
        self.verbose = verbose
        self.memory_limit = memory_limit
        self.checkpoint = checkpoint

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Train on X, or on `Candidates` with a flag or count for each row as y.

        With a one-vs-all loss, y may be n×L, of 0, 1 and NaN for unknown. If C is to be chosen,
        rows of the same one of `groups` stay in one fold.
        """
        if self._chooses_C():
            return self.fit_path(X, y, self.C, sample_weight=sample_weight, groups=groups)
        options = self._options()
        examples = examples_of(options, X, y, sample_weight)
        with naming_columns(X):
            if isinstance(examples, MultiLabelRows):
                outcome = fit_labels(self._options("a multi-label fit"), examples)
            else:
                options, examples = (
                    in_order(options, examples),
                    examples.weighted(options.class_weight),
                )
                earlier = self._model() if self.warm_start and hasattr(self, "coef_") else None
                outcome = fit(options, examples, earlier)
        self._adopt(outcome, examples.feature_names)
        warn_if_unconverged(options, outcome)
        return self

    def fit_many(self, X: Any, Y: Any, *, sample_weight: Any = None, Cs: Any = None) -> list[Self]:
        """A fitted Trainer for each column of Y, of `sample_weight`, or entry of `Cs`.

        Each of the three may also be one for all. This Trainer stays as it is, but after Ctrl-C
        its `finished_` is the list, with None for the models that were not done.
        """
        if Cs is None and self._chooses_C():
            raise ValueError("fit_many does not choose C; give a number as C, or one a model as Cs")
        options, names = self._options("fit_many"), column_names(X)
        members = members_of(options, X, Y, sample_weight, self.C if Cs is None else Cs)
        models: list[Any] = [None] * len(members)
        self.__dict__.pop("finished_", None)
        given = self.get_params(deep=False)

        def deliver(m: int, outcome: Fit) -> None:
            models[m] = type(self)(**given | {"C": members[m].options.C})._adopt(outcome, names)
            warn_if_unconverged(options, outcome, f" of model {m}")

        try:
            with naming_columns(X):
                fit_members(members, deliver)
        except KeyboardInterrupt:
            self.finished_ = models
            raise
        return models

    @available_if(_has_one_C)
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Make one pass of SGD or the perceptron over these rows.

        If the first call's y does not show every class, list them all in `classes`.
        """
        options, earlier = self._options("partial_fit"), None
        if isinstance(self.class_weight, str):
            raise ValueError(
                "partial_fit sees too few rows to balance; give class_weight as a dict"
            )
        if classes is not None:
            classes = classes_and_indices(np.ravel(without_missing(classes, "classes")))[0]
        if hasattr(self, "coef_"):
            earlier = self._model()
            checked = self._check_columns(X)
            X = checked if hasattr(self, "_encoding") else X
            if classes is not None and not np.array_equal(classes, self.classes_):
                raise ValueError(f"classes={classes} differs from the earlier {self.classes_}")
            classes = self.classes_
        examples = examples_of(options, X, y, sample_weight, classes)
        if isinstance(examples, MultiLabelRows) or (earlier and earlier.multi_label):
            raise ValueError("partial_fit needs one label a row; a multi-label model needs fit")
        if len(examples.classes) < 2:
            raise ValueError("y has only one class; list all in `classes` on the first call")
        options, examples = in_order(options, examples), examples.weighted(options.class_weight)
        with naming_columns(X):
            outcome = fit_one_pass(options, examples, earlier, getattr(self, "_position", None))
        return self._adopt(outcome, examples.feature_names, keep_names=earlier is not None)

    def fit_path(
        self,
        X: Any,
        y: Any,
        Cs: Any,
        *,
        validation: Any = None,
        cv: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
    ) -> Self:
        """Score each C on `validation=(X, y)` or by folds, and keep the fit at the best.

        `Cs` is a list or "auto". `cv` is the Trainer's own unless it is given.
        """
        options, scoring = self._options("a choice of C"), None
        scorer = None if self.scoring is None else scorer_named(self.scoring)
        examples = examples_of(options, X, y, sample_weight)
        held_out = None if validation is None else validation_of(examples, validation)
        if scorer:
            judged = (X, y, sample_weight) if validation is None else (*validation, None)
            scoring = Scoring(scorer, lambda fit: copy(self)._adopt(fit, None), *judged)
        search = Search(Cs, self.cv if cv is None else cv, groups, held_out, scoring)
        with naming_columns(X):
            outcome, C, path = fit_path(in_order(options, examples), examples, search)
        self._adopt(outcome, examples.feature_names)
        self.C_, self.path_ = C, path
        return self

    def summary(self, X: Any, y: Any, sample_weight: Any = None) -> Summary:
        """Standard errors, z, p-values and the likelihood of a logistic fit with `C=inf`.

        Give the data of the fit. Weights count as repeats of a row.
        """
        model, options = self._model(), self._options()
        if not loss_named(model.loss).probabilities:
            able = names_of(lambda loss: loss.probabilities)
            raise ValueError(f"summary needs a likelihood: fit {able} with C=inf")
        if (C := getattr(self, "C_", options.C)) != np.inf:
            raise ValueError(f"a penalty (C={C:g}) biases the weights; for summary, use C=inf")
        if is_dask(X):
            raise ValueError("summary needs X in this process, not in a Dask array")
        if hasattr(self, "report_") and self.report_.stop_reason == Stop.SEPARABLE.value:
            raise ValueError("the classes are separable, so the likelihood has no maximum")
        options, X = replace(options, loss=model.loss), self._check_columns(X)
        examples = examples_of(options, X, y, sample_weight, self.classes_)
        return summarise(options, model, examples, getattr(self, "feature_names_in_", None))

    def to_sklearn(self) -> Any:
        """A fitted estimator of scikit-learn's own, with the same predictions and probabilities."""
        from gpulin.prediction.export import exported

        C = getattr(self, "C_", 1.0 if self._chooses_C() else self.C)
        return exported(self._model(), C, getattr(self, "feature_names_in_", None))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model atomically, as safetensors. `gpulin.load` reads it."""
        from gpulin.saving.model_file import write_model

        self._model()
        options = self.get_params(deep=False)
        fitted = {k: v for k, v in vars(self).items() if k not in options}
        # The file holds no frames, so their order must say what their labels did.
        options["cost"] = cost_in_order(self.cost, self.classes_)
        options["label_features"] = rows_in_order(self.label_features, self.classes_)
        options["class_weight"] = weights_by_label(self.class_weight)
        # Nor does it hold code.
        for name, kind in (("cv", Integral), ("scoring", str)):
            if not isinstance(options[name], kind):
                del options[name]
        write_model(path, options, fitted)

    @property
    def penalty(self) -> str:
        """`SelectFromModel` reads this, and unless it is "l1" drops weights below the mean."""
        return "l1" if self.l1_ratio else "l2"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        loss = LOSSES.get(self.loss) if isinstance(self.loss, str) else None
        tags.classifier_tags.multi_label = loss is not None and not loss.coupled
        return tags

    def _chooses_C(self) -> bool:
        return (isinstance(self.C, str) and self.C == "auto") or np.ndim(self.C) > 0

    def _options(self, job: str = "fit") -> Options:
        if self.checkpoint is not None and job != "fit":
            raise ValueError(f"checkpoint applies to a single fit, not to {job}; set it to None")
        given = {name: getattr(self, name) for name in Options.__dataclass_fields__}
        given["class_weight"] = weights_by_label(self.class_weight)
        return Options(**given | {"C": 1.0} if self._chooses_C() else given)

    def _adopt(self, outcome: Fit, names: np.ndarray | None, *, keep_names: bool = False) -> Self:
        """Replace the fitted attributes all at once, so that a failed fit leaves the old ones."""
        for name in ("C_", "path_", *(() if keep_names else OF_THE_COLUMNS)):
            self.__dict__.pop(name, None)
        if names is not None and not keep_names:
            self.feature_names_in_ = names.copy()
        model = outcome.model
        self.coef_, self.intercept_, self.classes_ = model.coef, model.intercept, model.classes
        self.n_features_in_ = model.coef.shape[-1]
        self.n_iter_, self.report_ = outcome.report.iterations, outcome.report
        # Predictions read these, so that no later change to an option or its array reaches them.
        self._loss, self._cost = model.loss, copy(model.cost)
        self._label_features, self._position = copy(model.label_features), outcome.position
        self._multi_label = model.multi_label
        if outcome.stop is Stop.INTERRUPTED:
            raise KeyboardInterrupt
        return self


def load(path: str | os.PathLike[str]) -> Trainer:
    """Read a model that `Trainer.save` wrote. No code in the file is run."""
    from gpulin.saving.model_file import read_model

    holders = {"report": Report, "history": Iteration, "path": Path, "sgd": Position}
    holders |= {"encoding": Encoding, "file": FileForm}
    options, fitted = read_model(path, holders)
    trainer = Trainer(**options)
    trainer.__dict__.update(fitted)
    return trainer
