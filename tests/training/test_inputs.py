"""Frames, labelled options, and labels that are missing or are not classes."""

import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

import gpulin
from gpulin import Candidates, Trainer
from tests.training.oracles import blobs

X, y = blobs(60, spread=0.5)
CLASSES = np.array(["ant", "bee", "cat"])
COST = np.array([[0.0, 1, 2], [9, 0, 7], [1, 3, 0]])
PHI = np.array([[1.0, 0], [1, 1], [0, 2]])
COLUMNS = dict(zip("abcde", X.T, strict=True))


@pytest.fixture
def pd():
    return pytest.importorskip("pandas")


@pytest.fixture(
    params=["pandas.DataFrame", "polars.DataFrame", "pyarrow.table", "pyarrow.record_batch"]
)
def frame(request):
    """From a dict of columns."""
    library, maker = request.param.split(".")
    return getattr(pytest.importorskip(library), maker)


def assert_same_model(found, expected):
    assert_array_equal(found.coef_, expected.coef_)
    assert_array_equal(found.predict_top_k(X, 3), expected.predict_top_k(X, 3))


@pytest.mark.parametrize("loss", ["softmax", "hinge"])
def test_labelled_options_are_read_by_label(trainer, pd, loss, tmp_path):
    labelled = trainer(
        loss,
        cost=pd.DataFrame(COST, CLASSES, CLASSES).iloc[[2, 0, 1], [1, 0, 2]],
        label_features=pd.DataFrame(PHI, CLASSES).iloc[[1, 2, 0]],
        class_weight=pd.Series({"cat": 3.0, "ant": 2.0}),
    ).fit(X, CLASSES[y])
    plain = trainer(loss, cost=COST, label_features=PHI, class_weight={"ant": 2, "cat": 3})
    plain.fit(X, CLASSES[y])
    labelled.save(tmp_path / "model")
    loaded = gpulin.load(tmp_path / "model")
    for model in (labelled, loaded, *(clone(m).fit(X, CLASSES[y]) for m in (labelled, loaded))):
        assert_same_model(model, plain)


@pytest.mark.parametrize(
    "fitted",
    [
        lambda model: model.partial_fit(X, y).partial_fit(X, y),
        lambda model: model.fit_path(X, y, [1], cv=2),
    ],
    ids=["partial_fit", "fit_path"],
)
def test_every_way_to_fit_reads_labels(pd, fitted):
    cost, weights = pd.DataFrame(COST).iloc[::-1, ::-1], pd.Series([1, 2, 3])[::-1]
    expected = fitted(Trainer(cost=COST, class_weight={1: 2, 2: 3}))
    assert_same_model(fitted(Trainer(cost=cost, class_weight=weights)), expected)


@pytest.mark.parametrize(
    "classes", [CLASSES, np.array([1, 2, 3]), np.array(["2020", "2021", "2022"], "datetime64[ns]")]
)
def test_default_labels_are_positions_and_others_are_not(pd, classes):
    expected = Trainer(cost=COST, label_features=PHI).fit(X, classes[y])
    for cost, features in [
        (pd.DataFrame(COST), pd.DataFrame(PHI)),
        (pd.DataFrame(COST, classes, classes).iloc[::-1], pd.DataFrame(PHI, classes).iloc[::-1]),
    ]:
        assert_same_model(Trainer(cost=cost, label_features=features).fit(X, classes[y]), expected)


def test_a_cost_with_only_a_header_has_its_rows_in_that_order(frame):
    cost = frame({str(k + 5): COST[[2, 0, 1], k] for k in (2, 0, 1)})
    assert_same_model(Trainer(cost=cost).fit(X, y + 5), Trainer(cost=COST).fit(X, y + 5))


def test_the_kernels_read_a_cost_by_label(pd):
    W, cost = np.ones((3, 5)), pd.DataFrame(COST).iloc[::-1, ::-1]
    value = gpulin.loss_and_grad(X, y, W, None, loss="hinge", cost=cost)[0]
    assert value == pytest.approx(COST.max(axis=1)[y].sum())


def test_indexed_label_features_name_unseen_classes(pd):
    seen, features = y != 1, pd.DataFrame(PHI, CLASSES).iloc[::-1]
    model = Trainer(label_features=features).fit(X[seen], CLASSES[y[seen]])
    assert model.classes_.tolist() == CLASSES.tolist()
    assert_array_equal(model.coef_, Trainer(label_features=PHI).fit(X[seen], y[seen]).coef_)


def test_labels_that_are_not_the_classes_are_named(pd):
    wrong, twice = ["ant", "bee", "cow"], ["ant", "ant", "cat"]
    for options, message in [
        ({"cost": pd.DataFrame(COST, wrong, CLASSES)}, r"cost's rows.*lack \['cat'\].*\['cow'\]"),
        ({"cost": pd.DataFrame(COST, CLASSES, twice)}, "cost's columns name 'ant' twice"),
        ({"label_features": pd.DataFrame(PHI, wrong)}, r"label_features' rows.*lack \['cat'\]"),
        ({"class_weight": pd.Series(2, wrong)}, r"class_weight names \['cow'\]"),
        ({"class_weight": pd.Series(2, twice)}, "name 'ant' twice"),
    ]:
        with pytest.raises(ValueError, match=message):
            Trainer(**options).fit(X, CLASSES[y])


