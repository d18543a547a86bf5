"""No variant of a kernel goes unrun, and each compiles for real cards without spilling."""

import re

import numpy as np
import pytest

from gpulin.backends.cuda.plan import rows
from gpulin.backends.cuda.sources import source_of
from gpulin.check import BOUNDS, EVERY_LOSS, tensor_cores
from gpulin.losses import Loss
from tests.cuda.nvrtc import compile_kernel
from tests.cuda.support import CARDS, assert_exact, declared_kernels
from tests.cuda.variants import Case, variants_of, witnesses

BENCHMARK_SHAPES = [(54, 7, "float32"), (784, 10, "float32"), (1024, 32, "bfloat16")]


@pytest.mark.parametrize("card", CARDS)
def test_every_variant_is_reached_and_exact(emulator, card):
    """The H100's variants, and those that only the other cards have."""
    wanted = witnesses(card).keys() - (set() if card == "H100" else witnesses("H100").keys())
    for case in dict.fromkeys(witnesses(card)[variant][0] for variant in sorted(wanted)):
        case.device(emulator.card)
        with tensor_cores(case.opt_in):
            bound = BOUNDS[
                case.stored if "16" in case.stored and case.dtype == "float32" else case.dtype
            ]
            assert_exact(emulator, case.problem(), bound=bound)
    assert wanted <= {
        variant for launch in emulator.card.launches for variant in variants_of(launch)
    }


def test_every_kernel_has_a_variant():
    assert declared_kernels() == {variant.partition(":")[0] for variant in witnesses("H100")}


def test_every_loss_has_a_twin_and_is_checked():
    def family(base):
        return {base}.union(*map(family, base.__subclasses__()))

    ours = {loss.__name__ for loss in family(Loss) if loss.__module__.startswith("gpulin.")}
    structs = set(re.findall(r"^struct (\w+)", source_of("losses.cuh"), re.MULTILINE))
    bases = {"Loss", "SmoothLoss", "ProximalLoss", "KinkedLoss", "OneVsAll"}
    assert ours - bases == set(EVERY_LOSS) <= structs


def _every_loss(card):
    for loss in EVERY_LOSS:
        for d, K, opt_in in ((54, 7, False), (64, 33, True), (3, 50, False), (3, 60000, False)):
            yield from Case(card, loss, d, K, opt_in=opt_in).launches()
    for loss in ("Softmax", "Hinge", "ProximalHinge", "CoupledQuadratic"):
        yield from Case(card, loss, 3, 60000, "float64", "float64").launches()
        for d, K, stored in BENCHMARK_SHAPES:
            yield from Case(card, loss, d, K, stored, opt_in=True).launches()
    for K in (10, 300, 600, 4000, 60000):
        types = np.dtype(np.float32), np.dtype(np.int64)
        yield rows.score_rows(CARDS[card], "BestClass", *types, 1, K, False)[0]


@pytest.mark.parametrize("group", ["variants", "losses"])
@pytest.mark.parametrize("card", CARDS)
def test_nvrtc_compiles_without_spills(card, group):
    if group == "variants":
        launches = [launch for _, launch in witnesses(card).values()]
    else:
        launches = _every_loss(card)
    spilled = {}
    for kernel, launch in {launch.kernel: launch for launch in launches}.items():
        compiled = compile_kernel(launch, CARDS[card].capability)
        assert compiled.registers * launch.threads <= 65536
        if compiled.local_bytes:
            spilled[kernel] = compiled.local_bytes
    assert spilled == {}
