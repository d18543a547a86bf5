"""A Trainer's options, checked, with their defaults filled in."""

import math
import os
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpulin.backends.select import requested
from gpulin.losses import Loss, loss_named, names_of, require_cost_applies
from gpulin.shards.budget import check_memory_limit

SOLVERS = ("auto", "gd", "sgd")


@dataclass(frozen=True)
class Options:
    loss: str
    C: float
    backend: str
    fit_intercept: bool
    tol: float | None
    solver: str
    max_iter: int | None
    learning_rate: float | None
    batch_size: int | None
    l1_ratio: float
    class_weight: Any
    cost: Any
    label_features: Any
    average: bool | None
    warm_start: bool
    random_state: Any
    verbose: int
    memory_limit: int | None
    checkpoint: str | os.PathLike[str] | None

    def __post_init__(self) -> None:
        loss = self.row_loss
        requested(self.backend)
        _require(
            isinstance(self.solver, str) and self.solver in SOLVERS,
            self,
            "solver",
            "one of " + ", ".join(SOLVERS),
        )
        check_C(self.C)
        _require(self.tol is None or _within(self.tol, 0, 1), self, "tol", "from 0 to 1, or None")
        _require(_within(self.l1_ratio, 0, 1), self, "l1_ratio", "from 0 to 1")
        rate = self.learning_rate
        _require(rate is None or _within(rate, 1e-300, 1e300), self, "learning_rate", "positive")
        for name in ("max_iter", "batch_size"):
            count = getattr(self, name)
            valid = count is None or (isinstance(count, Integral) and int(count) > 0)
            _require(valid, self, name, "a positive integer or None")
        for name in ("fit_intercept", "warm_start"):
            _require(isinstance(getattr(self, name), bool | np.bool_), self, name, "True or False")
        flag = isinstance(self.average, bool | np.bool_ | None)
        _require(flag, self, "average", "True, False or None")
        _require(isinstance(self.verbose, Integral), self, "verbose", "an integer")
        check_memory_limit(self.memory_limit)
        named = isinstance(self.checkpoint, str | os.PathLike) and os.fspath(self.checkpoint) != ""
        _require(self.checkpoint is None or named, self, "checkpoint", "a path or None")

        if self.l1_ratio and not loss.smooth:
            raise ValueError(f"l1_ratio needs a smooth loss, and {self.loss!r} is not one")
        if self.l1_ratio and self.average:
            raise ValueError("average=True would undo the exact zeros of l1_ratio; use one of them")
        require_cost_applies(self.loss, self.cost)
        if self.label_features is not None and not loss.coupled:
            able = names_of(lambda each: each.coupled)
            raise ValueError(f"label_features needs {able}, not {self.loss!r}")
        if self.method == "auto" and not (loss.smooth or loss.proximal):
            raise ValueError(
                f'{self.loss!r} has neither curvature nor a proximal form, so it needs solver="sgd"'
            )

    @property
    def row_loss(self) -> Loss:
        return loss_named(self.loss)

    @property
    def method(self) -> str:
        return "sgd" if self.solver == "auto" and not self.row_loss.penalised else self.solver

    @property
    def tolerance(self) -> float:
        if self.tol is not None:
            return float(self.tol)
        return 1e-4 if self.row_loss.smooth else 1e-3

    @property
    def iterations(self) -> int:
        return int(self.max_iter or {"auto": 5000, "gd": 10_000, "sgd": 1000}[self.method])

    @property
    def rate(self) -> float | None:
        return self.learning_rate or (None if self.row_loss.penalised else 1.0)

    def seed(self) -> int:
        """Without a `random_state` the seed is fixed, so that a fit repeats."""
        from sklearn.utils import check_random_state

        if isinstance(self.random_state, np.random.Generator):
            return int(self.random_state.integers(2**31))
        return int(check_random_state(self.random_state or 0).randint(2**31))


def check_C(C: Any, name: str = "C") -> float:
    if not _within(C, 1e-300, math.inf):
        raise ValueError(f"{name} must be positive, or inf for no penalty; got {C!r}")
    return float(C)


def _within(value: Any, low: float, high: float) -> bool:
    return isinstance(value, Real) and low <= float(value) <= high


def _require(valid: bool, options: Options, name: str, expected: str) -> None:
    if not valid:
        raise ValueError(f"{name} must be {expected}; got {getattr(options, name)!r}")
