"""Each loss once, in NumPy."""

from gpulin.losses.base import Array, KinkedLoss, Loss, ProximalLoss, SmoothLoss, Targets
from gpulin.losses.hinge import Hinge, Perceptron
from gpulin.losses.one_vs_all import OvaHinge, OvaLogistic, OvaPerceptron, OvaSquaredHinge
from gpulin.losses.softmax import Softmax

__all__ = [
    "LOSSES",
    "Array",
    "KinkedLoss",
    "Loss",
    "ProximalLoss",
    "SmoothLoss",
    "Targets",
    "loss_named",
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
