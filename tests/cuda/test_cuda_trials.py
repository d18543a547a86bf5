"""A kernel proves itself before its first use, and one that fails gives way."""

import warnings
from itertools import product

import pytest

from gpulin import Trainer
from gpulin.backends import reference
from gpulin.backends.cuda import trials
from gpulin.backends.cuda.backend import CudaBackend
from gpulin.backends.cuda.plan.job import ON_THE_HOST
from gpulin.backends.cuda.sources import source_of
from gpulin.backends.cuda.trials import KernelWarning
from gpulin.backends.heads import GroupHead
from gpulin.check import EVERY_LOSS, Check
from tests.cuda.support import CARDS, along, assert_exact, kernels_run, problem_of
from tests.cuda.variants import TYPES, Case, DryDevice
from tests.emulator import device as emulated
from tests.emulator.compiler import Kernel
from tests.scaling.support import assert_optimal, blobs

FEW16 = {"stored": "bfloat16", "weights": "bfloat16"}


@pytest.fixture
def untried(emulator):
    emulator.card.verdicts, emulator.card.guarded = {}, False
    return emulator


@pytest.fixture
def plant(monkeypatch):
    """Change a line of one kernel's source."""

    def planted(file, right, wrong):
        assert right in source_of(file)
        sound = emulated._kernel

        def kernel(name, expression, guarded):
            if name != file:
                return sound(name, expression, guarded)
            return Kernel(source_of(file).replace(right, wrong), expression, guarded)

        monkeypatch.setattr(emulated, "_kernel", kernel)

    return planted


def test_the_verdict_is_kept(untried):
    assert_exact(untried, problem_of("Softmax", 70, 256, 32, **FEW16))
    assert len(untried.card.launches) == 6  # twice for the trial, to compare the bits
    assert_exact(untried, problem_of("Softmax", 99, 256, 32, **FEW16))
    assert len(untried.card.launches) == 8


@pytest.mark.parametrize(
    ("wrong", "reason"),
    [("add_block(gradient[f][0], block)", "an error of"), ("no such thing", "RuntimeError")],
    ids=["wrong", "does not compile"],
)
def test_a_faulty_kernel_gives_way_with_one_warning(untried, plant, wrong, reason):
    plant("tensor_one_read.cu", "add_block(gradient[f][c], block)", wrong)
    problem = problem_of("Softmax", 70, 256, 32, **FEW16)
    with pytest.warns(KernelWarning, match=f"tensor_one_read<Softmax.*{reason}") as caught:
        assert_exact(untried, problem)
        untried.card.launches.clear()
        assert_exact(untried, problem)
    assert len(caught) == 1 and "finish_pass" not in str(caught[0].message)
    assert "tensor_one_read" not in kernels_run(untried)


def test_a_check_does_not_hide_a_faulty_kernel(untried, plant):
    plant("tensor_one_read.cu", "add_block(gradient[f][c], block)", "")
    result = Check("", reference.pass_error, (70, 256, 32), **FEW16).run(untried.backend)
    assert not result.passed and "tensor_one_read" in result.name


def test_a_kernel_is_named_once_for_all_its_shapes(untried, plant):
    plant("gather_rows.cu", "-weight : weight", "weight : weight")
    with pytest.warns(KernelWarning, match="gather_rows") as caught:
        for K in (300, 304):
            assert_exact(untried, problem_of("Hinge", 40, 16, K, stored="float64"))
    assert len(caught) == 1


@pytest.mark.parametrize("sparse", [False, True])
def test_a_fit_is_right_when_no_path_on_the_card_is(untried, plant, sparse):
    plant("finish_pass.cu", "total += batch", "total += 2 * batch")
    X, y = blobs(90, sparse=sparse)
    with pytest.warns(KernelWarning, match="finish_pass.*uses NumPy"):
        assert_optimal(Trainer("hinge", 0.1, backend="cuda").fit(X, y), X, y)


def test_a_lack_of_memory_is_no_verdict(untried, monkeypatch):
    problem = problem_of("Softmax", 9, 5, 3)
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(untried.card, "launch", lambda *_: bytearray(2**62))
        problem.solve(untried.backend)
    assert_exact(untried, problem)


JOBS = [
    *(("pass_error", {"loss": loss}) for loss in ("Hinge", "ProximalHinge", "OvaLogistic")),
    *(("pass_error", {"head": head}) for head in (GroupHead(5), 40)),
    ("pass_error", {"density": 0.2}),
    ("pass_error", {"stored": "bfloat16", "weights": "bfloat16"}),
    *(("backpropagation_error", {"loss": loss}) for loss in ("Softmax", "Hinge")),
    ("backpropagation_error", {"stored": "float16"}),
    ("score_error", {"stored": "bfloat16", "weights": "bfloat16"}),
    ("score_error", {"head": 40}),
    *((measure, {}) for measure in ("score_error", "prediction_error", "row_error")),
    *((measure, {}) for measure in ("adjoint_error", "squared_adjoint_error")),
]


@pytest.mark.parametrize("wanted", [None, ON_THE_HOST], ids=str)
@pytest.mark.parametrize(("measure", "options"), JOBS, ids=str)
def test_every_kind_of_job_passes_its_trial_and_has_a_last_resort(
    untried, measure, options, wanted
):
    options = {"loss": "Softmax"} | options
    K = 1 if isinstance(options.get("head"), GroupHead) else 52
    problem = problem_of(options.pop("loss"), 50, 24, K, **options)
    untried.limit(scratch_bytes=1 << 13 if wanted else 1 << 28)
    error = getattr(reference, measure)(along(untried, wanted), problem, problem.X)
    assert error <= problem.bound
    # A trial comes first, and launches all that the job does.
    kernels = [launch.kernel for launch in untried.card.launches]
    assert bool(untried.card.verdicts) == (wanted is None) and not (wanted and kernels)
    assert all(set(kernels) == set(v.kernels) for v in untried.card.verdicts.values())


@pytest.mark.parametrize("card", CARDS)
def test_a_miniature_launches_the_kernels_of_its_job(card):
    shapes = [(5, 54, 7), (40_000, 130, 100), (9000, 21, 1027), (3, 8, 50_001)]
    for (n, d, K), types, loss in product(shapes, TYPES[:3] + TYPES[-2:], ["Softmax", "Hinge"]):
        if K > 2000 and types[0] != "float32":
            continue
        for case in Case(card, loss, d, K, *types, n=n).on_every_path():
            device, job = case.dry_run()
            small = trials.miniature(job, case.wanted)._replace(n=1)
            with warnings.catch_warnings(action="ignore"):
                dry = DryDevice(CARDS[card])
                verdict = trials._trial(dry, case.wanted, small, EVERY_LOSS[loss], CudaBackend)
            assert {launch.kernel for launch in device.launches} <= {*verdict.kernels}, case
