"""The estimator's conventions, options and predictions."""

import io
import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from gpulin import Trainer
from gpulin.backends import cuda, select
from gpulin.fitting import feedback
from gpulin.fitting.progress import Progress
from tests.training.oracles import EVERY_LOSS, PERCEPTRONS, blobs

ORDER_MATTERS = "a perceptron's result depends on the order of its rows, which repeating changes"
PERCEPTRON_EXCEPTIONS = {
    "check_sample_weight_equivalence_on_dense_data": ORDER_MATTERS,
    "check_sample_weight_equivalence_on_sparse_data": ORDER_MATTERS,
    "check_class_weight_classifiers": "on overlapping classes a perceptron never settles",
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("loss", "C"), [*((loss, 1.0) for loss in EVERY_LOSS), ("softmax", "auto")]
)
def test_scikit_learn_checks(loss, C):
    exceptions = PERCEPTRON_EXCEPTIONS if loss in PERCEPTRONS else {}
    results = check_estimator(Trainer(loss, C), expected_failed_checks=exceptions, on_fail=None)
    assert [result["check_name"] for result in results if result["status"] == "failed"] == []


def test_pipelines_searches_calibration_and_pickling():
    X, y = blobs(90, spread=3)
    search = GridSearchCV(
        make_pipeline(StandardScaler(), Trainer()), {"trainer__C": [0.1, 1]}, cv=3
    )
    assert pickle.loads(pickle.dumps(search.fit(X, y))).score(X, y) > 0.95
    calibrated = CalibratedClassifierCV(Trainer("hinge"), cv=3).fit(X, y)
    assert (calibrated.predict_proba(X).argmax(axis=1) == y).mean() > 0.95


def test_data_frames_keep_their_columns():
    pd = pytest.importorskip("pandas")
    X, y = blobs(30)
    frame = pd.DataFrame(X, columns=list("abcde"))
    model = Trainer().fit(frame, pd.Series(y.astype(str), dtype="category"))
    assert list(model.feature_names_in_) == list("abcde")
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[list("edcba")])
    with pytest.raises(ValueError, match="column 'town'"):
        model.fit(frame.assign(town="Oslo"), y)
    assert not hasattr(model.fit(X, y), "feature_names_in_")


@pytest.mark.parametrize("dtype", ["uint8", "int64", "bool", "float16", "bfloat16"])
@pytest.mark.parametrize("loss", ["softmax", "hinge"])
def test_any_stored_type_reaches_the_float64_optimum(trainer, loss, dtype):
    import ml_dtypes  # noqa: F401  (names bfloat16)

    X, y = blobs(90)
    X = np.maximum(X * 4, 0).astype(dtype)
    exact = Trainer(loss, tol=1e-8).fit(X.astype(np.float64), y).report_.objective
    tol = 1e-4 if loss == "softmax" else 1e-3
    assert trainer(loss).fit(X, y).report_.objective == pytest.approx(exact, rel=tol)


@pytest.mark.parametrize("K", [2, 20])
def test_predictions_agree_and_stay_on_the_device(device, trainer, K):
    X, y = blobs(100, 4, K)
    model, placed = trainer().fit(X, y + 5), device.put(X)
    S = X @ model.coef_.T + model.intercept_
    S = np.c_[np.zeros(100), S] if K == 2 else S
    P = np.exp(S) / np.exp(S).sum(axis=1, keepdims=True)
    rivals = np.where(np.eye(K, dtype=bool)[y], -np.inf, S).max(axis=1)
    for found, expected in [
        (model.decision_function(placed), S[:, 1] if K == 2 else S),
        (model.predict(placed), S.argmax(axis=1) + 5),
        (model.predict_proba(placed), P),
        (model.predict_log_proba(placed), np.log(P)),
        (model.predict_top_k(placed, 2), np.argsort(-S)[:, :2] + 5),
        (model.predict_top_k(placed, K), np.argsort(-S) + 5),
        (model.margins(placed, y + 5), S[np.arange(100), y] - rivals),
    ]:
        assert type(found) is type(placed)
        assert_allclose(device.get(found), expected, atol=1e-12)


def test_a_tie_goes_to_the_first_class(trainer):
    model = trainer(fit_intercept=False).fit(*blobs(30))
    assert_array_equal(model.predict_top_k(np.zeros((1, 5)), 3), [[0, 1, 2]])
    assert model.predict(np.zeros((1, 5))) == 0


def test_only_logistic_losses_have_probabilities():
    X, y = blobs(30)
    assert not hasattr(Trainer("hinge"), "predict_proba")
    model = Trainer("ova_logistic").fit(X, y)
    each = 1 / (1 + np.exp(-model.decision_function(X)))
    assert_allclose(model.predict_proba(X), each / each.sum(axis=1, keepdims=True))


