"""`gpulin info`: without a model, which backend would run, and why."""

import platform
from argparse import Namespace
from importlib.metadata import PackageNotFoundError, version

from gpulin import __version__
from gpulin.backends import cuda, select

REQUIRED = ("numpy", "scipy", "scikit-learn", "safetensors")
EXTRAS = {"pandas": "tables", "pyarrow": "tables", "matplotlib": "plot", "dask": "dask"}


def run(arguments: Namespace) -> int:
    if arguments.model:
        from gpulin.cli.describe import describe

        describe(arguments.model, arguments.top)
        return 0
    card, requested = cuda.describe(), select.requested("auto")
    reason = card.pop("unavailable", None)
    if requested == "numpy":
        backend = "numpy, because GPULIN_BACKEND says so"
    elif reason and requested == "cuda":
        backend = f"none, because GPULIN_BACKEND asks for cuda but {reason}"
    elif reason:
        backend = f"numpy, because {reason}"
    elif requested == "cuda":
        backend = "cuda, because GPULIN_BACKEND says so"
    else:
        backend = "cuda, or numpy for a job too small to gain from the card"
    facts = {"backend": backend, **card, "gpulin": __version__, "python": platform.python_version()}
    for package in (*REQUIRED, *EXTRAS):
        try:
            facts[package] = version(package)
        except PackageNotFoundError:
            facts[package] = f'not installed (pip install ".[{EXTRAS[package]}]")'
    for name, fact in facts.items():
        print(f"{name}: {fact}")
    return 0
