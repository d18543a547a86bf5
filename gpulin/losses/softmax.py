"""Multinomial logistic regression: logsumexp(s) - s[y]."""

import numpy as np

from gpulin.losses.base import (
    Array,
    Loss,
    Targets,
    entropies,
    entropies_of_rest,
    flat_positions,
    probabilities_of,
    sums_along,
)
from gpulin.losses.one_vs_all import OvaLogistic


def softmax(S: Array) -> Array:
    """Turn scores into probabilities in place."""
    S -= S.max(axis=1, keepdims=True)
    np.exp(S, out=S)
    S *= 1 / sums_along(S, 1)[:, None]
    return S


def log_softmax(S: Array) -> Array:
    """Turn scores into log-probabilities in place."""
    S -= S.max(axis=1, keepdims=True)
    S -= np.log(sums_along(np.exp(S), 1))[:, None]
    return S


class Softmax(Loss):
    smooth = probabilities = True
    reaches_zero = False
    cost_sets = "decisions"

    def evaluate(self, S: Array, targets: Targets) -> Array:
        flat, label = flat_positions(S, targets.y)
        S -= S.max(axis=1, keepdims=True)
        true_score = flat[label]
        np.exp(S, out=S)
        true_term = flat[label]
        # The rivals are summed apart: beside the true class's 1, a tiny loss would round to 0.
        flat[label] = 0
        rivals = S.sum(axis=1)
        flat[label] = -rivals
        S *= (1 / (rivals + true_term))[:, None]
        return np.log1p(rivals + (true_term - 1)) - true_score

    def curvature(self, slopes: Array, targets: Targets) -> Array:
        return probabilities_of(slopes, targets.y)

    def dual_values(self, slopes: Array, targets: Targets) -> Array:
        rivals = np.maximum(slopes, 0)
        return sums_along(entropies(rivals), 1) + entropies_of_rest(sums_along(rivals, 1))

    def of_labels_alone(self, weights: Array) -> Array:
        return np.log(weights)

    def for_two_classes(self) -> Loss | None:
        return OvaLogistic()

    def for_soft_labels(self) -> Loss:
        return SoftLabelSoftmax()


class SoftLabelSoftmax(Softmax):
    """Cross-entropy against the distributions in `targets.soft_labels`."""

    table = "soft_labels"

    def evaluate(self, S: Array, targets: Targets) -> Array:
        values = -np.einsum("ik,ik->i", log_softmax(S), targets.soft_labels)
        np.exp(S, out=S)
        S -= targets.soft_labels
        return values

    def curvature(self, slopes: Array, targets: Targets) -> Array:
        return np.maximum(slopes + targets.soft_labels, 0)

    def dual_values(self, slopes: Array, targets: Targets) -> Array:
        return sums_along(entropies(self.curvature(slopes, targets)), 1)

    def for_two_classes(self) -> None:
        return None