def test_every_frame_keeps_and_checks_its_names(trainer, frame):
    table, turned = frame(COLUMNS), frame(dict(reversed(COLUMNS.items())))
    model = trainer().fit(table, y)
    assert model.feature_names_in_.tolist() == list("abcde")
    assert_array_equal(model.predict(table), trainer().fit(X, y).predict(X))
    for method in (model.predict, lambda rows: model.partial_fit(rows, y)):
        with pytest.raises(ValueError, match="same order"):
            method(turned)
    with pytest.raises(ValueError, match="unseen at fit time:\n- f"):
        model.predict(frame(COLUMNS | {"f": y}))
    with pytest.raises(ValueError, match="same 5 features"):
        model.fit_path(table, y, [1], validation=(turned, y))
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(X)
    with pytest.warns(UserWarning, match="fitted without feature names"):
        model.fit(X, y).predict(table)


def test_names_follow_scikit_learns_conventions(pd):
    from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency

    assert check_dataframe_column_names_consistency("Trainer", Trainer()) is None


@pytest.mark.parametrize(("cell", "cause"), [(np.nan, "NaN"), (None, "NaN"), (-np.inf, "infinity")])
def test_a_cell_that_is_not_finite_names_its_column(trainer, frame, cell, cause):
    holed = frame(COLUMNS | {"c": [1.0] * 4 + [cell] * 56})
    model = trainer().fit(frame(COLUMNS), y)
    for call in (
        lambda: model.fit(holed, y),
        lambda: model.partial_fit(holed, y),
        lambda: model.fit_path(frame(COLUMNS), y, [1], validation=(holed, y)),
        lambda: model.fit(Candidates(holed, np.arange(60) // 2), np.arange(60) % 2),
        lambda: model.predict(holed),
        lambda: model.score(holed, y),
    ):
        with pytest.raises(ValueError, match=f"{cause} in row 4, column 'c'$") as caught:
            call()
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_text_cell_names_its_column(frame):
    with pytest.raises(ValueError, match=r"only numbers \(see column 'c'\).*n/a"):
        Trainer().fit(frame(COLUMNS | {"c": ["1"] * 59 + ["n/a"]}), y)


def test_a_column_of_dates_is_named(pd):
    with pytest.raises(ValueError, match=r"only numbers \(see column 'c'\)"):
        Trainer().fit(pd.DataFrame(COLUMNS | {"c": y.astype("datetime64[ms]")}), y)


@pytest.mark.parametrize("dtype", ["Int64", "boolean", object])
def test_pandas_NA_names_its_column(pd, dtype):
    with pytest.raises(ValueError, match="column 'c'"):
        Trainer().fit(pd.DataFrame(COLUMNS | {"c": pd.array([1] * 59 + [pd.NA], dtype)}), y)


def test_columns_of_vectors(trainer, frame):
    narrow = X.astype(np.float32)
    table = frame({"v": list(narrow[:, :4]), "e": narrow[:, 4], "y": CLASSES[y].tolist()})
    expected = trainer().fit(np.ascontiguousarray(narrow[:, :4]), CLASSES[y])
    model = trainer().fit(table["v"], table["y"])
    assert_array_equal(model.coef_, expected.coef_, strict=True)
    assert model.predict(table["v"]).tolist() == expected.predict(narrow[:, :4]).tolist()

    table = frame({"v": list(narrow[:, :4]), "e": narrow[:, 4]})
    model.fit(table, y)
    assert model.feature_names_in_.tolist() == ["v[0]", "v[1]", "v[2]", "v[3]", "e"]
    assert_array_equal(model.predict(table), trainer().fit(narrow, y).predict(narrow))


@pytest.mark.parametrize("row", [0, 7])
@pytest.mark.parametrize("cell", [None, [1.0]])
def test_a_missing_or_short_vector_is_named(frame, row, cell):
    rows = X.tolist()
    rows[row] = cell
    for given, name in ((frame({"v": rows})["v"], "X"), (frame({"v": rows}), "column 'v' of X")):
        with pytest.raises(ValueError, match=f"^{name} must hold a vector of . numbers.* row \\d"):
            Trainer().fit(given, y)


@pytest.mark.parametrize("holder", [list, tuple, lambda labels: np.array(labels, object)])
def test_a_missing_label_is_an_error_wherever_labels_go(pd, holder):
    model = Trainer().fit(X, CLASSES[y])
    for missing in (np.nan, np.float32("nan"), None, pd.NA, pd.NaT):
        labels = holder([*CLASSES[y[:59]].tolist(), missing])
        for call in (
            model.fit,
            model.score,
            model.margins,
            Candidates,
            lambda X, labels: Trainer().partial_fit(X, CLASSES[y], classes=labels),
        ):
            with pytest.raises(ValueError, match="has missing labels: row 59"):
                call(X, labels)


@pytest.mark.parametrize(
    "labels",
    [
        np.ma.masked_array(y, np.arange(60) == 59),
        np.array(["2020", "2021"] * 29 + ["2020", "NaT"], "datetime64[D]"),
        np.array(["a", "b"] * 29 + ["a", np.nan], np.dtypes.StringDType(na_object=np.nan)),
        [b"a", b"b"] * 29 + [b"a", np.nan],
    ],
    ids=["masked", "NaT", "StringDType", "bytes"],
)
def test_other_missing_labels(labels):
    with pytest.raises(ValueError, match="y has missing labels: row 59"):
        Trainer().fit(X, labels)


def test_the_text_nan_is_a_label():
    assert Trainer().fit(X, ["nan", "None"] * 30).classes_.tolist() == ["None", "nan"]


def test_nearly_a_class_a_row_warns_before_the_work(monkeypatch):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        Trainer().fit(X, np.arange(60) // 2)
        Trainer().partial_fit(X, np.arange(60), classes=np.arange(100))
        for name in ("fit", "fit_one_pass", "fit_path"):
            monkeypatch.delattr(gpulin.trainer, name)
        model = Trainer()
        for call in (model.fit, model.partial_fit, lambda X, y: model.fit_path(X, y, [1])):
            with pytest.raises(UserWarning, match="55 classes in 60 rows"):
                call(X, np.arange(60) % 55)
