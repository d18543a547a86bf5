"""Following "Adding a loss" to the letter, in a copy of the source, gives a loss that works."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import scipy.optimize
import scipy.sparse

ROOT = Path(__file__).parents[2]
NAME = "ova_modified_huber"


def test_the_manuals_loss_works_everywhere(tmp_path):
    for folder in ("gpulin", "kernels", "tests"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pyc*"))
    section = (ROOT / "docs/architecture.md").read_text("utf-8").partition("## Adding a loss")[2]
    steps = re.findall(r"`([\w/]+\.\w+)`:\n\n```\w+\n(.*?)```", section, re.S)
    assert len(steps) == 3
    for file, code in steps:
        with (tmp_path / file).open("a", encoding="utf-8") as source:
            source.write("\n" + code)
    script = f"from tests.training.test_new_loss import use_it; use_it({str(tmp_path)!r})"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def objective(theta, X, y):
    W, b = theta[:-3].reshape(3, -1), theta[-3:]
    margins = (2 * np.eye(3)[y] - 1) * (X @ W.T + b)
    return (W**2).sum() / 2 + np.where(margins < -1, -4 * margins, (1 - margins).clip(0) ** 2).sum()


def use_it(folder):
    import gpulin
    from gpulin import Trainer, check
    from gpulin.backends import cuda
    from gpulin.cli import main
    from tests.emulator.device import EmulatedDevice
    from tests.scaling.support import blobs

    assert gpulin.__file__.startswith(folder)
    card = EmulatedDevice()
    cuda.device.open_device = lambda: card
    X, y = blobs(300)
    least = scipy.optimize.minimize(objective, np.zeros(18), (X, y)).fun

    def excess(model):
        return objective(np.r_[model.coef_.ravel(), model.intercept_], X, y) / least - 1

    for backend in ("numpy", "cuda"):
        for rows in (X, X.astype(np.float32), scipy.sparse.csr_array(X)):
            model = Trainer(NAME, backend=backend).fit(rows, y)
            assert model.report_.converged and excess(model) < 1e-4
    assert excess(Trainer(NAME, solver="sgd", max_iter=50, tol=0).fit(X, y)) < 0.05
    assert excess(Trainer(NAME, backend="numpy", memory_limit=60_000).fit(X, y)) < 1e-4
    sparse = Trainer(NAME, 0.01, l1_ratio=1).fit(X, y)
    assert sparse.report_.converged and 0 < np.count_nonzero(sparse.coef_) < sparse.coef_.size
    assert Trainer(NAME).fit_path(X, y == 1, [0.1, 1], cv=2).report_.converged

    np.savez("data.npz", X=X, y=y)
    assert not main(["train", "data.npz", "--loss", NAME, "-o", "model"])
    assert excess(gpulin.load("model")) < 1e-4
    backend = cuda.open_backend()
    checks = [each for each in check.checks(backend) if each.loss == "OvaModifiedHuber"]
    assert checks and all(each.run(backend).passed for each in checks)
