"""Time `gpulin --help`, and `gpulin train` up to the start of its fit, against its reader alone.

    python bench/files.py [--megabytes 500] [--features 100]
    python bench/files.py --others

Each figure is the least of several runs in fresh processes, with the file in the page cache.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas
from sklearn.datasets import dump_svmlight_file

# What a user would write with the reader alone: its imports, and then its one call.
READERS = {
    "npz": ("import numpy", "dict(numpy.load(path))"),
    "svmlight": ("from sklearn.datasets import load_svmlight_file", "load_svmlight_file(path)"),
    "csv": ("import pandas", "pandas.read_csv(path)"),
    "parquet": ("import pandas, pyarrow.parquet", "pandas.read_parquet(path)"),
}
GPULIN = (
    "from gpulin import Trainer, cli; from gpulin.cli import train; "
    "from gpulin.cli.readers import arrow, delimited",
    "Trainer.fit = lambda *_: done(); cli.main(['train', path]); sys.exit(1)",
)
PROGRAM = """
import os, sys, time
started = time.perf_counter()
{imports}
imported, path = time.perf_counter(), sys.argv[1]
def done():
    print(imported - started, time.perf_counter() - imported, flush=True)
    os._exit(0)
kept = {work}
done()
"""
BLOCK_ENTRIES = 500_000


def write(path: Path, size: float, features: int) -> None:
    random = np.random.default_rng(0)

    def block(entries: int) -> tuple[np.ndarray, np.ndarray]:
        rows = max(entries // features, 10)
        return random.normal(size=(rows, features)), random.integers(10, size=rows)

    names = [f"x{j}" for j in range(features)]
    if path.suffix in (".npz", ".parquet"):
        X, y = block(int(size / 8))
        if path.suffix == ".npz":
            np.savez(path, X=X, y=y)
        else:
            table = dict(zip(names, X.T.copy(), strict=True)) | {"label": y}
            pandas.DataFrame(table).to_parquet(path)
        return
    X, y = block(BLOCK_ENTRIES)
    if path.suffix == ".csv":
        np.savetxt(path, np.c_[X, y], "%.6g", ",")
    else:
        dump_svmlight_file(X.round(5), y, str(path), zero_based=False)
    rows = path.read_bytes()
    with path.open("wb") as file:
        if path.suffix == ".csv":
            file.write(",".join([*names, "label\n"]).encode())
        file.writelines([rows] * max(round(size / len(rows)), 1))


def seconds(imports: str, work: str, path: Path, runs: int) -> np.ndarray:
    """Those spent on imports, and those spent after them."""
    command = [sys.executable, "-c", PROGRAM.format(imports=imports, work=work), str(path)]
    times = [subprocess.check_output(command, text=True).split()[-2:] for _ in range(runs)]
    return np.array(times, float).min(axis=0)


def help_seconds() -> float:
    started = time.perf_counter()
    subprocess.check_output([sys.executable, "-m", "gpulin", "--help"])
    return time.perf_counter() - started


def other_tables() -> Iterator[tuple[str, pandas.DataFrame]]:
    random = np.random.default_rng(0)
    for width in (2000, 20_000, 200_000):
        genes = pandas.DataFrame(random.integers(99, size=(100, width))).add_prefix("gene")
        yield f"100 rows of {width:,} columns", genes.assign(label=np.arange(100) % 3)
    n = 1_000_000
    numbers = pandas.DataFrame(random.normal(size=(n, 12)).round(4)).add_prefix("x")
    words = {f"c{k}": random.choice([f"kind {j}" for j in range(k)], n) for k in range(5, 21, 3)}
    mixed = numbers.assign(**words).mask(random.random((n, 18)) < 0.05)
    names = "user " + mixed.index.astype(str)
    yield "a million mixed rows", mixed.assign(name=names, label=random.choice(["a", "b"], n))


def time_other_tables(runs: int) -> None:
    print("| CSV | MB | Reader, s | gpulin, s |\n" + "|---" * 4 + "|")
    for name, table in other_tables():
        with tempfile.TemporaryDirectory() as folder:
            table.to_csv(path := Path(folder, "data.csv"), index=False)
            reader, own = (seconds(*code, path, runs)[1] for code in (READERS["csv"], GPULIN))
            print(f"| {name} | {path.stat().st_size / 1e6:.1f} | {reader:.2f} | {own:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--megabytes", type=float, default=500)
    parser.add_argument("--features", type=int, default=100)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--formats", nargs="+", choices=READERS, default=READERS)
    parser.add_argument("--others", action="store_true", help="time wide and mixed tables instead")
    arguments = parser.parse_args()
    if arguments.others:
        return time_other_tables(arguments.runs)
    print(f"gpulin --help: {min(help_seconds() for _ in range(arguments.runs)):.3f} s\n")
    print("| Format | MB | Reader, s | gpulin, s | Ratio | With imports: reader | gpulin | Ratio |")
    print("|---" * 8 + "|")
    for kind in arguments.formats:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"data.{kind}")
            write(path, arguments.megabytes * 1e6, arguments.features)
            row = f"| {kind} | {path.stat().st_size / 1e6:.0f} |"
            reader, own = (seconds(*code, path, arguments.runs) for code in (READERS[kind], GPULIN))
        for theirs, ours in ((reader[1], own[1]), (reader.sum(), own.sum())):
            row += f" {theirs:.2f} | {ours:.2f} | {ours / theirs:.2f} |"
        print(row, flush=True)


if __name__ == "__main__":
    main()