def test_cost_changes_softmax_predictions_but_not_its_fit(trainer):
    (X, y), cost = blobs(90, spread=0.5), np.array([[0, 1, 1], [9, 0, 9], [1, 1, 0]])
    model, plain = trainer(cost=cost).fit(X, y), trainer().fit(X, y)
    assert_array_equal(model.coef_, plain.coef_)
    assert_array_equal(model.predict(X), (plain.predict_proba(X) @ cost).argmin(axis=1))


@pytest.mark.parametrize("K", [2, 3])
def test_soft_labels_are_weighted_copies_of_each_row(trainer, K):
    X, soft = blobs(30)[0], np.random.default_rng(0).dirichlet(np.ones(K), 30)
    copies = trainer().fit(X.repeat(K, axis=0), np.tile(range(K), 30), soft.ravel())
    model = trainer().fit(X, soft)
    assert_allclose(model.predict_proba(X), copies.predict_proba(X), atol=1e-6)
    assert model.report_.objective == pytest.approx(copies.report_.objective)


def test_class_weights_multiply_row_weights():
    (X, y), weights = blobs(40), np.linspace(1, 2, 40)
    for option, factors in [({1: 4}, [1, 4, 1]), ("balanced", 20 / np.bincount(y, weights))]:
        expected = Trainer().fit(X, y, weights * np.array(factors)[y]).coef_
        assert_allclose(Trainer(class_weight=option).fit(X, y, weights).coef_, expected, atol=1e-7)


@pytest.mark.parametrize(
    "options",
    [
        {"loss": "log"},
        {"C": 0},
        {"C": np.nan},
        {"backend": "tpu"},
        {"tol": -1},
        {"solver": "lbfgs"},
        {"max_iter": 0},
        {"l1_ratio": 0.5, "loss": "hinge"},
        {"class_weight": {"0": 2}},
        {"cost": np.ones((2, 2))},
        {"label_features": np.eye(2)},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Trainer(**options).fit(*blobs(12))


def test_auto_takes_the_gpu_for_large_jobs_unless_told_otherwise(emulator, monkeypatch):
    X, y = blobs(30)
    assert Trainer().fit(X, y).report_.backend == "numpy"
    assert Trainer().fit(emulator.put(X), y).report_.backend == "cuda"
    monkeypatch.setattr(select, "WORTH_A_GPU", 100)
    assert Trainer().fit(X, y).report_.backend == "cuda"
    monkeypatch.setenv("GPULIN_BACKEND", "numpy")
    assert Trainer().fit(emulator.put(X), y).report_.backend == "numpy"
    assert Trainer(backend="cuda").fit(X, y).report_.backend == "cuda"


def test_a_card_without_cupy_is_an_error_if_asked_for_and_else_one_warning(monkeypatch):
    def no_cupy():
        raise cuda.CudaUnavailable("CuPy is missing: pip install it", needs_cupy=True)

    monkeypatch.setattr(cuda.device, "open_device", no_cupy)
    monkeypatch.setattr(select, "_has_cupy", lambda: False)
    with pytest.raises(RuntimeError, match="CuPy is missing"):
        Trainer(backend="cuda").fit(*blobs(12))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert {Trainer().fit(*blobs(12)).report_.backend for _ in range(2)} == {"numpy"}
    assert ["pip install" in str(warning.message) for warning in caught] == [True]


@pytest.mark.parametrize("options", [{}, {"loss": "hinge"}, {"solver": "sgd"}], ids=str)
def test_ctrl_c_interrupts_and_leaves_the_best_model(monkeypatch, options):
    record, (X, y) = Progress.record, blobs(400, spread=2)

    def record_then_interrupt(progress, *args, **kwargs):
        record(progress, *args, **kwargs)
        if len(progress.history) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(Progress, "record", record_then_interrupt)
    model = Trainer(**options)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert not model.report_.converged and model.report_.stop_reason == "interrupted"
    assert model.score(X, y) > 0.9


@pytest.mark.parametrize(
    ("terminal", "verbose", "shown"),
    [(True, 0, True), (False, 0, False), (True, -1, False), (False, 1, True)],
)
def test_progress_shows_in_a_terminal_and_not_in_a_pipe(monkeypatch, terminal, verbose, shown):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr(feedback, "SECONDS_BEFORE_BAR", 0)
    Trainer(verbose=verbose).fit(*blobs(100))
    assert ("tol 0.0001" in stream.getvalue()) if shown else stream.getvalue() == ""
