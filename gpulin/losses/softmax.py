"""Multinomial logistic regression: logsumexp(s) - s[y]."""

import numpy as np

from gpulin.losses.base import Array, SmoothLoss, Targets, flat_positions, sums_along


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


class Softmax(SmoothLoss):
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
        flat, label = flat_positions(slopes, targets.y)
        flat[label] = np.maximum(flat[label] + 1, 0)
        return slopes


class SoftLabelSoftmax(Softmax):
    """Cross-entropy against the distributions in `targets.table`."""

    def evaluate(self, S: Array, targets: Targets) -> Array:
        values = -np.einsum("ik,ik->i", log_softmax(S), targets.table)
        np.exp(S, out=S)
        S -= targets.table
        return values

    def curvature(self, slopes: Array, targets: Targets) -> Array:
        return np.maximum(slopes + targets.table, 0)
