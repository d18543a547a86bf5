"""Seeded problems as users bring them, each with a few kinds of trouble."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse

from tests.training.oracles import HINGES, SMOOTH


@dataclass
class Awkward:
    X: np.ndarray  # in float64, but exactly what `stored` holds
    y: np.ndarray
    weights: np.ndarray | None
    options: dict
    stored: type
    layout: str
    kinds: list[str]

    def features(self):
        X = self.X.astype(self.stored)
        return (
            scipy.sparse.csr_array(X) if self.layout == "csr" else np.asarray(X, order=self.layout)
        )

    def __str__(self):
        sizes = "{}×{}, K={}".format(*self.X.shape, self.y.max() + 1)
        return f"{sizes}, {self.stored.__name__} {self.layout}, {self.options}, {self.kinds}"


def _one_hot(random, n):
    levels = random.integers(2, 13)
    return np.eye(levels)[random.choice(levels, n, p=random.dirichlet(np.ones(levels)))]


def _polynomial(random, n):
    return random.uniform(0, 10 ** random.uniform(0, 2), (n, 1)) ** np.arange(
        1, random.integers(3, 6)
    )


def _collinear(random, n):
    base = random.normal(size=(n, 2))
    return np.c_[
        base, base.sum(axis=1), base[:, 0] + 10 ** random.uniform(-6, -2) * random.normal(size=n)
    ]


def _sentinel(random, n):
    column = random.normal(40, 10, (n, 1)).round()
    column[random.random(n) < random.choice([3 / n, 0.02, 0.3])] = random.choice(
        [-999, -9999, 99999999]
    )
    return column


def _times(random, n):
    seconds = 1.7e9 + random.uniform(0, random.choice([8.6e4, 3e7]), (n, 1)).round()
    return seconds * random.choice([1, 1, 1e3, 1e9])


COLUMNS = {
    "normal": lambda random, n: random.normal(size=(n, random.integers(1, 9))),
    "heavy tails": lambda random, n: random.standard_t(
        random.uniform(1, 3), (n, random.integers(1, 5))
    ),
    "polynomial": _polynomial,
    "collinear": _collinear,
    "scales": lambda random, n: random.normal(size=(n, 4)) * 10 ** random.uniform(-6, 9, 4),
    "one-hot": _one_hot,
    "counts": lambda random, n: random.poisson(10 ** random.uniform(-1.5, 2, 3), (n, 3)),
    "amounts": lambda random, n: random.lognormal(random.uniform(2, 12), 1.5, (n, 1)).round(2),
    "dates": lambda random, n: (
        20240101 + random.integers(random.choice([7, 30, 1100]), size=(n, 1))
    ),
    "years": lambda random, n: random.integers(1990, 2025, (n, 1)),
    "times": _times,
    "sentinel": _sentinel,
}
BUSINESS = ["one-hot", "counts", "amounts", "dates", "years", "times", "sentinel"]


def awkward(seed):
    """Every third is a table of one-hot and raw business columns, at an ordinary C."""
    random, business = np.random.default_rng(seed), seed % 3 == 0
    n, K = int(10 ** random.uniform(2.3, 3.2)), int(random.choice([2, 3, 3, 4, 6]))
    kinds = random.choice(BUSINESS if business else list(COLUMNS), random.integers(1, 5)).tolist()
    kinds += ["one-hot", "business"] * business
    wide = not business and random.random() < 0.12
    n = random.integers(20, 60) if wide else n
    blocks = [COLUMNS[kind](random, n) for kind in kinds if kind in COLUMNS]
    if wide:
        blocks.append(random.lognormal(size=(n, 4 * n)) * 10 ** random.uniform(-2, 5))
    stored = random.choice([np.float32, np.float64])
    X = np.hstack(blocks).astype(stored).astype(np.float64)

    ranks = X.argsort(axis=0, kind="stable").argsort(axis=0) / n
    separable = not business and random.random() < 0.15
    signal = (
        X / (X.std(axis=0) + 1e-300) if separable else np.where(np.ptp(X, axis=0) > 1, 3 * ranks, X)
    )
    scores = (signal - signal.mean(axis=0)) @ random.normal(size=(X.shape[1], K))
    y = (scores + random.gumbel(size=(n, K)) * (not separable)).argmax(axis=1)
    y = np.unique(y, return_inverse=True)[1]
    rare = y.max() == 0 or random.random() < 0.15
    if rare:
        y[random.choice(n, random.integers(1, 4), replace=False)] = y.max() + 1
        y = np.unique(y, return_inverse=True)[1]

    weights, weighing = None, "" if business else random.choice(["", "", "", "zero", "extreme"])
    if weighing:
        weights = (
            10 ** random.uniform(-4, 4, n) if weighing == "extreme" else random.uniform(0.5, 2, n)
        )
        left_out = (random.random(n) < 0.4) & (weighing == "zero")
        left_out[np.unique(y, return_index=True)[1]] = False
        weights[left_out], X[left_out] = 0, -9999
        weights = weights.astype(np.float32).astype(np.float64)

    loss = str(random.choice(SMOOTH + HINGES))
    exponent = random.uniform(-2, 2) if business else random.uniform(-6, 8)
    options = {"loss": loss, "C": float(f"{10**exponent:.2g}")}
    if not business and random.random() < 0.25:
        options["fit_intercept"] = False
    if loss in SMOOTH and random.random() < 0.3:
        options["l1_ratio"] = float(random.choice([0.5, 1]))
    traits = {
        "wide": wide,
        "separable": separable,
        "rare class": rare,
        f"{weighing} weights": weighing,
    }
    kinds += [trait for trait, present in traits.items() if present]
    layout = str(random.choice(["C", "F", "csr", "csr"]))
    if not business and random.random() < 0.15:
        stored = np.float16 if np.abs(X).max() < 6e4 and layout != "csr" else np.int64
        X = X.astype(stored).astype(np.float64)
    return Awkward(X, y, weights, options, stored, layout, kinds)
