"""The values that `C="auto"` tries: powers of √10, about where a row's loss matches the penalty."""

import math

import numpy as np

from gpulin.objective.profile import Profile

FIRST_STEPS = range(-3, 6)
"""From that C, in half decades. The best on embeddings, text and tables is mostly within these."""

MORE_STEPS, MOST_STEPS = 2, 49  # at a time, and in all

LEAST_GAIN = 1e-3
"""Of the range of the scores. Separable classes gain a little at every step for ever."""

NARROW = 0.25  # a quantile of the features' spreads, since embeddings have a few dead ones
EXPONENTS = (-250, 250)


def first_grid(profile: Profile, spread: np.ndarray, l1_ratio: float) -> np.ndarray:
    """It reaches the C that lets narrow features count: the score may first worsen on the way."""

    def step_for(curvature: float) -> int:
        C = ((1 - l1_ratio) / curvature + l1_ratio / curvature**0.5) / profile.mean_weight
        return round(2 * np.clip(math.log10(C or 1e-300), *EXPONENTS))

    first = step_for(profile.squared_norm)
    narrow = step_for(profile.examples * float(np.quantile(spread, NARROW)) ** 2) + 1
    steps = np.arange(first + FIRST_STEPS.start, max(first + FIRST_STEPS.stop, narrow + 1))
    return _powers(steps[:MOST_STEPS])


def further(Cs: np.ndarray, scores: np.ndarray, tie_breaks: np.ndarray) -> np.ndarray:
    """What to try next, if the best of these ascending values is at an end."""
    scores = scores if np.ptp(scores) else tie_breaks
    least = LEAST_GAIN * np.ptp(scores)
    steps, more = np.round(2 * np.log10(Cs)), np.arange(1, MORE_STEPS + 1)
    if len(Cs) >= MOST_STEPS:
        return Cs[:0]
    # Where all tie, L1 has yet to let any weight go.
    if scores[-1] > scores[:-1].max() + least or not least:
        return _powers(steps[-1] + more)
    return _powers(steps[0] - more[::-1]) if scores[0] > scores[1:].max() + least else Cs[:0]


def _powers(steps: np.ndarray) -> np.ndarray:
    return np.array([float(f"{10.0 ** (step / 2):.3g}") for step in steps])
