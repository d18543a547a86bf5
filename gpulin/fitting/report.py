"""What a fit did."""

from dataclasses import dataclass, field

from gpulin.solvers.progress import Iteration


@dataclass(frozen=True)
class Report:
    backend: str
    converged: bool
    stop_reason: str
    objective: float
    passes: float
    """Reads of the training data; work on a part of it counts as that part."""
    seconds: float
    iterations: int
    history: list[Iteration] = field(repr=False)
