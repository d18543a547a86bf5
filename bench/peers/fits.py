"""Whole fits in other libraries, each with its best solver, threads and loosest tolerance."""

import logging
import multiprocessing
import os
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_info, threadpool_limits

from bench.peers.evaluation import tensor, torch_loss
from bench.table import OutOfTime

TOLERANCES = [{"tol": mantissa / 10**power} for power in range(10) for mantissa in (1, 0.3)]
EPOCHS = [{"max_iter": round(2 ** (half / 2))} for half in range(3, 25)]
STALLED = 3  # tighter settings in a row that gave the same weights
ENDLESS = 10**7
# A plain fork would inherit the locks of every library's threads.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([__name__])


class Solver(NamedTuple):
    name: str
    make: Callable  # an estimator, from one of the efforts
    threaded: bool = False
    efforts: list[dict] = TOLERANCES


def peers(loss, C, X, classes, l1_ratio=0.0, intercept=False):
    """Each library's solvers for this objective, likeliest first. Any may lack them."""
    sklearn, liblinear, cyanure = [], [], []
    shared = {"C": C, "fit_intercept": intercept, "max_iter": ENDLESS, "random_state": 0}
    logistic, svm = partial(LogisticRegression, **shared), partial(LinearSVC, **shared)
    if loss == "softmax" and l1_ratio:
        sklearn = [Solver("SAGA", partial(logistic, solver="saga", l1_ratio=l1_ratio))]
    elif loss == "softmax":
        names = ["newton-cholesky"] * int(classes * X.shape[1] < 2000) + ["newton-cg", "lbfgs"]
        sklearn = [Solver(name, partial(logistic, solver=name), True) for name in names]
    elif loss == "hinge":
        liblinear = [Solver("Crammer-Singer", partial(svm, multi_class="crammer_singer"))]
    elif loss == "ova_hinge":
        liblinear = [Solver("dual", partial(svm, loss="hinge"))]
    else:
        for name in ["primal"] if l1_ratio else ["dual", "primal"]:
            make = partial(svm, dual=name == "dual", penalty="l1" if l1_ratio else "l2")
            if loss == "ova_logistic":
                options = {"solver": "liblinear", "dual": name == "dual", "l1_ratio": l1_ratio}
                make = partial(_one_against_rest, partial(logistic, **options))
            liblinear.append(Solver(name, make))
    if loss in Cyanure.LOSSES and l1_ratio in (0, 1):
        for name in ("catalyst-miso", "qning-miso"):
            make = partial(Cyanure, loss, C, l1_ratio, intercept, name)
            cyanure.append(Solver(name, make, True, EPOCHS))
    found = {"LIBLINEAR": liblinear, "Cyanure": cyanure, "scikit-learn": sklearn}
    return {peer: solvers for peer, solvers in found.items() if solvers}


def _one_against_rest(binary, tol):
    return OneVsRestClassifier(binary(tol=tol))


class Cyanure:
    """With gpulin's objective and shapes. It is told its epochs, so it pays for no duality gap."""

    LOSSES = ("softmax", "ova_logistic", "ova_squared_hinge")

    def __init__(self, loss, C, l1_ratio, intercept, solver, max_iter):
        from cyanure.estimators import Classifier

        squared = loss == "ova_squared_hinge"
        self.C = 2 * C if squared else C  # its squared hinge is half of ours
        self.estimator = Classifier(
            "sqhinge" if squared else "logistic",
            "l1" if l1_ratio else "l2",
            intercept,
            tol=1e-12,
            solver=solver,
            max_iter=max_iter,
            duality_gap_interval=max_iter,
            multi_class="auto" if loss == "softmax" else "ovr",
            verbose=False,
        )

    def fit(self, X, y):
        threads = max(pool["num_threads"] for pool in threadpool_info())
        fitted = self.estimator.set_params(lambda_1=1 / (len(y) * self.C), n_threads=threads)
        fitted.fit(X, y)
        self.coef_ = fitted.coef_.reshape(X.shape[1], -1).T
        self.intercept_ = np.ravel(fitted.intercept_) if fitted.fit_intercept else 0.0


def at_best_threads(machine, call):
    times = {}
    for threads in {1, os.cpu_count()}:
        with threadpool_limits(threads), warnings.catch_warnings(action="ignore"):
            times[threads] = machine.best(call)
    return min(times.values()), f"defaults, {min(times, key=times.get)} thread"


def quickest(solvers, X, y, reaches, limit):
    """The least time in which any of the solvers `reaches(W, b)`, and how."""
    best, how = limit, None
    for solver in solvers:
        efforts = solver.efforts
        for threads in sorted({os.cpu_count() if solver.threaded else 1, 1}):
            found = _least_effort(solver.make, efforts, X, y, threads, reaches, best)
            if found is not None:
                seconds, effort, dtype = found
                efforts = efforts[efforts.index(effort) :]
                ((name, value),) = effort.items()
                if seconds < best:
                    best, how = (
                        seconds,
                        f"{solver.name}, {name} {value:g}, {dtype}, {threads} thread",
                    )
    if how is None:
        raise OutOfTime(f"not there in {limit:.3g} s")
    return best, how


def _least_effort(make, efforts, X, y, threads, reaches, limit):
    """Its seconds, the effort and X's type. A solver that stalls in float32 is given float64."""
    earlier, repeats = None, 0
    for effort in efforts:
        outcome = _fit_within(make(**effort), X, y, threads, limit)
        if outcome is None:
            return None
        seconds, W, b = outcome
        if reaches(W, b):
            return seconds, effort, X.dtype
        repeats = repeats + 1 if W.any() and np.array_equal(W, earlier) else 0
        if repeats >= STALLED:
            break
        earlier = W
    if X.dtype == np.float64:
        return None
    return _least_effort(make, efforts, X.astype(np.float64), y, threads, reaches, limit)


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
    logging.disable(logging.WARNING)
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
    if seconds > limit:
        raise OutOfTime(f"not there in {limit:g} s")
    return seconds, ""
