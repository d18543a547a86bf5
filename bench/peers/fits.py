"""Whole fits in other libraries, each with its best solver, threads and loosest tolerance."""

import multiprocessing
import os
import time
import warnings
from functools import partial

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

from bench.peers.evaluation import tensor, torch_loss

TOLERANCES = [mantissa / 10**power for power in range(10) for mantissa in (1, 0.3)]
ENDLESS = 10**7
# A plain fork would inherit the locks of every library's threads.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([__name__])


def solvers(loss, C, X, classes, l1_ratio=0.0):
    """Name, maker of an estimator from a tolerance, and whether threads matter. Likeliest first."""
    logistic = partial(LogisticRegression, C=C, max_iter=ENDLESS, random_state=0)
    svm = partial(LinearSVC, C=C, fit_intercept=False, max_iter=ENDLESS, random_state=0)
    if l1_ratio:
        yield "SAGA", partial(logistic, solver="saga", l1_ratio=l1_ratio), False
    elif loss == "softmax":
        size = classes * X.shape[1]
        for name in ["newton-cholesky"] * int(size < 2000) + ["newton-cg", "lbfgs"]:
            yield name, partial(logistic, solver=name), True
    elif loss == "hinge":
        yield "Crammer-Singer", partial(svm, multi_class="crammer_singer"), False
    elif loss == "ova_hinge":
        yield "dual", partial(svm, loss="hinge"), False
    else:
        for name, dual in [("primal", False), ("dual", True)]:
            if loss == "ova_squared_hinge":
                yield name, partial(svm, dual=dual), False
            else:
                binary = partial(logistic, solver="liblinear", dual=dual, fit_intercept=False)
                yield name, partial(_one_against_rest, binary), False


def _one_against_rest(binary, tol):
    return OneVsRestClassifier(binary(tol=tol))


def quickest(candidates, X, y, reaches, limit):
    """The least time in which any candidate `reaches(W, b)`, and how; `limit` if none does."""
    best, how = limit, f"not there in {limit:g} s"
    for name, make, threaded in candidates:
        tolerances = TOLERANCES
        for threads in sorted({os.cpu_count() if threaded else 1, 1}, reverse=True):
            earlier = None
            for tol in tolerances:
                outcome = _fit_within(make(tol=tol), X, y, threads, best)
                if outcome is None:
                    break
                seconds, W, b = outcome
                if reaches(W, b):
                    tolerances = TOLERANCES[TOLERANCES.index(tol) :]
                    if seconds < best:
                        best, how = seconds, f"{name}, tol {tol:g}, {threads} thread"
                    break
                if tol < 1e-5 and np.array_equal(W, earlier):
                    break  # it has stalled, as float32 solvers do
                earlier = W
    return best, how


def _fit_within(estimator, X, y, threads, limit):
    """In a process that can be stopped, since LIBLINEAR cannot be. Quick fits are repeated."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = PROCESSES.Process(target=_fit, args=(estimator, X, y, threads, sender))
    process.start()
    sender.close()
    receiver.recv()  # it has the data
    outcome = receiver.recv() if receiver.poll(limit + 1) else None
    process.kill()
    process.join()
    return outcome if outcome and outcome[0] < 1.5 * limit else None


def _fit(estimator, X, y, threads, sender):
    warnings.simplefilter("ignore")
    times = []
    sender.send(None)
    with threadpool_limits(threads):
        while sum(times) < 0.5 and len(times) < 5:
            start = time.perf_counter()
            estimator.fit(X, y)
            times.append(time.perf_counter() - start)
    parts = getattr(estimator, "estimators_", [estimator])
    W = np.concatenate([part.coef_ for part in parts])
    sender.send((min(times), W, np.zeros(len(W)) + np.hstack([part.intercept_ for part in parts])))


class _Reached(Exception):
    pass


def torch_lbfgs(X, y, classes, C, target, limit):
    """Seconds until PyTorch's L-BFGS first sees an objective of `target`."""
    import torch

    X, y = tensor(X), tensor(y).long()
    W = torch.zeros(classes, X.shape[1], device=X.device, dtype=X.dtype, requires_grad=True)
    b = torch.zeros(classes, device=X.device, dtype=X.dtype, requires_grad=True)
    options = {"tolerance_grad": 0, "tolerance_change": 0, "line_search_fn": "strong_wolfe"}
    optimiser = torch.optim.LBFGS([W, b], max_iter=1000, history_size=20, **options)
    torch.autograd.grad(torch_loss(X, y, W, b, "softmax"), W)[0].sum().item()  # to warm up
    start = time.perf_counter()

    def closure():
        optimiser.zero_grad()
        value = W.square().sum() / 2 + C * torch_loss(X, y, W, b, "softmax")
        if value.item() <= target or time.perf_counter() - start > limit:
            raise _Reached
        (value / (C * len(y))).backward()
        return value.detach() / (C * len(y))

    try:
        while True:
            optimiser.step(closure)
    except _Reached:
        seconds = time.perf_counter() - start
    return seconds, f"stopped at {limit:g} s" * (seconds > limit)
