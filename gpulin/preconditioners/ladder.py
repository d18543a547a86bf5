"""Which preconditioner to use.

Nobody knows in advance how hard a problem is. So a fit starts on a cheap one, and the iterations
that it needs there show whether a dearer one would pay for itself.
"""

import math
from typing import NamedTuple

from gpulin.losses import Array
from gpulin.objective.hessian import Hessian
from gpulin.objective.objective import Objective
from gpulin.preconditioners.base import MOST_ENTRIES, Inverse, Preconditioner, Shape, Size
from gpulin.preconditioners.diagonal import Diagonal
from gpulin.preconditioners.full import Full
from gpulin.preconditioners.low_rank import LowRank
from gpulin.preconditioners.per_class import PerClass
from gpulin.preconditioners.pooled import Pooled

DIAGONAL, POOLED, PER_CLASS = Diagonal(), Pooled(), PerClass()
EXACT: tuple[Preconditioner, ...] = (Full(), LowRank())

FIRST_DIFFICULTY = 20.0
FIRST_SHARES = {DIAGONAL: 1.0, POOLED: 0.4, PER_CLASS: 0.15}
"""The iterations that each rough kind needs, over the diagonal's: as measured on embeddings."""


class Offer(NamedTuple):
    kind: Preconditioner
    seconds: float  # to build
    exact: bool


def largest_sizes(shape: Shape) -> tuple[Size, Size]:
    """Of the kinds that any shards allow, and of those that need all the rows at hand."""
    sizes = {kind: kind.size(shape) for kind in (DIAGONAL, POOLED, PER_CLASS, *EXACT)}
    fitting = [(size, kind) for kind, size in sizes.items() if size.entries <= MOST_ENTRIES]
    anywhere = max(size for size, kind in fitting if not kind.needs_all_rows)
    return anywhere, max(size for size, _ in fitting)


def offers(hessian: Hessian) -> list[Offer]:
    """The kinds that apply here, from the roughest to the cheapest exact one."""
    objective = hessian.objective
    if objective.profile.own_rows:
        return [Offer(DIAGONAL, DIAGONAL.seconds(hessian), False)]
    blocks_suffice = not objective.loss.coupled or objective.head.span > 1
    every = [
        Offer(kind, kind.seconds(hessian), kind in EXACT or (kind is PER_CLASS and blocks_suffice))
        for kind in (DIAGONAL, POOLED, PER_CLASS, *EXACT)
    ]
    usable = [offer for offer in every if offer.seconds < math.inf]
    exact = sorted((offer for offer in usable if offer.exact), key=lambda offer: offer.seconds)
    return [offer for offer in usable if not offer.exact] + exact[:1]


class Ladder:
    """Belongs to one solver. It may start with what another has built and learnt."""

    def __init__(self, earlier: "Ladder | None" = None) -> None:
        self.held: Offer | None = None
        self._inverse: Inverse | None = None
        self._objective: Objective | None = None
        self.built_at = 0.0
        self.difficulty = FIRST_DIFFICULTY
        """Conjugate-gradient iterations that a system would take with the diagonal."""
        self.shares = dict(FIRST_SHARES)
        self._measured: Preconditioner | None = None
        if earlier:
            vars(self).update(vars(earlier), shares=dict(earlier.shares))
        self.impatience = 1.0
        """How many times dearer rough kinds are taken to be, once they have let the solver down."""

    @property
    def exact(self) -> bool:
        return self.held is not None and self.held.exact

    def apply(self, vector: Array) -> Array:
        assert self._inverse is not None and self._objective is not None
        return self._objective.without_shift(self._inverse(vector))

    def build(self, offer: Offer, hessian: Hessian) -> None:
        self._inverse = None  # frees the old one's memory first
        self._inverse = offer.kind.build(hessian)
        self.held, self._objective = offer, hessian.objective
        self.built_at = hessian.objective.meter.seconds

    def best_within(self, hessian: Hessian, budget: float) -> Offer:
        """The best kind that can be built in `budget` seconds."""
        cheapest, *better = offers(hessian)
        budget *= self._distrust(hessian)
        return next((offer for offer in reversed(better) if offer.seconds <= budget), cheapest)

    def prepare_for_solve(self, hessian: Hessian) -> None:
        """Hold the kind that is expected to solve one linear system soonest."""
        objective, distrust = hessian.objective, self._distrust(hessian)

        def total(offer: Offer) -> float:
            iterations = (
                2 if offer.exact else 1 + distrust * self.difficulty * self.shares[offer.kind]
            )
            each = hessian.product_seconds + offer.kind.apply_seconds(hessian)
            # A rough one still serves after the curvature has changed a little.
            return offer.seconds / (1 if offer.exact else 3) + iterations * each

        offer = min(offers(hessian), key=total)
        same = self.held is not None and self.held.kind is offer.kind
        age = objective.meter.seconds - self.built_at
        fresh = 0 <= age < (0.5 if offer.exact else 1.5) * offer.seconds
        # Under L1 the ridge changes at every step, by orders of magnitude.
        if not (same and fresh) or objective.l1:
            self.build(offer, hessian)

    def _distrust(self, hessian: Hessian) -> float:
        """A far outlier ties its classes together so tightly that only an exact kind copes."""
        return self.impatience * min(max(hessian.objective.profile.outlier_ratio / 100, 1), 30)

    def learn(self, iterations: int) -> None:
        """Note how many iterations a solve took with the kind in hand."""
        assert self.held is not None
        kind = self.held.kind
        if self.held.exact:
            return
        if self._measured is not None and self._measured is not kind:
            # Problems drift, so a comparison only ever counts in favour of the better kind.
            counts = {
                self._measured: self.difficulty * self.shares[self._measured],
                kind: iterations,
            }
            rougher, better = sorted(counts, key=list(self.shares).index)
            seen = self.shares[rougher] * counts[better] / counts[rougher]
            self.shares[better] = max(min(self.shares[better], seen), 0.01)
        self.difficulty, self._measured = iterations / self.shares[kind], kind
