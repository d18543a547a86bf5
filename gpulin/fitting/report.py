"""What a fit did."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Iteration(NamedTuple):
    objective: float
    gap: float
    """From F to its minimum, as a fraction of F; infinite if unknown. Above `tol`, an estimate."""
    passes: float
    seconds: float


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
