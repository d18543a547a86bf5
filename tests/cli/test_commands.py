import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file, load_iris
from sklearn.model_selection import StratifiedGroupKFold

import gpulin
from gpulin import Trainer
from gpulin.check import CheckResult
from gpulin.cli import arguments
from gpulin.losses import LOSSES

ROOT = Path(gpulin.__file__).parents[1]
IRIS = load_iris()
X, y = IRIS.data, IRIS.target_names[IRIS.target]


@pytest.fixture(autouse=True)
def iris(folder):
    rows = [f"{','.join(map(str, row))},{label}\n" for row, label in zip(X, y, strict=True)]
    Path("iris.csv").write_text("a,b,c,d,species\n" + "".join(rows))


@pytest.mark.parametrize("loss", LOSSES)
def test_every_loss_gives_the_librarys_model(loss, run):
    assert loss in arguments.LOSS
    output = run(f"train iris.csv --loss {loss} -C 3 --cv 2 --test iris.csv -o model").out
    expected = Trainer(loss, 3).fit(X, y)
    np.testing.assert_array_equal(gpulin.load("model").coef_, expected.coef_)
    assert f"test accuracy: {expected.score(X, y):.2%}" in output and "cross-validation" in output
    assert run("predict model iris.csv").out.split() == expected.predict(X).tolist()


def test_options_reach_the_trainer(run):
    Path("costs").write_text("0,1,2\n3,0,4\n5,6,0\n")
    run(
        "train iris.csv -o model --cost costs --class-weight setosa=2 --no-intercept --solver sgd "
        "--max-iter 2 --tol 0 --batch-size 8 --learning-rate 0.1 --average --seed 5 --weights d"
    )
    saved = gpulin.load("model")
    expected = Trainer(
        cost=[[0, 1, 2], [3, 0, 4], [5, 6, 0]],
        class_weight={"setosa": 2},
        fit_intercept=False,
        solver="sgd",
        max_iter=2,
        tol=0,
        batch_size=8,
        learning_rate=0.1,
        average=True,
        random_state=5,
    ).fit(X[:, :3], y, X[:, 3])
    np.testing.assert_equal(saved.get_params(), expected.get_params())
    np.testing.assert_array_equal(saved.coef_, expected.coef_)
    assert saved.feature_names_in_.tolist() == ["a", "b", "c"]


@pytest.mark.parametrize("scoring", ["--cv 3", "--validation iris.csv"])
def test_a_sweep_keeps_the_best_C(scoring, run):
    output = run(f"train iris.csv --sweep 1e-4 10 {scoring} -o model")
    assert "best C: 10\n" in output.out and gpulin.load("model").C_ == 10
    assert (
        output.err == "gpulin: warning: the best C, 10, is at the edge of Cs; try larger values\n"
    )


@pytest.mark.parametrize("scoring", [None, "accuracy", "neg_log_loss"])
def test_C_is_chosen_as_in_python_with_groups_and_a_scorer(run, scoring):
    groups = [f"plot {row % 7}" for row in range(150)]
    lines = Path("iris.csv").read_text().splitlines()
    Path("plots.csv").write_text(
        "\n".join(map(",".join, zip(["Plot", *groups], lines, strict=True)))
    )
    output = run(
        "train plots.csv -C auto --groups plot -o model" + f" --scoring {scoring}" * bool(scoring)
    )
    assert "4 features" in output.out and f"cross-validation {scoring or 'loss'} " in output.out
    folds = StratifiedGroupKFold(5, shuffle=True, random_state=0)
    expected = Trainer(C="auto", cv=folds, scoring=scoring).fit(X, y, groups=groups)
    np.testing.assert_array_equal(gpulin.load("model").path_.scores, expected.path_.scores)
    assert len(run("predict model plots.csv").out.splitlines()) == 150


@pytest.mark.parametrize(
    "options", ["", "--cv 2", "--loss ova_hinge --sweep 1 10 --validation tags"]
)
def test_several_labels_in_a_row(run, options):
    rows = ["1,3 1:1 2:1", "1 1:1", "3 2:1", "7 3:1", " 4:1", "3,7 2:1 3:1"]
    Path("tags").write_text("\n".join(rows * 10))
    output = run(f"train tags --test tags -o model {options}").out
    assert "60 rows, 4 features, 3 labels" in output and "test accuracy: 100.00%" in output
    labels = [row.partition(" ")[0] for row in rows * 10]
    assert run("predict model tags").out.splitlines() == labels
    first = run("predict model tags --top-k 2").out.splitlines()[0]
    assert sorted(first.split("\t")) == ["1", "3"]
    Path("later").write_text("1,9 1:1\n1 1:1\n")
    assert "50.00% (1 of 2)" in run("predict model later --target label").err
    assert "which need --loss ova_" in run("train tags --loss softmax", 1).err


def test_probabilities_and_top_k_with_columns_in_another_order(run):
    run("train iris.csv -o model")
    Path("new.csv").write_text("d,note,c,b,a\n1.6,x,4.9,3,6\n")
    P = Trainer().fit(X, y).predict_proba([[6, 3, 4.9, 1.6]])[0]
    label, *fields = run("predict model new.csv --proba").out.split("\t")
    assert label == "versicolor" and list(map(float, fields)) == pytest.approx(P, rel=1e-5)
    fields = run("predict model new.csv --proba --top-k 2").out.split("\t")
    assert fields[:2] == ["versicolor", "virginica"]
    assert list(map(float, fields[2:])) == pytest.approx(P[1:], rel=1e-5)


