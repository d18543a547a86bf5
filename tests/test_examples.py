import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from sklearn.exceptions import ConvergenceWarning

matplotlib.use("agg")
EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        variables = runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        assert pyplot.imread(f"{name}.png").std() > 0
        return SimpleNamespace(**variables)

    monkeypatch.chdir(tmp_path)
    yield run
    pyplot.close("all")


def test_iris_has_the_textbooks_error(run):
    with pytest.warns(ConvergenceWarning, match="no finite optimum"):
        example = run("iris")
    assert example.error == pytest.approx(1 / 30)
    assert example.descent.intercept_ == pytest.approx([0.83055, 3.10272, -3.93327], abs=1e-5)
    assert example.default.report_.objective < example.descent.report_.objective


def test_the_regions_separate_the_clusters(run):
    example = run("decision_regions")
    assert example.trainer.score(example.X, example.y) == 1


def test_only_the_joint_model_learns_the_middle_wedge(run):
    example = run("three_wedges")
    assert not example.claimed.any()
    assert set(example.middle.predict(example.X)) == {"the rest"}
    assert example.joint.score(example.X, example.y) == 1


def test_suffixes_tag_unseen_words(run):
    accuracy = run("part_of_speech").accuracy
    assert accuracy["with suffixes"]["unseen words"] > accuracy["word alone"]["unseen words"] + 0.2


def test_the_tagger_reads_a_users_file(run):
    sentences = ["the\tDET\ndog\tNOUN\nwalked\tVERB\n"] * 4 + [
        "the\tDET\ndog\tNOUN\ntalked\tVERB\n"
    ]
    Path("corpus.tsv").write_text("\n".join(sentences) + "\n")
    assert run("part_of_speech", "corpus.tsv").accuracy["with suffixes"]["unseen words"] == 1


def test_the_advert_model_recovers_the_users_taste(run):
    example = run("adverts")
    np.testing.assert_allclose(example.learnt, example.TASTE, atol=0.2)
    assert example.accuracy > 2 * example.chance


def test_costs_trade_accuracy_for_fewer_missed_faults(run):
    example = run("costs")
    plain, careful = example.confusions.values()
    assert careful[2, :2].sum() < plain[2, :2].sum() / 2 and careful.trace() < plain.trace()
    assert (careful * example.COST).sum() < (plain * example.COST).sum()


def test_probes_find_the_digit_and_not_a_coin_toss(run):
    example = run("probes")
    assert len(example.probes) == 50
    assert example.auc[:10].min() > 0.95 and abs(example.auc[40:].mean() - 0.5) < 0.03
