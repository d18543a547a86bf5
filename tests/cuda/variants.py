"""Every variant of a kernel that planning can choose, found by sweeping it, each with a witness."""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
import scipy.sparse

from gpulin.backends.cuda.backend import CudaBackend
from gpulin.check import EVERY_LOSS, Problem, dtype_named, tensor_cores
from gpulin.losses import Targets
from tests.cuda.support import CARDS, problem_of
from tests.emulator import EmulatedDevice

TYPES = [(stored, "float32") for stored in ("float32", "float16", "bfloat16", "float64")]
TYPES += [("float64", "float64"), ("float32", "float64"), ("bfloat16", "float64")]
FEATURES = (3, 16, 54, 130, 400, 784, 1024, 2500, 5000)
CLASSES = (2, 7, 16, 32, 60, 128, 300, 600, 4000, 60000)


class Case(NamedTuple):
    card: str
    loss: str
    d: int
    K: int
    stored: str = "float32"
    dtype: str = "float32"
    index: str | None = None  # the type of CSR indices; None for dense X
    opt_in: bool = False
    n: int = 19

    def device(self, card):
        # On a card this small the hinge gathers its violators, and few rows count as many.
        card.limits = CARDS[self.card]._replace(
            multiprocessors=1, scratch_bytes=1 << (14 if self.loss == "Hinge" else 28)
        )
        return card

    def converted(self, problem):
        X = problem.X.astype(dtype_named(self.stored))
        if self.index:
            X = scipy.sparse.csr_array(X)
            X.indices, X.indptr = X.indices.astype(self.index), X.indptr.astype(self.index)
        targets = problem.targets.converted(lambda array: array.astype(self.dtype))
        return Problem(
            problem.loss, X, targets, problem.W.astype(self.dtype), problem.b.astype(self.dtype)
        )

    def problem(self):
        return self.converted(problem_of(self.loss, self.n, self.d, self.K, stored=self.stored))

    def launches(self):
        """What a pass would launch, without running it."""
        card = self.device(DryDevice())
        X, W = np.ones((self.n, self.d), np.float32), np.zeros((self.K, self.d), self.dtype)
        targets = Targets(np.zeros(self.n, int))
        with tensor_cores(self.opt_in):
            self.converted(Problem(EVERY_LOSS[self.loss], X, targets, W, W[:, 0])).solve(
                CudaBackend(card)
            )
        return card.launches


class DryDevice(EmulatedDevice):
    def launch(self, launch, *arguments):
        self.launches.append(launch)

    def gemm(self, *arguments):
        pass


def variants_of(launch):
    """The template arguments that select different code; mere sizes and the loss are left out."""
    name, _, arguments = launch.kernel.removesuffix(">").partition("<")
    arguments = arguments.split(", ")
    if name == "one_read":
        _, stored, dtype, K, _, lanes, warps, rows, *_ = arguments
        shape = f"{lanes} lanes, {'one warp' if warps == '1' else 'warps'}, {rows} rows"
        rounds = "rounds" if int(K) > 12 else "one round"
        return [f"{name}: {part}" for part in (f"{stored} to {dtype}", f"{shape}, {dtype}", rounds)]
    if name == "tensor_one_read":
        _, stored, _, _, warps, _, _, parked, copy, *_ = arguments
        parts = (f"{warps} feature warps", f"parked {parked}", f"copies of {copy}")
        return [f"{name}: {stored}, {part}" for part in parts]
    if name == "tensor_product":
        return [f"{name}: adjoint {arguments[0]}, copies of {arguments[2]}"]
    return [f"{name}: {', '.join(arguments[1:] if name == 'score_rows' else arguments)}"]


def _cases(card):
    for K, d, (stored, dtype) in product(CLASSES, FEATURES, TYPES):
        if K * d <= 200_000:
            yield Case(card, "Softmax", d, K, stored, dtype)
            if dtype == "float32":
                yield Case(card, "Softmax", d, K, stored, dtype, opt_in=True)
            if d in (3, 16) and K > 100:
                yield Case(card, "Hinge", d, K, stored, dtype)
    for K, index, stored, dtype in product(
        (1, 4), ("int32", "int64"), *[("float32", "float64")] * 2
    ):
        yield Case(card, "OvaLogistic", 9, K, stored, dtype, index)
    for d in (260, 261):
        yield Case(card, "Softmax", d, 128, opt_in=True, n=270)
    for stored, dtype in TYPES:
        yield Case(card, "Softmax", 3, 50, stored, dtype, n=20_000)  # sums in two levels


@cache
def witnesses(card):
    """For each variant on this card, a small case that launches it, and that launch."""
    found = {}
    for case in _cases(card):
        for launch in case.launches():
            for variant in variants_of(launch):
                found.setdefault(variant, (case, launch))
    return found
