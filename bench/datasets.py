"""Data for whole fits: digits, seeded stand-ins, and real sets if `--data` names their folder."""

import runpy
from functools import lru_cache

import numpy as np
import pytest
import scipy.sparse
from sklearn.datasets import load_digits

REAL_DENSE = ["letter", "satellite", "fashion", "banking77"]
DENSE = ["digits", *REAL_DENSE, "correlated"]
REAL_SPARSE = ["news20", "pos"]
SPARSE = [*REAL_SPARSE, "indicators"]
UNIT_ROWS = ["banking77", "news20"]


def usual_C(name, loss):
    """On rows of length 1, a logistic loss is too weak at C = 1."""
    return 10.0 if name in UNIT_ROWS and loss in ("softmax", "ova_logistic") else 1.0


def correlated(n, d=100, K=10):
    """Features with a power-law spectrum and a mean far from zero, as embeddings have."""
    random = np.random.default_rng(0)
    hidden = random.standard_normal((n, d), np.float32)
    y = (hidden @ random.normal(size=(d, K)) * 3 / d**0.5 + random.gumbel(size=(n, K))).argmax(1)
    mixing = random.normal(size=(d, d)) / np.arange(1, d + 1)[:, None]
    return hidden @ mixing.astype(np.float32) + 1, y


def embeddings(n, d, K):
    """Rows of length 1 about class means, with a power-law spectrum and a common direction."""
    random, y = np.random.default_rng(0), np.arange(n) % K
    means = random.normal(size=d) + 0.5 * random.normal(size=(K, d))
    hidden = means[y] + random.normal(size=(n, d))
    X = hidden / np.arange(1, d + 1) ** 0.5 @ random.normal(size=(d, d))
    return (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(np.float32), y


def indicators(n, d=200_000, K=10, each=12):
    """Indicator features with Zipf's frequencies."""
    random = np.random.default_rng(0)
    columns = (d ** random.random(n * each)).astype(np.int32) - 1
    starts = np.arange(n + 1, dtype=np.int32) * each
    X = scipy.sparse.csr_matrix((np.ones(n * each, np.float32), columns, starts), (n, d))
    X.sum_duplicates()
    return X, (X @ random.normal(size=(d, K)) + random.gumbel(size=(n, K))).argmax(axis=1)


@lru_cache(1)
def load(name, folder, quick):
    """X, y, and held-out X and y."""
    if name in REAL_DENSE + REAL_SPARSE:
        if folder is None:
            pytest.skip(f"{name} needs --data")
        X, y, X_test, y_test = runpy.run_path(str(folder / "load.py"))["load"](name)
        for rows in (X, X_test) if name in REAL_SPARSE else ():  # as LIBLINEAR needs them
            rows.indices, rows.indptr = rows.indices.astype(np.int32), rows.indptr.astype(np.int32)
        return X, y, X_test, y_test
    X, y = {
        "digits": lambda: load_digits(return_X_y=True),
        "correlated": lambda: correlated(2_500 if quick else 62_500),
        "million": lambda: correlated(2_500 if quick else 1_250_000, 256),
        "indicators": lambda: indicators(2_500 if quick else 62_500),
    }[name]()
    cut = len(y) * 4 // 5
    return X[:cut], y[:cut], X[cut:], y[cut:]
