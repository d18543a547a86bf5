"""Planning at sizes too large to run here."""

import tracemalloc
from itertools import product

import numpy as np
import pytest

from gpulin.backends.cuda.dense import DenseMatrix
from gpulin.backends.cuda.plan import rows
from gpulin.backends.cuda.plan.one_read import one_read
from gpulin.backends.cuda.plan.products import gathers_hinge
from gpulin.backends.cuda.plan.tensor_one_read import tensor_one_read
from gpulin.check import EVERY_LOSS, dtype_named, tensor_cores
from gpulin.losses import Targets
from tests.cuda.support import CARDS
from tests.cuda.variants import DryDevice
from tests.emulator import DeviceArray

H100, FLOAT32 = CARDS["H100"], np.dtype(np.float32)


@pytest.mark.parametrize("card", CARDS)
def test_every_plan_fits_its_card(card):
    limits, sizes = CARDS[card], sorted({int(1.3**power) for power in range(36)})
    for stored in map(dtype_named, ("float64", "float32", "bfloat16")):
        dtype = np.result_type(stored, np.float32)
        for d, K in product(sizes, sizes[:19]):
            plans = [one_read(limits, "Softmax", stored, dtype, d, K)]
            plans.append(dtype == FLOAT32 and tensor_one_read(limits, "Softmax", stored, d, K, 4))
            for plan in filter(None, plans):
                resident = plan.resident_blocks // limits.multiprocessors
                assert 1 <= resident <= limits.blocks_sharing(plan.shared_bytes)
                assert resident * plan.threads <= limits.threads
        for K, has_table in product([*sizes, 131072], (False, True)):
            launch, _ = rows.score_rows(limits, "Softmax", dtype, dtype, 2**31, K, has_table)
            assert launch.shared_bytes <= limits.shared_bytes and launch.threads % 32 == 0


def test_no_cliff_at_odd_sizes():
    for d, K in product(range(1, 1100), (2, 7, 10, 11)):
        assert one_read(H100, "Softmax", FLOAT32, FLOAT32, d, K), (d, K)


def test_the_hinge_gathers_only_when_that_pays():
    assert gathers_hinge(H100, 1_281_167, 1024, 1000, FLOAT32)
    assert gathers_hinge(H100, 2_000_000, 768, 100, FLOAT32)
    assert not gathers_hinge(H100, 8192, 512, 100, FLOAT32)


@pytest.mark.parametrize("opt_in", [False, True])
@pytest.mark.parametrize(
    ("n", "d", "K", "stored"),
    [
        (400_000, 1024, 32, "bfloat16"),
        (200_000, 768, 100, "float16"),
        (200_000, 768, 100, "float32"),
        (100_000, 1024, 1000, "bfloat16"),
        (100_000, 1024, 1000, "float32"),
        (3000, 512, 32768, "bfloat16"),
    ],
)
def test_working_memory_is_under_512_mib(n, d, K, stored, opt_in):
    card = DryDevice()
    card.limits = H100
    X, W = np.zeros((n, d), dtype_named(stored)), np.zeros((K, d), np.float32)
    matrix, targets = DenseMatrix(card, DeviceArray(X)), Targets(DeviceArray(np.zeros(n, int)))
    tracemalloc.start()
    with tensor_cores(opt_in):
        matrix.loss_and_grad(EVERY_LOSS["Softmax"], targets, DeviceArray(W), None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - W.nbytes < 512 << 20
