"""Every variant of a kernel that planning can choose, found by sweeping it, each with a witness."""

import re
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
import scipy.sparse

from gpulin.backends.cuda.backend import CudaBackend
from gpulin.backends.cuda.plan.job import ON_THE_HOST, Path
from gpulin.backends.cuda.plan.paths import nearest_path, paths
from gpulin.backends.reference import KnownPass, dtype_named
from gpulin.check import EVERY_LOSS
from gpulin.losses import Targets
from tests.cuda.support import CARDS, problem_of
from tests.emulator import DeviceArray, EmulatedDevice

TYPES = [(stored, "float32") for stored in ("float32", "float16", "bfloat16", "float64")]
TYPES += [("float64", "float64"), ("float32", "float64"), ("bfloat16", "float64")]
TYPES += [("float16", "float16"), ("bfloat16", "bfloat16")]
FEATURES = (3, 16, 54, 130, 400, 784, 1024, 2500, 5000)
CLASSES = (2, 7, 16, 32, 60, 128, 200, 300, 600, 2000, 4000, 8000, 16000, 30000, 60000)


class DryDevice(EmulatedDevice):
    """Notes launches and products, and runs none."""

    def __init__(self, limits):
        super().__init__()
        self.limits = limits

    def launch(self, launch, *arguments):
        self.launches.append(launch)

    def gemm(self, sizes, *arguments):
        self.products.append(sizes)


class Case(NamedTuple):
    card: str
    loss: str
    d: int
    K: int
    stored: str = "float32"
    weights: str = "float32"
    index: str | None = None  # the type of CSR indices; None for dense X
    n: int = 19
    wanted: Path | None = None

    def _stored(self, X):
        if not self.index:
            return X
        X = scipy.sparse.csr_array(X)
        X.indices, X.indptr = X.indices.astype(self.index), X.indptr.astype(self.index)
        return X

    def problem(self):
        problem = problem_of(self.loss, self.n, self.d, self.K, self.stored, weights=self.weights)
        return KnownPass(
            problem.loss, self._stored(problem.X), problem.targets, problem.W, problem.b
        )

    def dry_run(self, card=None, like=None):
        """The device after a pass that ran nothing, and the pass's job. Of the arrays, only the
        sizes are real; `like` gives the targets that the loss reads."""
        card, jobs = card or DryDevice(CARDS[self.card]), []

        def choose(job):
            jobs.append(job)
            return nearest_path(card.limits, job, self.wanted)

        X = (np.ones if self.index else np.empty)((self.n, self.d), dtype_named(self.stored))
        W = DeviceArray(np.zeros((self.K, self.d), dtype_named(self.weights)))
        backend = CudaBackend(card, choose)
        targets = like.targets_on(backend) if like else Targets(DeviceArray(np.zeros(self.n, int)))
        matrix = backend.matrix(self._stored(X) if self.index else DeviceArray(X))
        matrix.loss_and_grad(EVERY_LOSS[self.loss], targets, W, None)
        return card, jobs[0]

    def on_every_path(self):
        every = paths(CARDS[self.card], self.dry_run()[1])
        return [self._replace(wanted=path) for path in every if path != ON_THE_HOST]


def variants_of(launch):
    """The template arguments that select different code; mere sizes and the loss are left out."""
    name, *arguments = re.findall(r"\w+", launch.kernel.replace("WithCosts<", ""))
    if name == "one_read":
        _, stored, weights, dtype, K, _, lanes, warps, rows, *_ = arguments
        shape = f"{lanes} lanes, {'one warp' if warps == '1' else 'warps'}, {rows} rows"
        parts = [f"{stored} by {weights}", f"{shape}, {dtype}", f"rounds {int(K) > 12}"]
    elif name == "tensor_one_read":
        _, stored, weights, _, _, _, _, warps, _, _, parked, copy, *_ = arguments
        parts = [f"{warps} feature warps", f"{stored}, copies of {copy}"]
        parts += [f"{stored} by {weights}, parked {parked}"]
    elif name in ("tensor_slopes", "tensor_product"):
        adjoint, stored, _, count, row_blocks, _, depth, copy, _ = arguments[-9:]
        parts = [f"by {count} parts", f"depth {depth}", f"copies of {copy}"]
        parts = [f"adjoint {adjoint}, {stored}, {part}" for part in parts]
        parts += [f"{row_blocks} row blocks, to {arguments[1:3]}"] * (name == "tensor_slopes")
    elif name == "score_rows":
        _, dtype, out, count, _, team, width, packets, _ = arguments
        parts = [f"{dtype} to {count} {out}", f"{dtype}, team {team}, width {width}"]
        parts += ["most packets"] * (packets == "16")
    else:
        parts = [", ".join(arguments[1:-1] if name == "long_rows" else arguments)]
    return [f"{name}: {part}" for part in parts]


def _cases(card):
    for K, d, (stored, weights) in product(CLASSES, FEATURES, TYPES):
        if K * d <= 200_000 and (K < 1000 or d == 3):
            n = 19 if K < 1000 else 3
            for loss in ("Softmax", "Hinge")[: 1 + (d in (3, 16) and K in (60, 200, 300, 60000))]:
                yield from Case(card, loss, d, K, stored, weights, n=n).on_every_path()
    for K, index, stored, dtype in product(
        (1, 4, 50), ("int32", "int64"), *[("float32", "float64")] * 2
    ):
        yield Case(card, "OvaLogistic", 9, K, stored, dtype, index, n=3)


@cache
def witnesses(card):
    """For each variant on this card, a small case that launches it, and that launch."""
    found = {}
    for case in _cases(card):
        for launch in case.dry_run()[0].launches:
            for variant in variants_of(launch):
                found.setdefault(variant, (case, launch))
    return found
