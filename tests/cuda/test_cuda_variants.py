"""No variant of a kernel goes unrun, and each compiles for real cards without spilling."""

import re
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from gpulin.backends.cuda.plan import rows
from gpulin.backends.cuda.plan.job import CHOICES
from gpulin.backends.cuda.sources import source_of
from gpulin.backends.reference import off_the_kinks
from gpulin.check import EVERY_LOSS, FMAS, FUSED, TENSOR_ONE_READ
from gpulin.losses import Loss
from tests.cuda.nvrtc import compile_kernel, main_loop
from tests.cuda.support import CARDS, assert_exact, declared_kernels
from tests.cuda.variants import Case, variants_of, witnesses

BENCHMARK_SHAPES = [(54, 7, "float32"), (784, 10, "float32"), (1024, 32, "bfloat16")]
BENCHMARK_SHAPES += product([768], [100, 1000], ["bfloat16", "float32"])
BENCHMARK_SHAPES += [(8, 32768, "bfloat16")]
FLOAT32 = np.dtype(np.float32)


@pytest.mark.parametrize(
    ("card", "share"),
    [("H100", 0), ("H100", 1), *((card, None) for card in CARDS if card != "H100")],
)
def test_every_variant_is_reached_and_exact(emulator, card, share):
    """The H100's variants, in two halves, and those that only the other cards have."""
    wanted = sorted(witnesses(card).keys() - (witnesses("H100").keys() if share is None else set()))
    wanted = wanted if share is None else wanted[share::2]
    emulator.card.limits = CARDS[card]
    for case in dict.fromkeys(witnesses(card)[variant][0] for variant in wanted):
        problem = replace(case.problem(), targets=replace(case.problem().targets, cost=None))
        problem = off_the_kinks(problem)
        assert_exact(emulator, problem, bound=problem.bound, wanted=case.wanted)
    run = {variant for launch in emulator.card.launches for variant in variants_of(launch)}
    assert run.issuperset(wanted)


def test_every_kernel_has_a_variant():
    assert declared_kernels() == {variant.partition(":")[0] for variant in witnesses("H100")}


def test_every_loss_has_a_twin_and_is_checked():
    def family(base):
        return {base}.union(*map(family, base.__subclasses__()))

    ours = {loss.__name__ for loss in family(Loss) if loss.__module__.startswith("gpulin.")}
    structs = set(re.findall(r"^struct (\w+)", source_of("losses.cuh"), re.MULTILINE))
    bases = {"Loss", "ProximalLoss", "OneVsAll", "Stack"}  # a stack runs its models' own struct
    assert ours - bases == set(EVERY_LOSS) <= structs


def _row_kernel(card, loss, K, parts, in_pass=True):
    options = {"parts": parts, "padded": True, "in_pass": in_pass, "reads_more": False}
    return rows.score_rows(CARDS[card], loss, FLOAT32, K, **options).launch(1)


def _every_loss(card):
    cases = [
        Case(card, loss, d, K, n=2, wanted=wanted)
        for loss in EVERY_LOSS
        for d, K, wanted in (
            (54, 7, None), (64, 33, TENSOR_ONE_READ), (3, 50, FUSED),
            (3, 50, FMAS), (3, 60000, FMAS),
        )
    ]  # fmt: skip
    for loss in ("Softmax", "Hinge", "ProximalHinge", "CoupledQuadratic"):
        cases.append(Case(card, loss, 3, 60000, "float64", "float64", n=2))
        cases += [Case(card, loss, d, K, type, type, n=2) for d, K, type in BENCHMARK_SHAPES]
    for case in cases:
        yield from case.dry_run(like=case._replace(d=1).problem())[0].launches
    for K in (10, 300, 600, 4000, 60000):
        yield _row_kernel(card, "BestClass", K, CHOICES)


@pytest.mark.parametrize(
    ("loss", "forms", "most"), [("Softmax", (0, 1, 2, 3), 28), ("Hinge", (0, CHOICES), 15)]
)
def test_instructions_for_each_score_in_the_row_kernel(tmp_path, loss, forms, most):
    launches = [_row_kernel("H100", loss, 1000, parts) for parts in forms]
    for launch in (*launches, _row_kernel("H100", loss, 1000, 0, in_pass=False)):
        compiled = compile_kernel(launch, (9, 0))
        assert ", 32, 4, 8, " in launch.kernel  # a warp a row, and one row each time round
        assert 5 < main_loop(compiled.cubin, tmp_path) * 32 / 1000 <= most
        assert compiled.local_bytes == 0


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
