"""Standard errors of an unpenalised logistic fit, from the inverse of its Fisher information."""

import math
import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from scipy.special import ndtr

from gpulin.backends.numpy import NUMPY
from gpulin.fitting.information import ChoiceModel, ClassModel, weighted_centre
from gpulin.fitting.options import Options
from gpulin.losses import Targets, loss_named
from gpulin.prediction.model import Model
from gpulin.shards.budget import room_beside
from gpulin.shards.choices import Choices
from gpulin.shards.examples import LabelledRows, within_reach
from gpulin.shards.multi_label import MultiLabelRows

COLLINEAR = 1e-11
"""An eigenvalue of the information, scaled to a unit diagonal, that is only rounding."""

NEWTON_STEPS, SETTLED = 4, 1e-12
"""From the fit to the maximum, until a step is worth this much log-likelihood: 1e-6 of an error."""


@dataclass(frozen=True, repr=False)
class Summary:
    """Each array has a row for each of `outcomes` and a column for each of `features`, of which the
    last is any intercept. For Candidates there are no outcomes, and each array is one row."""

    features: list[str]
    outcomes: list[str]
    coef: np.ndarray
    standard_errors: np.ndarray
    log_likelihood: float
    aic: float

    @property
    def z(self) -> np.ndarray:
        return self.coef / self.standard_errors

    @property
    def p_values(self) -> np.ndarray:
        """Two-sided."""
        return 2 * ndtr(-np.abs(self.z))

    def __repr__(self) -> str:
        width = max(map(len, self.features))
        heading = f"{'':{width}} {'coef':>12} {'std. error':>12} {'z':>8} {'p':>9}"
        arrays = map(np.atleast_2d, (self.coef, self.standard_errors, self.z, self.p_values))
        lines = []
        for outcome, *columns in zip(self.outcomes or [""], *arrays, strict=True):
            lines += [outcome] * bool(outcome) + [heading]
            for name, coef, error, z, p in zip(self.features, *columns, strict=True):
                lines.append(f"{name:{width}} {coef:12.6g} {error:12.6g} {z:8.2f} {p:9.3g}")
            lines.append("")
        return "\n".join([*lines, f"log-likelihood {self.log_likelihood:.5f}, AIC {self.aic:.3f}"])


class _Estimate(NamedTuple):
    coef: np.ndarray
    errors: np.ndarray
    log_likelihood: float
    rank: int
    shortfall: float  # of the fit's log-likelihood from its maximum


def summarise(options: Options, model: Model, examples: Any, names: np.ndarray | None) -> Summary:
    """`examples` are without their class weights."""
    examples = within_reach(NUMPY, examples)
    d, labels = model.coef.shape[-1], model.classes.tolist()
    features = [f"x{j}" for j in range(d)] if names is None else list(names)
    if isinstance(examples, Choices):
        outcomes, estimates = [], [_estimate(ChoiceModel(examples), model.coef.astype(float))]
    else:
        intercept = options.fit_intercept and model.label_features is None
        features += ["intercept"] * bool(intercept)
        A = np.column_stack([model.coef, model.intercept] if intercept else [model.coef])
        A, outcomes = A.astype(float), [f"{label!r} against {labels[0]!r}" for label in labels[1:]]
        if model.label_features is not None:
            outcomes = [f"label feature {j}" for j in range(len(A))]
            parts = [(examples.weighted(options.class_weight), A, model.label_features)]
        elif loss_named(model.loss).coupled or (len(A) == 1 and not model.multi_label):
            A, contrasts = A if len(A) == 1 else A[1:] - A[0], np.eye(len(labels))[:, 1:]
            parts = [(examples.weighted(options.class_weight), A, contrasts)]
        else:
            outcomes = [f"{label!r} against the rest" for label in labels]
            each = (_against_the_rest(examples, k, options.class_weight) for k in range(len(A)))
            parts = [(rows, A[k : k + 1], np.eye(2)[:, 1:]) for k, rows in enumerate(each)]
        estimates = [_of_classes(*part, intercept) for part in parts]

    coef, errors, values, ranks, shortfalls = zip(*estimates, strict=True)
    value, shortfall = sum(values), sum(shortfalls)
    if not shortfall <= max(10 * options.tolerance, 1e-3) * -value:
        raise ValueError(
            f"the model is not at the maximum likelihood of these data: {value:.6g} could rise by "
            f"{shortfall:.3g}. Give summary the X, y and sample_weight of a converged fit"
        )
    aic = 2 * (sum(ranks) - value)
    summary = Summary(features, outcomes, np.concatenate(coef), np.concatenate(errors), value, aic)
    unknown = np.isnan(np.atleast_2d(summary.standard_errors)).any(axis=0)
    if unknown.any():
        listed = ", ".join(repr(features[j]) for j in np.flatnonzero(unknown)[:20])
        message = f"no standard error for {listed}: constant, or a combination of other columns"
        warnings.warn(message, stacklevel=3)
    return summary


