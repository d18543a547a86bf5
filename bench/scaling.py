"""Memory and speed at scale: `python bench/scaling.py [--shrink 20] [measurement ...]`."""

import argparse
import time
import tracemalloc
import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpulin import Trainer
from gpulin.arrays import is_dask
from gpulin.backends import cuda
from gpulin.cluster.examples import DaskRows
from gpulin.fitting.problem import Problem, opened
from gpulin.shards.examples import LabelledRows

MIB = 2**20
REPEATS = 5


def blobs(n, d, K, seed=0):
    random = np.random.default_rng(seed)
    y = np.arange(n) % K
    X = random.standard_normal((n, d), np.float32)
    X += np.random.default_rng(0).standard_normal((K, d), np.float32)[y]
    return X, y


def pass_seconds(X, y, **options):
    """The median time of one softmax value and gradient, and the shards that it ran on."""
    examples = (DaskRows if is_dask(X) else LabelledRows).checked(X, y, None, None)
    checked = Trainer(**options)._options()
    with opened(checked, examples) as (backend, examples):
        problem = Problem(checked, examples, backend)
        objective, theta, times = problem.objective(1.0), problem.start(None), []
        for _ in range(REPEATS + 1):
            started = time.perf_counter()
            objective.read(objective.evaluate(theta)[0])
            times.append(time.perf_counter() - started)
    return float(np.median(times[1:])), problem.placed.shards


def peak_bytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def memory(shrink):
    (X, y), trainer = blobs(200_000 // shrink, 32, 2000), Trainer(backend="numpy", max_iter=5)
    for rows in (X, X.astype(np.float64)):
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            peak = peak_bytes(lambda rows=rows: trainer.fit(rows, y).predict(rows))
        print(f"{len(X):,} × 32 {rows.dtype}, 2,000 classes, fit and predict: {peak / MIB:.0f} MiB")


def hinge(shrink):
    (X, y), trainer = blobs(60_000 // shrink, 32, 2000), Trainer("hinge", backend="numpy")
    peak = peak_bytes(lambda: trainer.fit(X, y))
    print(f"{len(X):,} × 32, 2,000 classes, a whole hinge fit: {peak / MIB:.0f} MiB")
    print(trainer.report_)


def rows(shrink):
    n = 200_000 // shrink
    few, many = (pass_seconds(*blobs(m, 32, 100), backend="numpy")[0] for m in (n, 10 * n))
    print(f"a pass over {n:,} rows: {few:.3f} s; over {10 * n:,}: {many:.3f} s; {many / few:.1f}×")


def workers(shrink):
    import dask.array
    from distributed import Client, LocalCluster

    X, y = blobs(400_000 // shrink, 64, 1000)
    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    local["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    seconds = []
    for count in (1, 2):
        with (
            LocalCluster(n_workers=count, **local) as cluster,
            Client(cluster),
            warnings.catch_warnings(action="ignore", category=UserWarning),  # X is in the graph
        ):
            blocks = dask.array.from_array(X, (len(X) // 8, -1))
            seconds.append(pass_seconds(blocks, y, backend="numpy")[0])
    one, two = seconds
    print(f"a pass on one one-thread worker: {one:.3f} s; on two: {two:.3f} s; {one / two:.2f}×")


def streaming(shrink):
    try:
        backend = cuda.open_backend()
    except cuda.CudaUnavailable as reason:
        print(f"streaming: not measured ({reason})")
        return
    staged = backend.device.pinned(256 * MIB // shrink)
    to, times = backend.xp.empty(staged.size, np.uint8), []
    for _ in range(REPEATS + 1):
        started = time.perf_counter()
        backend.device.send(staged, to)()
        times.append(time.perf_counter() - started)
    link = staged.size / min(times)

    X, y = blobs(16 * MIB // shrink, 256, 10)
    seconds, shards = pass_seconds(X, y, backend="cuda", memory_limit=X.nbytes // 2)
    rate = sum(len(part) for part in shards.streamed) * X[0].nbytes / seconds
    print(
        f"streaming: {rate / 1e9:.1f} GB/s, {rate / link:.0%} of a pinned copy's {link / 1e9:.1f}"
    )


if __name__ == "__main__":
    measurements = {each.__name__: each for each in (memory, hinge, rows, workers, streaming)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", help=f"any of {', '.join(measurements)}; by default all"
    )
    parser.add_argument("--shrink", type=int, default=1, help="divide the number of rows by this")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(measurements):
        parser.error(f"no such measurement: {', '.join(sorted(unknown))}")
    for name in arguments.names or measurements:
        measurements[name](arguments.shrink)
