"""From a table with text and gaps to predictions, reports and choices."""

import csv
import re
from pathlib import Path

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics import precision_recall_fscore_support

import gpulin
from gpulin import Candidates, Trainer
from gpulin.cli.writing import as_fields
from tests.training.test_joint_features import clicks


@pytest.fixture
def birds():
    random = np.random.default_rng(0)
    kinds = np.repeat([0, 1, 2], 40)
    frame = pd.DataFrame(
        {
            "ring": np.arange(120),
            "species": np.array(["gull", "skua", "tern"])[kinds],
            "island": np.array(["north", "south", "wést"])[(kinds + random.poisson(0.3, 120)) % 3],
            "wing": (30 + 2 * kinds + random.normal(size=120)).round(1),
            "mass": np.where(np.arange(120) % 9, random.integers(300, 400, 120), np.nan),
            "sex": random.choice(["f", "m", None], 120),
        }
    )
    frame.to_csv("birds.csv", index=False, na_rep="NA")
    return frame


def test_train_says_what_it_did_and_fits_the_encoded_table(birds, run):
    output = run("train birds.csv --target species -o model").out
    assert "one-hot encoded: 'island' (3), 'sex' (2)" in output and "'mass' (14)" in output
    assert "left out: 'ring' (numbers the rows)" in output
    numbers, gaps = birds[["wing", "mass"]], birds[["mass", "sex"]].isna()
    X = np.c_[numbers.fillna(numbers.mean()), pd.get_dummies(birds[["island", "sex"]]), gaps]
    expected = Trainer().fit(X, birds["species"]).predict_proba(X)
    assert gpulin.load("model").predict_proba(birds) == pytest.approx(expected, abs=1e-3)


def test_without_a_penalty_a_redundant_category_is_named(birds, run):
    output = run("train birds.csv --target sex --drop-unlabelled -C inf --test birds.csv")
    assert "'island=wést'" in output.err and output.err.count("warning") == 1


@pytest.mark.parametrize(
    ("saving", "options"),
    [
        ({"header": False}, "--target 2"),
        ({"sep": ":"}, "--target species --delimiter :"),
        (
            {"sep": ";", "decimal": ",", "encoding": "latin-1"},
            "--target species --encoding latin-1",
        ),
        ({"sep": " ", "header": False, "na_rep": "?"}, "--target 2 --ignore 6"),
        ({"na_rep": "lost"}, "--target species --missing lost --weights wing"),
    ],
)
def test_predict_needs_no_option_for_a_file_like_the_training_file(saving, options, birds, run):
    birds.to_csv("data", index=False, **saving)
    birds.drop(columns="species")[5:6].to_csv("one", index=False, **saving)
    accuracy = re.search("training accuracy: (.*)%", run(f"train data {options} -o model").out)[1]
    labels = run("predict model data").out.split()
    assert 100 * np.mean(labels == birds["species"]) == pytest.approx(float(accuracy), abs=0.5)
    assert run("predict model one").out.split() == labels[5:6]
    assert gpulin.load("model").predict(birds).tolist() == labels


def test_without_a_header_other_columns_do_not_pass_for_the_training_files(run):
    Path("train").write_text("1,5,0\n2,7,1\n1,4,0\n3,8,1\n")
    Path("later").write_text("31,1,5\n32,2,7\n")
    run("train train -o model")
    assert "3 feature columns, but training had 2" in run("predict model later", 1).err


@pytest.mark.parametrize(
    "form",
    [
        lambda frame: frame.iloc[:, ::-1].drop(columns="species"),
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.astype({"island": "category"}),
        polars.from_pandas,
        pyarrow.Table.from_pandas,
    ],
)
def test_a_data_frame_gives_the_files_predictions(form, birds, run):
    run("train birds.csv --target species -o model")
    model, labels = gpulin.load("model"), run("predict model birds.csv").out.split()
    assert model.predict(form(birds)).tolist() == labels


