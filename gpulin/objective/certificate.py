"""Lower bounds on F, by weak duality.

Slopes βᵢ that each loss takes anywhere give it a linear minorant aᵢ + βᵢ·s. With a = C Σ wᵢaᵢ and
v = C Σ wᵢβᵢxᵢᵀ, every model has F ≥ a + v·W + penalty(W), provided that Σ wᵢβᵢ = 0 if there is an
intercept. The least of the right side is the bound. Slopes may be scaled down, since no loss is
negative, and mixed with a perceptron's, whose loss is below every other.
"""

import numpy as np

from gpulin.losses import Array
from gpulin.losses.base import sums_along
from gpulin.objective.objective import TINY, Objective
from gpulin.objective.tables import PIECE_SCORES
from gpulin.objective.values import loss_alone
from gpulin.shards import Shard, add_up

ERROR_SPREAD = 4  # of the largest rounding error in a score to the typical one

REACH = 2
"""Without a penalty, the bound holds only for weights up to so many times the present ones."""


def lower_bound(objective: Objective, theta: Array, pull: Array, offset: Array | float) -> float:
    """`pull` is (v, C Σ wᵢβᵢ) laid out as θ is, and `offset` is a."""
    layout, l1, l2 = objective.layout, objective.l1, objective.l2
    v, excess = layout.split(pull)
    if excess is not None:
        share, change = _balancing(objective, excess)
        change += v
        v, offset = np.divide(change, 1 + share, out=change), offset / (1 + share)
    if l2 and not l1:
        flat = v.ravel(order="K")
        offset, squares = objective.read(offset, flat @ flat / l2)
        scale = min(offset / squares, 1) if squares > 0 < offset else 1
        return _sound(scale * offset - scale**2 * squares / 2)
    sizes = np.abs(v)
    if not l1:
        # The unit lets a weight that is still near 0 grow until it moves a typical score by 1.
        reach = REACH * np.abs(layout.split(theta)[0]) + 1 / objective.profile.spread
        return _sound(*objective.read(offset - (sizes * reach).sum()))
    # Scaled until no entry is past l1, v costs nothing. With l2 it may be better left as it is.
    offset, largest = objective.read(offset, sizes.max())
    scaled = _sound(offset * l1 / max(largest, l1))
    if not l2:
        return scaled
    beyond = np.maximum(sizes - l1, 0)
    return max(scaled, _sound(offset - float((beyond * beyond).sum()) / (2 * l2)))


def _sound(bound: float) -> float:
    return bound if bound > 0 else 0.0  # for NaN too


def score_error(objective: Objective, theta: Array) -> float:
    """How far rounding may have moved a typical score, in the class where that is furthest."""
    terms = objective.layout.split(theta)[0] * objective.profile.magnitudes
    terms *= terms
    squares = terms @ objective.xp.ones(terms.shape[1])
    return float(np.finfo(objective.dtype).eps) * float(squares.max()) ** 0.5


def loss_if_rounded(objective: Objective, theta: Array) -> float:
    """C Σ w·loss, if rounding were to pull back every row that has just reached its margin."""
    shrunk = theta * (1 - ERROR_SPREAD * score_error(objective, theta))
    return float(loss_alone(objective, objective.loss, shrunk))


def _balancing(objective: Objective, excess: Array) -> tuple[Array, Array]:
    """A perceptron's slopes, spread evenly over each label's rows, that sum to -excess.

    Returns the largest that any row gets, which all the slopes must make room for, and their v.
    """
    by_model = objective.layout.by_model
    weights = by_model(objective.C * objective.label_weights + TINY)[..., None]
    means, excess = by_model(objective.label_means), by_model(excess)[..., None]
    surplus, deficit = np.maximum(excess, 0), np.maximum(-excess, 0)

    def total(amounts: Array) -> Array:
        return amounts.sum(axis=-2, keepdims=True)

    if objective.loss.coupled:
        # The rows of each label in surplus give to every class in deficit.
        share, taken, pooled = (surplus / weights).max(), surplus, surplus
        given = deficit / (total(deficit) + TINY)
    elif objective.layout.classes == 1:
        moved = np.concatenate([deficit, -surplus], axis=-2)
        change = np.swapaxes(moved, -1, -2) @ means
        return (np.abs(moved) / weights).max(), change.reshape(-1, means.shape[-1])
    else:
        # A class in surplus takes from its own rows, and one in deficit gives to all the others.
        given, pooled = deficit / (total(weights) - weights + TINY), weights
        share, taken = np.maximum(surplus / weights, given).max(), surplus + given * weights
    change = np.multiply(given, np.swapaxes(pooled, -1, -2) @ means, out=np.empty_like(means))
    change -= taken * means
    return share, change.reshape(objective.label_means.shape)


def label_moments(objective: Objective) -> tuple[Array, Array]:
    """Each label's total weight, and its mean row about the centre."""
    labels, centre = max(objective.layout.classes, 2), objective.layout.centre
    weights, sums = objective.shards.sum(_label_sums, labels, objective.dtype)
    means = sums / (weights[:, None] + TINY)
    return weights, means if centre is None else means - centre


def _label_sums(shard: Shard, labels: int, dtype: np.dtype) -> tuple[Array, ...]:
    def sums(piece: Shard) -> tuple[Array, Array]:
        targets = piece.targets.folded()
        members = piece.backend.table(len(targets.y), labels, dtype)
        if targets.soft_labels is None:
            members[piece.backend.xp.arange(len(members)), targets.y] = 1
        else:
            members[...] = targets.soft_labels
        if targets.weights is not None:
            members *= targets.weights[:, None]
        members = piece.targets.unfold(members)
        return sums_along(members.astype(np.float64), 0), piece.matrix.adjoint(members)

    most = PIECE_SCORES[shard.backend.name] // (labels * shard.targets.models)
    return add_up(map(sums, shard.pieces(most)))
