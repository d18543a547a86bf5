import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn

import gpulin
from gpulin import Candidates, Trainer
from gpulin.saving.model_file import OPTIONS
from gpulin.saving.storage import read_arrays, write_arrays
from gpulin.saving.values import encode

VERSION_1 = Path(__file__).with_name("version_1.safetensors")
X = np.array([[0.0, 1], [1, 1], [3, 0], [4, 1], [6, 5], [7, 4]])
y = np.array([0, 0, 1, 1, 2, 2])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def reloaded(path):
    def reloaded(trainer):
        trainer.save(path)
        return gpulin.load(path)

    return reloaded


def objects(*items):
    return np.fromiter(items, object)


@pytest.mark.parametrize(
    "classes",
    [
        np.array(["007", "7", "é\n"]),
        np.array(["a", "b", "c"], np.dtypes.StringDType()),
        np.array([b"\x00a", b"b", b"\xff"]),
        np.array([False, True, True]),
        np.array([-1, 2, 3], np.float16),
        np.array([1, 2, 2**64 - 1], np.uint64),
        np.array(["2020-01-01", "2021-01-01", "2022-02-02"], "datetime64[D]"),
        objects("a", "b\0", "\ud800"),
        objects(1, 2**70, 2**200),
        objects(b"a", b"b", b"c"),
        objects(np.int8(1), Fraction(3, 2), 4.0),
        objects(*map(Decimal, ["1.10", "2", "3"])),
        objects(*(date(2020, 1, day) for day in (1, 2, 3))),
        objects(*(datetime(2020, 1, 1, hour, tzinfo=UTC) for hour in (1, 2, 3))),
        objects(*map(timedelta, (1, 2, 3))),
    ],
    ids=lambda classes: f"{classes.dtype}-{type(classes[1]).__name__}",
)
def test_labels_keep_their_values_and_types(classes, reloaded):
    trainer = Trainer().fit(X, classes[y])
    loaded = reloaded(trainer)
    assert loaded.classes_.dtype == classes.dtype
    assert repr(loaded.classes_.tolist()) == repr(trainer.classes_.tolist())
    assert loaded.predict(X).tolist() == trainer.predict(X).tolist()


@pytest.mark.parametrize(
    "classes",
    [objects(*map(frozenset, ["a", "ab", "abc"])), objects(*map(pd.Timedelta, (1, 2, 3)))],
)
def test_labels_that_cannot_be_held_leave_the_file_alone(classes, path):
    path.write_text("earlier")
    with pytest.raises(ValueError, match="cannot save classes: a model file cannot hold"):
        Trainer().fit(X, classes[y]).save(path)
    assert path.read_text() == "earlier"


def test_the_format_has_a_key_for_every_option():
    assert set(Trainer().get_params()) <= set(OPTIONS)


def test_options_come_back_as_given(reloaded, tmp_path):
    options = {"C": np.inf, "max_iter": np.int16(3), "tol": 0, "fit_intercept": np.True_}
    options |= {"class_weight": {0: 2.0, np.int64(1): np.float32(0.5)}, "solver": "gd"}
    options |= {"memory_limit": 2e9, "checkpoint": tmp_path / "checkpoint"}
    options |= {"cost": [[0, 1, 2], [1, 0, 1], (4, 1, 0)]}
    trainer = Trainer(**options).fit(X, y)
    loaded = reloaded(trainer)
    assert repr(loaded.get_params()) == repr(trainer.get_params())
    assert loaded.report_ == trainer.report_ and loaded.n_iter_ == trainer.n_iter_
    assert vars(loaded).keys() == vars(trainer).keys()


@pytest.mark.parametrize(
    "random",
    [np.random.RandomState(3), np.random.default_rng(3), np.random.Generator(np.random.Philox(3))],
)
def test_a_random_state_goes_on_where_it_was(random, reloaded):
    loaded = reloaded(Trainer(random_state=random).partial_fit(X, y))
    assert loaded.random_state.normal(size=3).tolist() == random.normal(size=3).tolist()


@pytest.mark.parametrize("holder", [np.asarray, pd.DataFrame, scipy.sparse.csr_array])
def test_label_features_of_any_holder(holder, reloaded):
    trainer = Trainer(label_features=holder(np.array([[1.0, 0], [1, 1], [0, 2]]))).fit(X, y)
    np.testing.assert_array_equal(reloaded(trainer).predict_proba(X), trainer.predict_proba(X))


def test_candidates(reloaded):
    offers = Candidates(X, y)
    trainer = Trainer().fit(offers, [1, 0, 0, 1, 1, 0])
    assert (
        reloaded(trainer).predict_proba(offers).tolist() == trainer.predict_proba(offers).tolist()
    )


def test_column_names_and_the_path(reloaded):
    frame = pd.DataFrame(X, columns=["é", "b"])
    trainer = Trainer().fit_path(frame, y, [1, 10, 100], validation=(frame, y))
    loaded = reloaded(trainer)
    assert loaded.feature_names_in_.tolist() == ["é", "b"] and loaded.C_ == trainer.C_
    np.testing.assert_equal(vars(loaded.path_), vars(trainer.path_))
    with pytest.raises(ValueError, match="feature names"):
        loaded.predict(frame[["b", "é"]])


