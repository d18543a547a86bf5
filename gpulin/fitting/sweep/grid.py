"""The values that `C="auto"` tries: powers of √10, about where a row's loss matches the penalty."""

import math

import numpy as np

from gpulin.objective.profile import Profile

FIRST_STEPS = range(-3, 6)
"""From that C, in half decades. The best on embeddings, text and tables is mostly within these."""

MORE_STEPS, MOST_STEPS = 2, 49  # at a time, and in all

LEAST_GAIN = 1e-3
"""Of the range of the scores. Separable classes gain a little at every step for ever."""

EXPONENTS = (-250, 250)


def first_grid(profile: Profile, l1_ratio: float) -> np.ndarray:
    norm = profile.squared_norm
    unit = ((1 - l1_ratio) / norm + l1_ratio / norm**0.5) / profile.mean_weight
    return _powers(
        round(2 * np.clip(math.log10(unit or 1e-300), *EXPONENTS)) + np.array(FIRST_STEPS)
    )


def further(Cs: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """What to try next, if the best of these ascending values is at an end."""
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
