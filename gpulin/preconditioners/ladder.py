"""Which preconditioner to use, and when to rebuild it.

Nobody knows in advance how hard a problem is. A fit starts on a cheap preconditioner, and buys a
better one once its passes have cost about as much. So it never spends much more than the right
choice would have.
"""


from gpulin.losses import Array
from gpulin.objective.hessian import Hessian
from gpulin.objective.objective import Objective
from gpulin.preconditioners.base import Inverse, Preconditioner
from gpulin.preconditioners.blocks import Blocks
from gpulin.preconditioners.diagonal import Diagonal
from gpulin.preconditioners.full import Full
from gpulin.preconditioners.low_rank import LowRank
from gpulin.preconditioners.pooled import Pooled

ROUGH: tuple[Preconditioner, ...] = (Blocks(), Pooled())
EXACT: tuple[Preconditioner, ...] = (Full(), LowRank())
OPENING_PASSES = 12
"""What the first preconditioner may cost: no fit is much shorter than this."""


class Ladder:
    def __init__(self) -> None:
        self.inverse: Inverse | None = None
        self.kind: Preconditioner = Diagonal()
        self.built_at = 0.0

    def best(self, hessian: Hessian, budget: float) -> tuple[Preconditioner, float]:
        """The best kind that costs at most `budget` seconds, and its cost."""
        exact = sorted(((kind, kind.seconds(hessian)) for kind in EXACT), key=lambda k: k[1])
        rough = [(kind, kind.seconds(hessian)) for kind in ROUGH]
        if not hessian.objective.loss.coupled and rough[0][1] < exact[0][1]:
            exact = []
        for kind, seconds in [*exact, *rough]:
            if seconds <= budget:
                return kind, seconds
        return Diagonal(), Diagonal().seconds(hessian)

    def since_built(self, objective: Objective) -> float:
        return objective.meter.seconds - self.built_at

    def opening(self, objective: Objective) -> float:
        return OPENING_PASSES * (objective.pass_seconds + 40 * objective.rates.call)

    def build(self, kind: Preconditioner, hessian: Hessian, free: Array | None = None) -> None:
        objective = hessian.objective
        self.inverse = None  # frees the old one's memory first
        inverse = kind.build(hessian, free)
        self.kind, self.built_at = kind, objective.meter.seconds
        if free is None:
            self.inverse = lambda vector: objective.without_shift(inverse(vector))
        else:
            self.inverse = lambda vector: objective.without_shift(inverse(vector)) * free

    def budget(self, objective: Objective, thorough: bool) -> float:
        return max(
            self.opening(objective), T["share"] * objective.meter.seconds, T["floor"] * thorough
        )


T = dict(share=1.0, floor=3e-3)