def test_the_first_index_of_svmlight_is_remembered(run):
    dump_svmlight_file(X, IRIS.target, "train", zero_based=True)
    later = X * [0, 1, 1, 0]  # neither the first feature nor the last
    dump_svmlight_file(later, IRIS.target, "later", zero_based=True)
    run("train train -o model")
    expected = Trainer().fit(X, IRIS.target).predict(later)
    assert run("predict model later").out.split() == list(map(str, expected))


def test_labels_stay_on_one_line_and_stay_text(run):
    labels = ["007", "-1", "+", "é", "a\nb\tc", "=1+1", "@SUM(A1)"]
    np.savez("data.npz", X=np.eye(7), y=labels)
    run("train data.npz -o model")
    output = run("predict model data.npz")
    assert output.out.splitlines() == [*labels[:4], r"a\nb\tc", "'=1+1", "'@SUM(A1)"]
    assert "--verbatim" in output.err
    assert run("predict model data.npz --verbatim").out.splitlines()[5:] == labels[5:]


def test_a_test_label_that_training_lacked_is_wrong(run):
    Path("train.csv").write_text("x,y\n0,1\n9,2\n")
    Path("test.csv").write_text("x,y\n0,1\n9,other\n")
    output = run("train train.csv --test test.csv -o model")
    assert "50.00% (1 of 2)" in output.out and "'other'" in output.err
    assert "accuracy: 50.00%" in run("predict model test.csv --target y").err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train absent.csv", "absent.csv: No such file"),
        ("train iris.csv --target specie", "'specie' is not a column"),
        ("train iris.csv -C -1", "C must be positive"),
        ("train iris.csv -o absent/model", "absent.model: No such file"),
        ("train iris.csv -o iris.csv", "would overwrite the input"),
        ("train iris.csv --test absent.csv", "absent.csv: No such file"),
        ("train iris.csv --class-weight rose=2", "'rose=2' is not LABEL=WEIGHT.*'setosa'"),
        ("train iris.csv --sweep -C 2", "leave out -C"),
        ("predict iris.csv iris.csv", "iris.csv is damaged, or gpulin did not write it"),
    ],
)
def test_an_error_is_one_line_and_comes_before_the_fit(command, message, run):
    output = run(command, status=1)
    assert re.fullmatch(f"gpulin: error: .*{message}.*\n", output.err) and not output.out


def test_a_wrong_option_is_one_line(run):
    assert re.fullmatch(".*invalid choice: 'svm'.*\n", run("train iris.csv --loss svm", 2).err)


def test_ctrl_c_saves_the_best_model_so_far(run, monkeypatch):
    @contextmanager
    def feedback(*_):
        def watch(progress):
            if len(progress.history) == 3:
                raise KeyboardInterrupt

        yield watch

    monkeypatch.setattr("gpulin.fitting.fit.feedback", feedback)
    assert "unconverged" in run("train iris.csv -o model", status=130).err
    report = gpulin.load("model").report_
    assert not report.converged and report.stop_reason == "interrupted"
    assert len(run("predict model iris.csv").out.split()) == len(X)


@pytest.mark.skipif(os.name == "nt", reason="Windows reports a closed pipe as another error")
def test_a_closed_pipe_is_silent(run):
    run("train iris.csv -o model")
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "gpulin", "predict", "model", "iris.csv"]
    ended = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (ended.returncode, ended.stderr) == (141, b"")


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "gpulin", "train", "--help"]
    ended = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--target" in ended.stdout and "argparse" in ended.stderr and "numpy" not in ended.stderr


def test_info_says_why(run, emulator, monkeypatch):
    assert run("info").out.startswith("backend: cuda")
    monkeypatch.setenv("GPULIN_BACKEND", "numpy")
    assert run("info").out.startswith("backend: numpy, because GPULIN_BACKEND")


def test_check_fails_if_any_kernel_does(run, emulator, monkeypatch):
    results = [CheckResult("good", 0, 1), CheckResult("bad", np.nan, 1)]
    monkeypatch.setattr("gpulin.cli.check.run_checks", lambda backend: iter(results))
    output = run("check", status=1).out
    assert "FAILED bad" in output and "1 of 2 checks passed on cuda" in output


def test_the_manuals_commands_print_what_it_shows(run, monkeypatch):
    """A shown line must begin a printed one, up to any `...`."""
    monkeypatch.setenv("GPULIN_BACKEND", "numpy")
    page = (ROOT / "docs" / "cli.md").read_text("utf-8")
    console = "".join(re.findall(r"```console\n(.*?)```", page, re.DOTALL))
    steps = [step.splitlines() for step in re.split(r"^\$ ", console, flags=re.MULTILINE)[1:]]
    assert len(steps) > 5
    for command, *shown in steps:
        program, rest = command.split(" ", 1)
        if program == "cat":
            Path(rest).write_text("\n".join(shown), "utf-8")
            continue
        printed = "".join(run(rest)).splitlines()
        for line in shown:
            assert any(own.startswith(line.partition("...")[0]) for own in printed), (line, printed)


@pytest.mark.parametrize(
    ("option", "average"), [("", None), ("--average", True), ("--no-average", False)]
)
def test_averaging_has_three_settings(run, option, average):
    run(f"train iris.csv --loss perceptron --max-iter 2 --tol 0 -o model {option}")
    assert gpulin.load("model").average is average


def test_nearly_a_class_a_row_is_one_warning(run):
    Path("ids.csv").write_text("a,label\n" + "".join(f"{i % 7},id{i}\n" for i in range(30)))
    warned = run("train ids.csv").err.splitlines()
    assert warned == ["gpulin: warning: 30 classes in 30 rows: is --target the right column?"]
