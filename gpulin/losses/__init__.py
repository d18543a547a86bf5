"""Each loss once, in NumPy."""

from collections.abc import Callable

from gpulin.losses.base import Array, Loss, ProximalLoss, Targets
from gpulin.losses.hinge import Hinge, Perceptron
from gpulin.losses.one_vs_all import OvaHinge, OvaLogistic, OvaPerceptron, OvaSquaredHinge
from gpulin.losses.softmax import Softmax

__all__ = [
    "LOSSES",
    "Array",
    "Loss",
    "ProximalLoss",
    "Targets",
    "loss_named",
    "names_of",
    "require_cost_applies",
]

LOSSES: dict[str, Loss] = {
    "softmax": Softmax(),
    "hinge": Hinge(),
    "perceptron": Perceptron(),
    "ova_logistic": OvaLogistic(),
    "ova_hinge": OvaHinge(),
    "ova_squared_hinge": OvaSquaredHinge(),
    "ova_perceptron": OvaPerceptron(),
}


def loss_named(name: str) -> Loss:
    if not isinstance(name, str) or name not in LOSSES:
        raise ValueError(f"loss must be one of {', '.join(LOSSES)}; got {name!r}")
    return LOSSES[name]


def names_of(able: Callable[[Loss], object]) -> str:
    """The losses that can do something, for a message."""
    *most, last = (name for name, loss in LOSSES.items() if able(loss))
    return f"{', '.join(most)} or {last}" if most else last


def require_cost_applies(name: str, cost: object) -> None:
    if cost is not None and not loss_named(name).cost_sets:
        raise ValueError(f"cost applies to {names_of(lambda loss: loss.cost_sets)}, not {name!r}")