def test_a_frame_with_dates_and_vectors_matches_its_parquet_file(birds, run):
    birds["day"] = pd.to_datetime("2020-01-01") + pd.to_timedelta(birds.index // 40, "D")
    birds.insert(0, "song", list(np.random.default_rng(0).normal(size=(120, 2))))
    birds.to_parquet("birds.parquet")
    run("train birds.parquet --target species -o model")
    lines = run("predict model birds.parquet --proba").out.splitlines()
    expected = np.array([line.split()[1:] for line in lines], float)
    assert gpulin.load("model").predict_proba(birds) == pytest.approx(expected, rel=1e-5)


def test_a_loaded_model_keeps_its_table_until_it_is_fitted_anew(birds, run):
    run("train birds.csv --target species -o model")
    model = gpulin.load("model")
    with pytest.raises(ValueError, match="lacks the training file's column 'wing'"):
        model.predict(birds.drop(columns="wing"))
    with pytest.raises(ValueError, match=r"'mass' must hold finite numbers.*'heavy' in row 0"):
        model.predict(birds.assign(mass="heavy"))
    model.partial_fit(birds, birds["species"]).save("again")
    assert run("predict again birds.csv").out.split() == model.predict(birds).tolist()
    model.fit(birds[["wing"]], birds["species"]).save("again")
    assert "features: 1," in run("info again").out


def test_a_signed_cell_reference_is_not_taken_for_an_exponent():
    texts = ["-E1", "+e2", "-1E1", "-.5", "-1,5%", "-"]
    with pytest.warns(UserWarning, match="would evaluate"):
        fields = as_fields(texts, verbatim=False, escaped=False)
    assert fields.tolist() == ["'-E1", "'+e2", *texts[2:]]


def test_a_csv_of_predictions_keeps_columns_as_text(birds, run):
    run("train birds.csv --target species -o model")
    notes = ["007", "NA", "", "=1+1", '-2 "a",\nb', "-1.5e3", "@x"]
    birds[:7].assign(**{"=note": notes, "prediction": 1}).to_csv("new.csv", index=False)
    output = run("predict model new.csv -o out.csv --keep =note ring --proba")
    with open("out.csv", encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    assert header[:4] == ["'=note", "ring", "prediction", "probability_gull"] and not output.out
    assert [row[0] for row in rows] == [*notes[:3], "'=1+1", f"'{notes[4]}", "-1.5e3", "'@x"]
    expected = gpulin.load("model").predict_proba(birds[:7])
    assert np.array(rows)[:, 3:].astype(float) == pytest.approx(expected, rel=1e-5)
    run("predict model new.csv -o out.csv --keep prediction --keep =note --top-k 2 --verbatim")
    table = pd.read_csv("out.csv")
    assert list(table) == ["prediction", "=note", "prediction_1", "prediction_2"]
    assert table["=note"][3] == "=1+1"
    assert run("predict model new.csv --keep ring").out.startswith("0\tgull\n")


@pytest.mark.parametrize("options", ["-o birds.csv", "-o model", "-o out.csv --keep nest"])
def test_a_refused_prediction_changes_no_file(options, birds, run):
    run("train birds.csv --target species -o model")
    Path("out.csv").write_text("earlier")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    run(f"predict model birds.csv {options}", 1)
    assert before == {path: path.read_bytes() for path in Path().iterdir()}


def test_the_report_of_each_class_is_scikit_learns(birds, run):
    birds[::2].to_csv("test.csv", index=False, header=False)
    output = run("train birds.csv --target species -C 0.01 --test test.csv -o model").out
    predicted = gpulin.load("model").predict(birds[::2])
    expected = np.transpose(precision_recall_fscore_support(birds["species"][::2], predicted))
    rows = re.findall(r"^  (?:gull|skua|tern) +(\S+)% +(\S+)% +(\S+)% +(\d+)$", output, re.M)
    assert np.array(rows, float) / [100, 100, 100, 1] == pytest.approx(expected, abs=1e-4)


def test_info_ranks_features_whatever_their_units(run):
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 2))
    labels = np.where(X @ [3, 1] + random.logistic(size=300) > 0, "yes", "no")
    frame = pd.DataFrame({"grams": 1000 * X[:, 0], "metres": X[:, 1]})
    frame.assign(label=labels).to_csv("data.csv", index=False)
    run("train data.csv -o model")
    output = run("info model").out
    assert re.search(r"no: grams -\S+, metres -", output) and re.search(r"yes: grams \+", output)
    Trainer().fit(frame, labels).save("model")
    assert re.search(r"depends on their units:\n  no: metres \S+\n", run("info model --top 1").out)


@pytest.mark.parametrize("kind", ["table", "qid"])
@pytest.mark.parametrize("options", ["", "-C auto", "--cv 3", "--sweep 1 --validation data"])
def test_candidates(kind, options, run):
    (features, names, counts), _ = clicks()
    if kind == "qid":
        dump_svmlight_file(features, counts, "data", query_id=names)
    else:
        table = pd.DataFrame(features).add_prefix("x").assign(clicks=counts, visit=names)
        table = table[["x0", "clicks", "x1", "visit", "x2"]]
        table.to_csv("data", index=False)
        options += " --candidates visit"
    output = run(f"train data {options} --test data -o model").out
    model, offers = gpulin.load("model"), Candidates(features, names)
    expected = Trainer(C=getattr(model, "C_", 1)).fit(offers, counts)
    assert model.coef_ == pytest.approx(expected.coef_, abs=1e-2)
    assert f"test accuracy: {model.score(offers, counts):.2%} of the choices in 60 groups" in output
    flags, P = np.array(run("predict model data --proba").out.split(), float).reshape(-1, 2).T
    assert flags.tolist() == model.predict(offers).tolist()
    assert pytest.approx(model.predict_proba(offers), rel=1e-5) == P
    ranks = np.array(run("predict model data --top-k 2").out.split(), int)
    second = model.predict_top_k(offers, 2)[:, 1]
    assert np.flatnonzero(ranks == 2).tolist() == sorted(second[second >= 0])
    assert "chosen: " in run("info model").out
