"""Cards to plan for, and the comparison that most tests make."""

import re

import numpy as np

from gpulin.backends.cuda.backend import CudaBackend
from gpulin.backends.cuda.plan.limits import Limits
from gpulin.backends.cuda.plan.paths import nearest_path
from gpulin.backends.cuda.sources import KERNELS
from gpulin.backends.reference import BOUNDS, random_problem
from gpulin.check import EVERY_LOSS

CARDS = {
    "T4": Limits((7, 5), multiprocessors=40, threads=1024, shared_bytes=65536),
    "A100": Limits((8, 0), multiprocessors=108, threads=2048, shared_bytes=166912),
    "H100": Limits((9, 0), multiprocessors=132, threads=2048, shared_bytes=232448),
    "RTX5090": Limits((12, 0), multiprocessors=170, threads=1536, shared_bytes=101376),
}


def problem_of(loss, *shape, **options):
    return random_problem(EVERY_LOSS[loss], *shape, **options)


def along(device, wanted):
    """The device's backend, held to the path nearest the wanted one. NumPy has only one."""
    if device.name == "numpy" or wanted is None:
        return device.backend
    card = device.backend.device
    return CudaBackend(card, lambda job: nearest_path(card.limits, job, wanted))


def assert_exact(device, problem, X=None, bound=None, wanted=None):
    """The value, dW and db are float64's, in the dtypes promised. Returns them."""
    found = problem.solve(along(device, wanted), X)
    assert [part.dtype for part in found] == [np.float64, problem.dtype, problem.dtype]
    assert [part.shape for part in found] == [(), problem.W.shape, problem.W.shape[:1]]
    assert problem.error(found) <= (bound or BOUNDS[problem.X.dtype.name])
    return found


def assert_same_bits(first, second):
    assert [part.tobytes() for part in first] == [part.tobytes() for part in second]


def declared_kernels():
    sources = "".join(path.read_text("utf-8") for path in KERNELS.glob("*.cu"))
    names = set(re.findall(r"__global__ void __launch_bounds__\(.*\)\n(\w+)\(", sources))
    assert len(names) == sources.count("__global__")
    return names


def kernels_run(emulator):
    return {launch.kernel.partition("<")[0] for launch in emulator.card.launches}
