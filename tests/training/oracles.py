"""The mathematics written plainly, and solvers that share no code with the library."""

import numpy as np
import scipy.sparse
from scipy.special import logsumexp, softmax

SMOOTH = ["softmax", "ova_logistic", "ova_squared_hinge"]
HINGES = ["hinge", "ova_hinge"]
PERCEPTRONS = ["perceptron", "ova_perceptron"]
EVERY_LOSS = SMOOTH + HINGES + PERCEPTRONS


def dense(X):
    return np.asarray(X.toarray() if scipy.sparse.issparse(X) else X, np.float64)


def row_losses(loss, S, y, cost=None):
    true = np.eye(S.shape[1], dtype=bool)[y]
    lead, signed = S[true][:, None] - S, np.where(true, S, -S)
    margins = 1 if cost is None else cost[y]
    return {
        "softmax": lambda: logsumexp(-lead, axis=1),
        "hinge": lambda: np.where(true, 0, margins - lead).max(axis=1),
        "perceptron": lambda: np.where(true, 0, -lead).max(axis=1),
        "ova_logistic": lambda: np.logaddexp(0, -signed).sum(axis=1),
        "ova_hinge": lambda: np.maximum(1 - signed, 0).sum(axis=1),
        "ova_squared_hinge": lambda: (np.maximum(1 - signed, 0) ** 2).sum(axis=1),
        "ova_perceptron": lambda: np.maximum(-signed, 0).sum(axis=1),
    }[loss]()


def objective(trainer, X, y, weights=1.0):
    """F of a fitted model with three or more classes."""
    W, b, rho = trainer.coef_.astype(np.float64), trainer.intercept_, trainer.l1_ratio
    losses = (weights * row_losses(trainer.loss, dense(X) @ W.T + b, y, trainer.cost)).sum()
    if np.isinf(trainer.C):
        return losses
    return (1 - rho) / 2 * (W**2).sum() + rho * np.abs(W).sum() + trainer.C * losses


def softmax_minimum(X, y, C, intercept):
    """By damped Newton steps on the whole Hessian."""
    X, K = dense(X), y.max() + 1
    X = np.c_[X - X.mean(axis=0), np.ones(len(X))] if intercept else X
    ridge = np.ones((K, X.shape[1]))
    ridge[:, -1] = not intercept

    def value(W):
        return (ridge * W**2).sum() / 2 + C * row_losses("softmax", X @ W.T, y).sum()

    W = np.zeros_like(ridge)
    for _ in range(300):
        P = softmax(X @ W.T, axis=1)
        gradient = ridge * W + C * (P - np.eye(K)[y]).T @ X
        rows = P[:, :, None] * (np.eye(K) - P[:, None, :])
        H = C * np.einsum("ikl,ia,ib->kalb", rows, X, X, optimize=True).reshape(W.size, -1)
        H += np.diag(ridge.ravel() + 1e-13 * H.diagonal())
        step = np.linalg.solve(H, gradient.ravel()).reshape(W.shape)
        best = min((W - length * step for length in 2.0 ** np.arange(2, -25, -1)), key=value)
        if value(best) > value(W) * (1 - 1e-13):
            break
        W = best
    return value(W)


def hinge_minimum(loss, X, y, C, intercept, cost=None):
    """As a quadratic programme in W, b and slacks, by a plain primal-dual interior-point method."""
    X, K, (n, d) = dense(X), y.max() + 1, X.shape
    X = np.c_[X - X.mean(axis=0), np.ones(n)] if intercept else X
    true, size = np.eye(K)[y], K * X.shape[1]
    if loss == "hinge":  # slack[i] + s[y] - s[k] ≥ Δ[y, k], for k = y too
        signs, slacks = true[:, None, :] - np.eye(K), np.repeat(np.eye(n), K, axis=0)
        bounds = (1 - true if cost is None else cost[y]).ravel()
    else:  # slack[i, k] + t·s[k] ≥ 1, and slack ≥ 0
        signs, slacks = (2 * true - 1)[:, :, None] * np.eye(K), np.eye(n * K)
        bounds = np.r_[np.ones(n * K), np.zeros(n * K)]
    A = np.c_[np.einsum("ikl,ia->ikla", signs, X).reshape(n * K, size), slacks]
    if loss != "hinge":
        A = np.r_[A, np.c_[np.zeros((n * K, size)), slacks]]
    ridge = np.r_[np.tile(np.arange(X.shape[1]) < d, K), np.zeros(slacks.shape[1])]
    linear = np.r_[np.zeros(size), np.full(slacks.shape[1], C)]
    x, room, dual = np.zeros(len(ridge)), np.ones(len(A)), np.full(len(A), C)
    for _ in range(200):
        value = ridge @ x**2 / 2 + linear @ x
        missed, barrier = A @ x - room - bounds, 0.2 * (room @ dual) / len(A)
        if room @ dual < 1e-7 * value and np.abs(missed).max() < 1e-9:
            return value
        H = (A.T * (dual / room)) @ A + np.diag(ridge)
        pull = A.T @ ((barrier - dual * missed) / room) - ridge * x - linear
        step = np.linalg.solve(H + np.diag(1e-14 * H.diagonal()), pull)
        room_step = A @ step + missed
        dual_step = (barrier - dual * room_step) / room - dual
        length = 0.99 / max(0.99, (-room_step / room).max(), (-dual_step / dual).max())
        x, room, dual = x + length * step, room + length * room_step, dual + length * dual_step
    raise AssertionError("the oracle did not converge")


def blobs(n, d=5, K=3, *, spread=1.0, seed=0):
    random = np.random.default_rng(seed)
    y = random.permutation(n) % K
    return random.normal(size=(K, d))[y] * spread + random.normal(size=(n, d)), y


def documents(n=700, d=900, K=4):
    """Unit rows of words with Zipf's frequencies, some of which lean to a class."""
    random = np.random.default_rng(0)
    y = random.permutation(n) % K
    words = (d ** random.random((n, 20))).astype(int) - 1
    words[:, :3] = words[:, :3] // K * K + y[:, None]
    X = scipy.sparse.csr_array((np.ones(20 * n), words.ravel(), np.arange(n + 1) * 20), (n, d))
    X.sum_duplicates()
    return scipy.sparse.csr_array(X / np.sqrt((X * X).sum(axis=1))[:, None]), y


def hard_problem(kind, n, d, K):
    X, y = blobs(n, 2 * n if kind == "wide" else d, K, spread=0.7, seed=len(kind))
    random = np.random.default_rng(1)
    if kind == "outliers":
        X[:2] *= 1e3
        X[2, 0] = 1e4
    elif kind == "rare":
        y = np.minimum(y, K - 2)
        y[0] = K - 1
    elif kind == "repeated":
        X = np.c_[X, X[:, :2], 3 * X[:, 0], np.ones(n)]
    elif kind == "raw":
        X = X * 10 ** random.uniform(-2, 2, d) + random.uniform(0, 50, d)
    elif kind == "clusters":
        X[:, 0] += 30 * (y % 2)
    return X.astype(np.float32).astype(np.float64), y


HARD_KINDS = ["outliers", "rare", "repeated", "raw", "clusters", "wide"]
