"""Imports run one way, and only one module knows CuPy."""

import ast
from pathlib import Path

import gpulin

TOP_DOWN = [
    *("cli", "plot", "torch", "check", "trainer", "functional", "fitting", "saving", "prediction"),
    *("solvers", "preconditioners", "objective", "cluster", "shards", "inputs", "backends"),
    *("losses", "arrays"),
]
ROOT = Path(gpulin.__file__).parent


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = [alias.name for alias in node.names] if node.module == "gpulin" else [""]
            yield from (f"{node.module}.{name}".rstrip(".") for name in names)


def test_imports_run_downwards():
    upward = []
    for path in ROOT.rglob("*.py"):
        layer = path.relative_to(ROOT).parts[0].removesuffix(".py")
        for name in set(imports(path)) if not layer.startswith("__") else ():
            package, other = [*name.split("."), ""][:2]
            if package == "gpulin" and other in TOP_DOWN[: TOP_DOWN.index(layer)]:
                upward.append(f"{path.relative_to(ROOT)} imports {name}")
    assert upward == []


def test_only_the_device_imports_cupy():
    users = {p.name for p in ROOT.rglob("*.py") if any(n.startswith("cupy") for n in imports(p))}
    assert users == {"device.py"}


def test_only_the_cluster_imports_dask():
    def uses(path):
        return any(name.startswith(("dask", "distributed")) for name in imports(path))

    assert {path.parent.name for path in ROOT.rglob("*.py") if uses(path)} == {"cluster"}


def test_inputs_know_no_backend():
    names = {name for path in (ROOT / "inputs").glob("*.py") for name in imports(path)}
    assert not any(name.startswith("gpulin.backends") for name in names)
