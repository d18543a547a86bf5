"""The manual's Python samples run, and its links lead somewhere."""

import re
from pathlib import Path

import matplotlib
import numpy as np
import pytest

from gpulin import Trainer

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def samples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


@pytest.mark.parametrize("page", list(filter(samples, PAGES)), ids=lambda page: page.name)
def test_samples_run(page, tmp_path, monkeypatch):
    if any("import torch" in sample for sample in samples(page)):
        pytest.importorskip("torch")
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    names = {}
    for sample in samples(page):
        exec(compile(sample, page.name, "exec"), names)
    assert names.keys() & {"Trainer", "gpulin"}


@pytest.mark.parametrize(
    ("options", "classes"),
    [
        ({}, 2),
        ({"cost": [[0, 1], [9, 0]]}, 2),
        ({"cost": [[0, 1, 1], [9, 0, 9], [1, 1, 0]]}, 3),
        ({"loss": "hinge", "cost": [[0, 1], [9, 0]]}, 2),
        ({"label_features": [[1.0], [-2.0]]}, 2),
        ({"label_features": [[1.0, 0], [1, 1], [0, 2]]}, 3),
        ({"loss": "ova_logistic"}, 0),
    ],
)
def test_the_manuals_decision_rule_is_the_models(options, classes, tmp_path):
    (rule,) = (s for s in samples(ROOT / "docs" / "saved-models.md") if "def predict" in s)
    exec(rule.partition("\nassert")[0], names := {})
    X, noise = np.random.default_rng(0).normal(size=(2, 200, 3))
    y = (X + noise)[:, :classes].argmax(axis=1) if classes else X[:, :2] > noise[:, :2]
    (trainer := Trainer(**options).fit(X, y)).save(tmp_path / "model")
    assert (names["predict"](tmp_path / "model", X) == trainer.predict(X)).all()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles}