def test_attributes_of_other_libraries_are_left_out(reloaded):
    with sklearn.config_context(enable_metadata_routing=True):
        trainer = Trainer().set_fit_request(sample_weight=True).fit(X, y)
    np.testing.assert_array_equal(reloaded(trainer).coef_, trainer.coef_)


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ({}, y),
        ({"loss": "perceptron", "average": True}, y),
        ({"loss": "hinge", "cost": [[0, 1], [3, 0]]}, y % 2),
    ],
)
def test_partial_fit_resumes_to_the_same_bits(options, labels, device, reloaded):
    trainer = Trainer(backend=device.backend_name, **options).partial_fit(X, labels)
    resumed = reloaded(trainer).partial_fit(X[::-1], labels)
    trainer.partial_fit(X[::-1], labels)
    np.testing.assert_array_equal(resumed.coef_, trainer.coef_)
    np.testing.assert_array_equal(resumed.intercept_, trainer.intercept_)


def test_a_model_from_a_gpu_predicts_without_cupy(emulator, path):
    Trainer(C=100, backend="cuda").fit(X, y).save(path)
    code = "import sys; sys.modules['cupy'] = None; import gpulin; "
    code += f"print(gpulin.load(sys.argv[1]).predict({X.tolist()}))"
    root = Path(gpulin.__file__).parents[1]
    assert (
        subprocess.check_output([sys.executable, "-c", code, path], cwd=root, text=True) == f"{y}\n"
    )


def test_version_1_still_opens_whole():
    trainer = gpulin.load(VERSION_1)
    frame, labels = pd.DataFrame(X, columns=["width", "höhe"]), objects("007", "b", "é")[y]
    assert trainer.predict(frame).tolist() == labels.tolist()
    assert np.isinf(trainer.C) and trainer.average and trainer.class_weight == {"b": 2.0}
    assert trainer.cost.tolist() == (1 - np.eye(3)).tolist()
    assert isinstance(trainer.random_state, np.random.RandomState)
    assert trainer.C_ == 1000 and trainer.path_.Cs.tolist() == [0.001, 1000]
    assert trainer.report_.backend == "numpy" and len(trainer.report_.history) == trainer.n_iter_
    assert trainer.partial_fit(frame, labels)._position.epochs == 51


def test_version_2_still_opens_whole():
    trainer = gpulin.load(VERSION_1.with_name("version_2.safetensors"))
    frame = pd.DataFrame({"colour": ["red", "yellow", None], "weight": ["170,5", "lost", "60"]})
    assert trainer.encode(frame).tolist() == [[170.5, 1, 0, 0], [120, 0, 1, 1], [60, 0, 0, 0]]
    assert trainer.predict(frame).tolist() == ["apple", "lemon", "plum"]
    assert trainer._file_form.delimiter == ";" and trainer._feature_scales.shape == (4,)


def test_any_flipped_bit_of_a_tensor_is_refused(path):
    Trainer().fit(X, y).save(path)
    whole = path.read_bytes()
    for place in range(8 + int.from_bytes(whole[:8], "little"), len(whole), 7):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(ValueError, match="is damaged"):
            gpulin.load(path)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda arrays, fields: fields.update(version=3), "format version 3"),
        (lambda arrays, fields: fields.pop("format"), "not a saved model"),
        (lambda arrays, fields: arrays.pop("coef"), "lacks 'coef'"),
        (lambda arrays, fields: arrays.update(coef=np.zeros((4, 2))), "coef has the shape"),
        (lambda arrays, fields: arrays.update(coef=np.zeros((3, 5))), "feature_names"),
        (lambda arrays, fields: arrays.update(intercept=np.zeros(2)), "intercept has the shape"),
        (lambda arrays, fields: arrays["coef"].fill(np.nan), "coef contains NaN"),
        (lambda arrays, fields: arrays.update({"sgd.scales": np.zeros(9)}), "scales has the"),
        (lambda arrays, fields: fields["options"].update(C={"pickle": "x"}), "kind 'pickle'"),
        (lambda arrays, fields: fields["options"].update(speed=1), "unknown option 'speed'"),
        (lambda arrays, fields: fields.update(model=[]), "is damaged"),
        (
            lambda _, fields: fields["model"].update(
                classes={"packed": ["coef", "U99999999", [3]]}
            ),
            "is damaged",
        ),
    ],
)
def test_a_damaged_model_is_refused(damage, message, path):
    arrays, fields = read_arrays(VERSION_1)
    damage(arrays, fields)
    write_arrays(path, arrays, fields)
    with pytest.raises(ValueError, match=message):
        gpulin.load(path)


@pytest.mark.parametrize(
    "classes",
    [np.array([0, 1, 0]), np.array(["a", "a", "b"]), objects(1, 1.0, 2), np.array([0, 1, np.nan])],
)
def test_a_repeated_or_missing_class_is_refused(classes, path):
    trainer = Trainer().fit(X, y)
    trainer.save(path)
    arrays, fields = read_arrays(path)
    fields["model"]["classes"] = encode(classes, "classes", arrays)
    write_arrays(path, arrays, fields)
    with pytest.raises(ValueError, match="is damaged: classes has"):
        gpulin.load(path)
    trainer.classes_ = classes
    with pytest.raises(ValueError, match="cannot save this model: classes has"):
        trainer.save(path)


def test_a_file_without_the_models_own_loss_takes_its_options_once(path):
    trainer = Trainer(C=0.01, cost=[[0, 1, 1], [90, 0, 90], [1, 1, 0]]).fit(X, y)
    trainer.save(path)
    arrays, fields = read_arrays(path)
    del fields["model"]["loss"], fields["model"]["cost"], fields["sha256"]
    fields["version"] = 1
    write_arrays(path, arrays, fields)
    loaded = gpulin.load(path).set_params(loss="hinge", cost=None)
    assert loaded.predict(X).tolist() == [1] * 6 and hasattr(loaded, "predict_proba")
