"""Looks for a better model than a fit's, in float64, with no code of the library's.

Corners of the loss and of L1 are rounded by μ, which falls to nothing, and each rounded F is
minimised by Newton's method on its whole Hessian. Whatever that finds is judged on the true F.
"""

import warnings
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.special import expit, logsumexp, softmax

from gpulin import Trainer
from tests.training.oracles import row_losses

BINARY = {"softmax": "ova_logistic", "hinge": "ova_hinge"}


class Judge:
    def __init__(self, X, y, weights, loss, C, fit_intercept=True, l1_ratio=0.0):
        weights = np.ones(len(y)) if weights is None else weights
        X, self.y, self.weights = X[weights > 0], y[weights > 0], C * weights[weights > 0]
        self.binary, self.intercept = y.max() == 1, fit_intercept
        self.loss = BINARY.get(loss, loss) if self.binary else loss
        self.true = np.eye(y.max() + 1)[self.y][:, int(self.binary) :]
        self.centre = np.median(X, axis=0) * fit_intercept
        self.X = np.c_[X - self.centre, np.ones((len(X), int(fit_intercept)))]
        penalised = np.arange(self.X.shape[1]) < X.shape[1]
        self.l2, self.l1 = (1 - l1_ratio) * penalised, l1_ratio * penalised
        self.units = 1 / (np.abs(self.X).mean(axis=0) + 1e-300)

    def weights_of(self, model):
        W = model.coef_.astype(np.float64)
        b = W.astype(np.longdouble) @ self.centre + model.intercept_
        return np.c_[W, b.astype(np.float64)] if self.intercept else W

    def objective(self, W):
        S = self.X @ W.T
        losses = row_losses(self.loss, np.c_[-S, S] if self.binary else S, self.y) / (
            1 + self.binary
        )
        return (self.l2 * W**2 / 2 + self.l1 * np.abs(W)).sum() + self.weights @ losses

    def _rounded(self, W, mu):
        """Its value and gradient, each row's curvature and coupling, and the penalty's."""
        S, true, coupling = self.X @ W.T, self.true, None
        if self.loss in ("softmax", "hinge"):
            hinge = self.loss == "hinge"
            heat = mu if hinge else 1
            lead = (S - (S * true).sum(axis=1, keepdims=True) + hinge * (1 - true)) / heat
            P = softmax(lead, axis=1)
            losses, rivals = heat * logsumexp(lead, axis=1), P * (1 - true)
            slopes = rivals - true * rivals.sum(axis=1, keepdims=True)
            curvature, coupling = P * (P @ (1 - np.eye(len(W)))) / heat, P / heat**0.5
        else:
            signs = 1 - 2 * true
            u = signs * S + (self.loss != "ova_logistic")
            heat = 1 if self.loss == "ova_logistic" else mu
            terms, slopes = heat * np.logaddexp(0, u / heat), expit(u / heat)
            curvature = slopes * expit(-u / heat) / heat
            if self.loss == "ova_squared_hinge":
                terms, slopes, curvature = (
                    terms**2,
                    2 * terms * slopes,
                    2 * (slopes**2 + terms * curvature),
                )
            losses, slopes = terms.sum(axis=1), signs * slopes
        width = mu * np.minimum(self.units, np.abs(W).max() + 1e-3 * self.units.min())
        size = np.hypot(W, width)
        value = (self.l2 * W**2 / 2 + self.l1 * size).sum() + self.weights @ losses
        gradient = self.l2 * W + self.l1 * W / size + (slopes.T * self.weights) @ self.X
        return value, gradient, curvature, coupling, self.l2 + self.l1 * width**2 / size**3

    def _newton_step(self, gradient, curvature, coupling, ridge):
        (K, p), X = gradient.shape, self.X
        H = np.zeros((K, p, K, p))
        if coupling is not None:
            roots = ((coupling * self.weights[:, None] ** 0.5)[:, :, None] * X[:, None]).reshape(
                len(X), -1
            )
            H = -(roots.T @ roots).reshape(K, p, K, p)
        for k in range(K):
            H[k, :, k] = (X.T * (curvature[:, k] * self.weights)) @ X + np.diag(ridge[k])
        H = H.reshape(K * p, -1)
        unit = (H.diagonal() + 1e-12 * np.abs(gradient / self.units).ravel() + 1e-300) ** -0.5
        H = H * unit * unit[:, None]
        for damping in (1e-13, 1e-10, 1e-6, 1.0):
            np.fill_diagonal(H, 1 + damping)
            factor, failed = scipy.linalg.lapack.dpotrf(H)
            if not failed:
                break
        solved = scipy.linalg.cho_solve(
            (factor, False), gradient.ravel() * unit, check_finite=False
        )
        return (solved * unit).reshape(K, p)

    def least(self, W, widest):
        """The lowest F that is met on the way from W."""
        best, has_corners = self.objective(W), "hinge" in self.loss or self.l1.any()
        for mu in np.geomspace(widest, 1e-6, 6) if has_corners else [1.0] * 3:
            for _ in range(12):
                value, gradient, *second = self._rounded(W, mu)
                step = self._newton_step(gradient, *second)
                if not (gradient * step).sum() > 1e-7 * value:
                    break
                lengths = (length for length in 0.3 ** np.arange(25))
                length = next((t for t in lengths if self._rounded(W - t * step, mu)[0] < value), 0)
                W = W - length * step
                best = min(best, self.objective(W), self.objective(W * (1 + 30 * mu)))
                if not length:
                    break
        return best


class Verdict(NamedTuple):
    converged: bool
    excess: float  # of F over the judge's best, in units of tol
    report: object

    @property
    def false_claim(self):
        return self.converged and not self.excess <= 1


def verdict(problem, **options):
    with warnings.catch_warnings(action="ignore"):
        model = Trainer(**problem.options | options).fit(
            problem.features(), problem.y, problem.weights
        )
    assert np.isfinite(model.coef_).all() and np.isfinite(model.intercept_).all()
    judge = Judge(problem.X, problem.y, problem.weights, **problem.options)
    W, tol = (
        judge.weights_of(model),
        1e-3 if problem.options["loss"] in ("hinge", "ova_hinge") else 1e-4,
    )
    with np.errstate(all="ignore"):
        reached, least = judge.objective(W), min(judge.least(W, 1e-2), judge.least(0 * W, 1.0))
    return Verdict(model.report_.converged, (reached - least) / (tol * reached), model.report_)
