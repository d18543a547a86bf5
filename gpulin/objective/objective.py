"""F(θ) = l2/2 ‖W‖² + l1 ‖W‖₁ + C Σ wᵢ loss(sᵢ, yᵢ)."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from gpulin.arrays import arithmetic_dtype
from gpulin.backends.heads import PLAIN, Head
from gpulin.backends.rates import Rates
from gpulin.losses import Array, Loss
from gpulin.objective.layout import Layout
from gpulin.objective.profile import Profile
from gpulin.objective.tables import pieces
from gpulin.shards import Revision, Shard, Shards, add_up

TINY = 1e-250
"""Added to a divisor that may be 0."""

MOST_OUTLIER_NOISE = 1e6
"""Roundings of F. A row that is further out than that is seldom left with any loss."""

LONGEST_STEP = 3.3
"""In units of score, along a direction that has no curvature."""


@dataclass
class Meter:
    """Work done so far: in passes over the data, and in the seconds that `Rates` expects."""

    passes: float = 0.0
    seconds: float = 0.0


@dataclass(frozen=True)
class Objective:
    shards: Shards
    profile: Profile
    layout: Layout
    loss: Loss
    dtype: np.dtype  # of the passes; θ and the gradient are float64
    C: float
    l2: float
    l1: float = 0.0
    head: Head = PLAIN  # of any one shard
    relayed: bool = False  # whether the passes run on a card, and the solver on the host
    short: np.dtype | None = None  # X's 16-bit type, where a W of that type makes a pass quicker
    label_weights: Array = None  # with an intercept: each label's total weight,
    label_means: Array = None  # and its mean row, about the centre
    inert: Array = None  # without a penalty: for each weight, whether it has no effect on F
    share: float = 1.0  # of X's entries that are in the shards
    meter: Meter = field(default_factory=Meter)

    @classmethod
    def of(cls, other: "Objective", **changes: Any) -> Self:
        """This kind of objective, on the same problem."""
        return cls(**{each.name: getattr(other, each.name) for each in fields(Objective)} | changes)

    @property
    def xp(self) -> Any:
        return self.shards.backend.xp

    @property
    def rates(self) -> Rates:
        return self.shards.rates

    @property
    def shift_invariant(self) -> bool:
        """Whether adding one row of weights to every class leaves the loss as it is."""
        return self.loss.coupled and self.head.outputs_are_scores

    @property
    def row_curvature(self) -> float:
        """What a typical row adds to the Hessian, where its loss has unit curvature."""
        return self.C * self.profile.mean_weight * self.profile.squared_norm

    @cached_property
    def value_noise(self) -> float:
        """Relative changes of F below this may be rounding. Offsets and outliers cost digits."""
        profile, n = self.profile, self.profile.examples
        lost = profile.offset_ratio / n**0.5 + min(profile.outlier_ratio / n, MOST_OUTLIER_NOISE)
        return 4 * float(np.finfo(self.dtype).eps) * (1 + lost)

    @cached_property
    def pass_seconds(self) -> float:
        rates, profile, K = self.rates, self.profile, self.layout.outputs
        products = 4 * K * (rates.entry / 3 if profile.sparse else rates.product)
        per_entry = (products + rates.entry / 2) * self.dtype.itemsize / 4
        if not profile.sparse and profile.scores > profile.rows * K:
            per_entry += 4 * K * rates.product * profile.scores / profile.stored
        entries = 6 * profile.scores + 10 * self.layout.size
        return profile.stored * per_entry + entries * rates.entry

    def charge(self, passes: float) -> None:
        self.meter.passes += passes * self.share
        self.meter.seconds += passes * self.pass_seconds + 40 * self.rates.call

    def evaluate(self, theta: Array, coarse: bool = False) -> tuple[Array, Array]:
        """C Σ w·loss (0-d), and the gradient of F without its L1 term. Nothing waits for it.

        A `coarse` pass is for a θ that is `rounded`. Its gradient has 16-bit noise.
        """
        self.charge(1)
        value, dW, db = self.shards.sum(loss_and_grad, self.loss, *self.model(theta, coarse))
        gradient = self.layout.gradient(dW, db)
        gradient *= self.C
        gradient[: self.layout.weights] += self.penalty_gradient(theta)
        if self.inert is not None:
            gradient[: self.layout.weights] *= ~self.inert
        return self.C * value, gradient

    def first_guess(self, theta: Array) -> Array:
        """For θ = 0, the best intercept alone. A rare class would take steps to reach it."""
        layout, weights = self.layout, self.label_weights
        if weights is None or float(theta @ theta) or not float(weights.min()):
            return theta
        if (scores := self.loss.each.of_labels_alone(layout.by_model(weights))) is None:
            return theta
        theta = theta.copy()
        theta[layout.weights :] = scores[..., -layout.classes :].reshape(-1)
        return self.without_shift(theta)

    def penalty_gradient(self, theta: Array) -> Array:
        """In the weights, and without the L1 term."""
        return self.l2 * theta[: self.layout.weights]

    def pull(self, theta: Array, gradient: Array) -> Array:
        """The losses' part of a gradient."""
        pull = gradient.copy()
        pull[: self.layout.weights] -= self.penalty_gradient(theta)
        return self.without_class_sum(pull)

    def without_class_sum(self, pull: Array) -> Array:
        """In place. A coupled loss's slopes sum to 0 over the classes, but for rounding."""
        if self.shift_invariant:
            for part in self.layout.split(pull):
                if part is not None:
                    self.centre_classes(part)
        return pull

    def centre_classes(self, A: Array) -> None:
        """Take from each row or entry, in place, the mean of its model's."""
        A, K = self.layout.by_model(A if A.ndim == 2 else A[:, None]), self.layout.classes
        A -= self.xp.full((1, K), 1 / K, A.dtype) @ A

    def penalty(self, theta: Array) -> Array:
        w = theta[: self.layout.weights]
        ridge = self.l2 / 2 * (w @ w)
        return ridge + self.l1 * np.abs(w).sum() if self.l1 else ridge

    def weight_ridge(self, theta: Array, gradient: Array) -> Array | float:
        """The curvature that the penalty gives each weight."""
        return float(self.l2) if self.inert is None else self.inert * self.row_curvature

    def model(self, theta: Array, coarse: bool = False) -> tuple[Array, Array | None]:
        W, b = self.layout.model(theta, self.dtype)
        return W.astype(self.short) if coarse else W, b

    def rounded(self, vector: Array) -> Array:
        """With weights that X's 16-bit type holds exactly."""
        count, result = self.layout.weights, vector.copy()
        result[:count] = vector[:count].astype(self.dtype).astype(self.short).astype(self.dtype)
        return result

    def without_shift(self, vector: Array) -> Array:
        """Remove, in place, what adds the same to every class's score.

        A coupled loss cannot see it and ‖W‖² is least without it, so steps that way are noise.
        So are steps in inert weights.
        """
        if self.inert is not None:
            vector[: self.layout.weights] *= ~self.inert
        if self.shift_invariant:
            W, b = self.layout.split(vector)
            if not self.l1:
                self.centre_classes(W)
            if b is not None:
                self.centre_classes(b)
        return vector

    def read(self, *scalars: Array) -> list[float]:
        """0-d arrays as numbers, waiting for the device once."""
        return self.shards.backend.get(self.xp.array(scalars, np.float64)).tolist()

    def widened(self) -> Self:
        """The same objective in float64 arithmetic. X stays as it is stored."""
        shards = self.shards.map(_widen)
        return replace(self, shards=shards, dtype=np.dtype(np.float64), short=None)


def loss_and_grad(shard: Shard, loss: Loss, W: Array, b: Array | None) -> tuple[Array, ...]:
    if not len(shard):
        dW = np.zeros_like(W, arithmetic_dtype(W.dtype))
        return 0.0, dW, np.zeros_like(dW[:, 0])
    if loss.table and shard.targets.packed_classes is not None:
        return add_up(loss_and_grad(piece, loss, W, b) for piece in pieces(shard, len(W)))
    return shard.matrix.loss_and_grad(loss, shard.targets, W, b, shard.head, centring=True)


def _widen(shard: Shard) -> Revision:
    return Revision(shard.targets.converted(lambda array: array.astype(np.float64)))
