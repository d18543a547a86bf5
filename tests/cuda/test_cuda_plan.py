"""Planning at sizes too large to run here."""

import tracemalloc
from itertools import product

import numpy as np
import pytest

from gpulin.backends.cuda.plan import rows, tiles
from gpulin.backends.cuda.plan.job import Job, Method, Task
from gpulin.backends.cuda.plan.one_read import one_read
from gpulin.backends.cuda.plan.paths import paths
from gpulin.backends.cuda.plan.tensor_one_read import tensor_one_read
from gpulin.backends.reference import dtype_named
from tests.cuda.support import CARDS
from tests.cuda.variants import Case, DryDevice

H100 = CARDS["H100"]


def job_of(n, d, K, stored="float32", weights="float32", loss="Softmax"):
    types = dtype_named(stored), dtype_named(weights)
    return Job(Task.GRADIENT, n, d, K, *types, loss=loss, one_rival=loss == "Hinge")


@pytest.mark.parametrize("card", CARDS)
def test_every_plan_fits_its_card(card):
    limits, sizes = CARDS[card], sorted({int(1.3**power) for power in range(36)})
    for types in [("float64",) * 2, ("float32",) * 2, ("bfloat16",) * 2, ("bfloat16", "float32")]:
        for d, K in product(sizes, sizes[:19]):
            job = job_of(1, d, K, *types)
            for plan in filter(None, [one_read(limits, job), tensor_one_read(limits, job, 2)]):
                resident = plan.resident_blocks // limits.multiprocessors
                assert 1 <= resident <= limits.blocks_sharing(plan.shared_bytes)
                assert resident * plan.threads <= limits.threads
        for K, padded, more in product([*sizes, 32768, 131072], *[(False, True)] * 2):
            job = job_of(2**31, 8, K, *types)
            options = {"parts": 0, "padded": padded, "in_pass": True, "reads_more": more}
            launches = [rows.score_rows(limits, "Softmax", job.dtype, K, **options).launch(job.n)]
            if job.suits_tensor_cores(limits) and (shape := tiles.score_tiles(limits, job, False)):
                launches.append(tiles.tensor_scores(limits, shape, 2**20, K))
            for launch in launches:
                assert launch.shared_bytes <= limits.shared_bytes and launch.threads % 32 == 0


def test_no_cliff_at_odd_sizes():
    for d, K in product(range(1, 1100), (2, 7, 10, 11)):
        assert paths(H100, job_of(10**6, d, K)._replace(alignment=4))[0].reads_once, (d, K)


def test_the_hinge_gathers_only_when_that_pays():
    def gathers(*shape):
        return paths(H100, job_of(*shape, loss="Hinge"))[0].adjoint is Method.GATHER

    assert gathers(1_281_167, 1024, 1000) and gathers(2_000_000, 768, 100)
    assert not gathers(100_000, 5000, 5)


def test_a_few_long_rows_go_to_cublas_which_shares_out_their_features():
    assert paths(H100, job_of(100, 50_000, 100))[0].scores is Method.CUBLAS


def test_rows_too_many_for_the_bias_of_16_bit_cublas_go_elsewhere():
    def adjoints(n):
        return {path.adjoint for path in paths(H100, job_of(n, 1024, 1000, "float16", "float16"))}

    assert Method.SHORT_CUBLAS in adjoints(10**6) - adjoints(10**8)


@pytest.mark.parametrize("card", ["H100", "A100"])
@pytest.mark.parametrize("n", [300, 8191, 20_000])
@pytest.mark.parametrize(
    ("d", "K", "products"), [(1024, 32, 0), (768, 100, 1), (1024, 1000, 2), (512, 32768, 2)]
)
def test_cublas_products_with_a_bfloat16_w(card, n, d, K, products):
    for loss, most in (("Softmax", products), ("Hinge", min(products, 1))):
        device = DryDevice(CARDS[card])
        device.free = 70 << 30
        Case(card, loss, d, K, "bfloat16", "bfloat16", n=n).dry_run(device)
        assert len(device.products) == most
        assert sum(map(np.prod, device.products)) == most * n * d * (K + -K % 8)


@pytest.mark.parametrize("stored", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(("d", "K"), [(768, 100), (2048, 256), (4096, 48)])
@pytest.mark.parametrize("loss", ["Softmax", "Hinge"])
def test_no_score_reaches_memory_up_to_256_classes(loss, d, K, stored):
    for weights in {stored, "float32"}:
        path = paths(H100, job_of(10**6, d, K, stored, weights, loss))[0]
        assert path.scores is Method.TENSOR_SLOPES


@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize("loss", ["Softmax", "Hinge"])
@pytest.mark.parametrize(
    ("K", "stored", "weights"),
    [(100, "float32", "float32"), (10, "float32", "float32"), (1000, "bfloat16", "bfloat16")],
)
def test_a_small_batch_takes_four_launches(card, loss, K, stored, weights):
    device, _ = Case(card, loss, 512, K, stored, weights, n=8192).dry_run()
    assert len(device.launches) + len(device.products) <= 4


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
@pytest.mark.parametrize("loss", ["Softmax", "Hinge"])
def test_working_memory_is_under_512_mib_where_little_is_free(loss, n, d, K, stored):
    device = DryDevice(H100)
    device.free = 1 << 30
    tracemalloc.start()
    Case("H100", loss, d, K, stored, n=n).dry_run(device)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - n * d * dtype_named(stored).itemsize - 2 * 4 * K * d < 512 << 20


def test_chunks_grow_with_free_memory():
    def chunks(free):
        device = DryDevice(H100)
        device.free = free
        Case("H100", "Softmax", 8, 32768, "bfloat16", "bfloat16", n=40_000).dry_run(device)
        return sum(launch.kernel.startswith("score_rows") for launch in device.launches)

    assert [chunks(gib << 30) for gib in (1, 8, 70)] == [32, 4, 2]
