"""One step of dual coordinate ascent for each row, for any loss.

A row's duals β are slopes of its loss. With scores s, they move to the maximiser of

    β·s - loss*(β) - ‖β - duals‖²/(2σ),

where 1/σ is how far a unit of β moves the row's own scores.
"""

import numpy as np

from gpulin.losses.base import Array, Loss, Targets, flat_positions

LEAST_CURVATURE = np.float32(1e-20)
LEAST_ROOM = 1e-5  # a hinge's dual with less counts as on its bound
FIRST_CURVATURE = 0.25  # in a row's own class, before there are any duals


def dual_step(loss: Loss, S: Array, targets: Targets, sigma: Array) -> Array | None:
    """Turn the scores into the new duals, in place. σ is shaped as `score_weights`.

    Returns the loss's curvature along the way, never 0, or None if it has only corners.
    """
    duals = targets.fold(S)
    curvature = _step(loss.each, duals, targets.folded(), targets.fold(sigma)[:, :1])
    targets.store(S, duals)
    return None if curvature is None else targets.unfold(curvature)


def _step(loss: Loss, S: Array, targets: Targets, sigma: Array) -> Array | None:
    (loss.proximal(sigma) if loss.proximal else loss).evaluate(S, targets)
    if not loss.smooth:
        return None
    midway = S + targets.duals
    midway *= 0.5
    curvature = loss.curvature(midway, targets)
    if not loss.proximal:
        _newton_step(loss, S, targets, sigma, curvature)
    curvature += LEAST_CURVATURE
    return curvature


def _newton_step(loss: Loss, S: Array, targets: Targets, sigma: Array, curvature: Array) -> None:
    """From the duals towards the slopes S. The stiffer the row, the less of the way."""
    damping = curvature + sigma
    np.divide(sigma, damping, out=damping)
    S -= targets.duals
    S *= damping
    if loss.coupled:
        damping *= curvature
        damping *= (S.sum(axis=1) / damping.sum(axis=1))[:, None]
        S -= damping
    S += targets.duals
    if loss.coupled:
        _onto_simplex(S, targets.y)


def _onto_simplex(slopes: Array, y: Array) -> None:
    """Mend nearly feasible slopes of a coupled loss: a distribution, less the label."""
    flat, label = flat_positions(slopes, y)
    flat[label] = 0
    np.maximum(slopes, 0, out=slopes)
    flat[label] = -(rivals := slopes.sum(axis=1))
    if rivals.max() > 1:
        slopes /= np.maximum(rivals, 1)[:, None]


def mobility(loss: Loss, duals: Array, targets: Targets, stiffness: float) -> Array:
    """How far a step moves each dual for a unit change in its score. Overwrites the duals."""
    unfold, loss, duals, targets = targets.unfold, loss.each, targets.fold(duals), targets.folded()
    if loss.smooth:
        h = loss.curvature(duals, targets)
    else:
        h = (loss.room(duals, targets) > LEAST_ROOM).astype(duals.dtype)
    if loss.coupled:
        h *= 1 - h / h.sum(axis=1, keepdims=True)
    if not h.any():
        h[np.arange(len(h)), targets.y % h.shape[1]] = FIRST_CURVATURE
    return unfold(h / (1 + h * stiffness) if loss.smooth else (h > 0) / np.float32(stiffness))
