"""`gpulin check`: every kernel against float64, on the card if there is one."""

from argparse import Namespace

from gpulin.backends import cuda, select
from gpulin.backends.base import Backend
from gpulin.backends.numpy import NUMPY
from gpulin.check import run_checks


def run(arguments: Namespace) -> int:
    backend, description = _backend(select.requested(arguments.backend))
    print(f"checking {description}", flush=True)
    verdicts = []
    for result in run_checks(backend):
        verdicts.append(result.passed)
        verdict = "ok    " if result.passed else "FAILED"
        print(
            f"{verdict} {result.name}: error {result.error:.1e}, bound {result.bound:.1e}",
            flush=True,
        )
    print(f"{sum(verdicts)} of {len(verdicts)} checks passed on {backend.name}")
    return 0 if all(verdicts) else 1


def _backend(name: str) -> tuple[Backend, str]:
    if name == "numpy":
        return NUMPY, "the NumPy backend, as asked"
    try:
        backend = cuda.open_backend()
    except cuda.CudaUnavailable as reason:
        if name == "cuda":
            raise
        return NUMPY, f"the NumPy backend, and no CUDA kernel, because {reason}"
    facts = ", ".join(f"{key} {fact}" for key, fact in cuda.describe().items())
    return backend, f"the CUDA backend: {facts}"