def _against_the_rest(examples: Any, k: int, class_weight: Any) -> LabelledRows:
    if isinstance(examples, MultiLabelRows):
        return examples.of_label(k).weighted(class_weight)
    targets = examples.weighted(class_weight).targets
    return LabelledRows(examples.X, None, np.arange(2), Targets(targets.y == k, targets.weights))


def _of_classes(rows: LabelledRows, A: np.ndarray, Phi: np.ndarray, intercept: bool) -> _Estimate:
    centre = weighted_centre(rows.X, rows.targets.weights) if intercept else None
    return _estimate(ClassModel(rows.X, rows.targets, Phi.astype(float), centre), A, centre)


def _estimate(
    model: ClassModel | ChoiceModel, coef: np.ndarray, centre: np.ndarray | None = None
) -> _Estimate:
    """The errors are those at the maximum itself, so they do not depend on the fit's `tol`."""
    room_beside(NUMPY, None, {f"the covariance of {coef.size:,} weights": 48 * coef.size**2})
    theta = coef.copy()
    if centre is not None:
        theta[:, -1] += theta[:, :-1] @ centre
    first = at = model.likelihood(theta)
    if not math.isfinite(at.value):
        raise ValueError("X contains NaN or infinity")
    held = np.zeros(coef.size, bool)
    for step in range(NEWTON_STEPS + 1):
        scales, values, vectors = _scaled_spectrum(at.information, held)
        if not step and (idle := np.abs(vectors[:, values <= COLLINEAR]) > 1e-6).any():
            held = idle.any(axis=1) & (coef.ravel() == 0)  # as the fit holds redundant columns
            scales, values, vectors = _scaled_spectrum(at.information, held)
        kept = values > COLLINEAR
        root = vectors[:, kept] / np.sqrt(values[kept]) * scales[:, None]  # of the covariance
        whitened = root.T @ at.gradient
        if not step:
            shortfall = whitened @ whitened / 2
        if whitened @ whitened <= SETTLED or step == NEWTON_STEPS:
            break
        theta = theta + (root @ whitened).reshape(theta.shape)
        if not (further := model.likelihood(theta)).value >= at.value:
            break
        at = further

    # A weight is not determined if a direction that changes nothing would move it.
    free = vectors[:, ~kept] * (np.abs(vectors[:, ~kept]) > 1e-6) * scales[:, None]
    unknown, root = (scales == 0) | free.any(axis=1), root.reshape(*coef.shape, -1)
    unknown = unknown.reshape(coef.shape)
    if centre is not None:
        root[:, -1] -= centre @ root[:, :-1]
        free = free.reshape(*coef.shape, -1)[:, :-1]
        moves = np.abs(centre @ free) > 1e-6 * (np.abs(centre) @ np.abs(free))
        unknown[:, -1] |= moves.any(axis=1)
    errors = np.where(unknown, np.nan, np.linalg.norm(root, axis=-1))
    return _Estimate(coef, errors, first.value, int(kept.sum()), shortfall)


def _scaled_spectrum(information: np.ndarray, held: np.ndarray) -> tuple[np.ndarray, ...]:
    """The scales that give a unit diagonal, or 0, and the eigenvalues and vectors after them."""
    sizes = np.sqrt(information.diagonal()) * ~held
    scales = np.divide(1, sizes, out=np.zeros_like(sizes), where=sizes > 0)
    return scales, *scipy.linalg.eigh(information * scales * scales[:, None])
