"""Multiclass linear classifiers on fused CUDA kernels, with a NumPy backend."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpulin.functional import loss_and_grad, score_loss_and_grad
    from gpulin.inputs.candidates import Candidates
    from gpulin.trainer import Trainer, load

__version__ = "0.1.0"
__all__ = ["Candidates", "Trainer", "load", "loss_and_grad", "score_loss_and_grad"]

# Imported on first use, so that `gpulin --help` does not wait for scikit-learn.
_HOMES = {
    "Candidates": "gpulin.inputs.candidates",
    "Trainer": "gpulin.trainer",
    "load": "gpulin.trainer",
    "loss_and_grad": "gpulin.functional",
    "score_loss_and_grad": "gpulin.functional",
}


def __getattr__(name: str) -> Any:
    if name in ("plot", "torch"):
        return import_module(f"gpulin.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'gpulin' has no attribute {name!r}")
    globals()[name] = getattr(import_module(_HOMES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
