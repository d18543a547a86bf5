"""Small inputs with known answers, each standing for a kind of fault."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, load_iris, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold

from gpulin import Trainer
from tests.training.oracles import blobs, objective

both_losses = pytest.mark.parametrize("loss", ["softmax", "hinge"])


def assert_same_model(one, other, atol=1e-5):
    assert_allclose(one.coef_, other.coef_, atol=atol)
    assert_allclose(one.intercept_, other.intercept_, atol=10 * atol)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_raw_features(trainer, dtype):
    X, y = load_wine(return_X_y=True)
    model = trainer().fit(X.astype(dtype), y)
    assert objective(model, X, y) == pytest.approx(11.07796, rel=1e-4)
    assert model.report_.converged and model.coef_.dtype == dtype


@pytest.mark.parametrize(
    ("loss", "optimum", "tol"), [("softmax", 10.385309, 1e-4), ("hinge", 0.42145496, 1e-3)]
)
def test_digits_trains_end_to_end(device, trainer, loss, optimum, tol):
    X, y = (part[:1437] for part in load_digits(return_X_y=True))
    model = trainer(loss, fit_intercept=loss == "softmax").fit(device.put(X), device.put(y))
    assert model.report_.backend == device.backend_name
    assert objective(model, X, y) == pytest.approx(optimum, rel=tol)
    assert model.report_.objective == pytest.approx(objective(model, X, y), rel=1e-9)
    assert_array_equal(device.get(model.predict(device.put(X))), y)


@both_losses
def test_stopping_is_blind_to_scale(trainer, loss):
    X, y = load_iris(return_X_y=True)
    plain, small = trainer(loss).fit(X, y), trainer(loss, C=1e8).fit(X * 1e-4, y)
    assert_array_equal(small.predict(X * 1e-4), plain.predict(X))


@both_losses
def test_twice_the_rows_at_half_the_C(trainer, loss):
    X, y = blobs(30)
    assert_same_model(trainer(loss, C=0.5).fit(np.r_[X, X], np.r_[y, y]), trainer(loss).fit(X, y))


def test_float32_names_its_precision(trainer):
    X, y = load_wine(return_X_y=True)
    with pytest.warns(ConvergenceWarning, match="precision"):
        model = trainer(tol=1e-12).fit(np.float32(X), y)
    assert not model.report_.converged and "precision" in model.report_.stop_reason
    assert objective(model, X, y) == pytest.approx(11.07796, rel=1e-6)


@pytest.mark.parametrize("loss", ["softmax", "ova_logistic"])
def test_separable_data_without_a_penalty_have_no_minimum(trainer, loss):
    X, y = blobs(60, spread=8)
    with pytest.warns(ConvergenceWarning, match="separable"):
        model = trainer(loss, C=np.inf).fit(X, y)
    assert np.isfinite(model.coef_).all() and model.score(X, y) == 1


@pytest.mark.parametrize("loss", ["hinge", "ova_hinge", "ova_squared_hinge"])
def test_a_hinge_without_a_penalty_reaches_zero_on_separable_data(trainer, loss):
    X, y = blobs(60, spread=8)
    model = trainer(loss, C=np.inf).fit(X, y)
    assert objective(model, X, y) == 0 and "separable" in model.report_.stop_reason


def test_the_intercept_is_not_penalised(trainer):
    X, y = np.array([[100.0], [101], [103], [104], [106], [107]]), np.repeat([0, 1, 2], 2)
    model = trainer("hinge").fit(X, y)
    assert model.score(X, y) == 1 and objective(model, X, y) == pytest.approx(1, rel=1e-3)


def test_weights_are_not_ignored(trainer):
    model = trainer().fit(np.zeros((3, 1)), [0, 1, 2], sample_weight=[1, 2, 7])
    assert_allclose(model.predict_proba(np.zeros((1, 1))), [[0.1, 0.2, 0.7]], atol=1e-6)


@both_losses
def test_integer_weights_give_the_model_of_repeated_rows(trainer, loss):
    (X, y), counts = blobs(32), np.arange(32) % 4
    repeated = trainer(loss).fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_same_model(trainer(loss).fit(X, y, counts), repeated)


@pytest.mark.parametrize("loss", ["softmax", "hinge", "ova_logistic", "ova_hinge", "perceptron"])
def test_a_weightless_class_keeps_its_place(trainer, loss):
    y = np.repeat([0, 1, 2], 10)
    X = (10 * y + np.random.default_rng(0).normal(size=30))[:, None]
    model = trainer(loss).fit(X, y, y != 1)
    assert_array_equal(model.predict(X[y != 1]), y[y != 1])
    assert model.coef_.shape == (3, 1) and model.report_.converged


def test_extreme_scores(trainer):
    model = trainer().fit(*blobs(12, 3))
    model.coef_, model.intercept_ = np.eye(3), np.zeros(3)
    X = np.array([[-1000.0, -1001, -1002], [1e30, -1e30, 0]])
    assert_allclose(model.predict_proba(X), [[0.665, 0.245, 0.090], [1, 0, 0]], atol=5e-4)
    assert np.isfinite(model.predict_log_proba(X)).all()


def misaligned(X):
    moved = np.empty(X.nbytes + 1, np.uint8)[1:].view(X.dtype).reshape(X.shape)
    moved[...] = X
    return moved


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        lambda X: X.repeat(2, axis=0).repeat(2, axis=1)[::2, ::2],
        lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
        misaligned,
        lambda X: X.astype(">f8"),
    ],
)
def test_layouts(trainer, arrange):
    (X, y), weights = blobs(40), np.linspace(1, 2, 40)
    given = arrange(X), y.repeat(2)[::2], weights.repeat(3)[::3]
    for array in given:
        array.flags.writeable = False
    model, plain = trainer().fit(*given), trainer().fit(X, y, weights)
    assert_same_model(model, plain, atol=1e-7)
    assert_allclose(model.decision_function(given[0]), plain.decision_function(X), atol=1e-6)


@pytest.mark.parametrize(
    "labels", [[10, 50, 20], ["b", "é", "a"], [True, False], [3.0, -1.0, 2.0], [2**40, -5, 0]]
)
def test_labels_come_back(trainer, labels):
    (X, y), labels = blobs(30, K=len(labels), spread=6), np.array(labels)
    model = trainer().fit(X, labels[y])
    assert_array_equal(model.predict(X), labels[y], strict=True)
    assert_array_equal(model.coef_, trainer().fit(X, labels.argsort().argsort()[y]).coef_)


def test_a_class_missing_from_a_fold_or_batch_keeps_its_column(trainer):
    X, y = load_iris(return_X_y=True)
    model = trainer(scoring="accuracy").fit_path(X, y, [1.0], cv=KFold(3))
    assert model.predict_proba(X).shape == (150, 3) and model.path_.scores[0] == 0
    model = trainer().partial_fit(X[y != 1], y[y != 1], classes=[2, 0, 1])
    assert_array_equal(model.predict_proba(X[y != 1]).argmax(axis=1), y[y != 1])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"loss": "hinge"},
        {"l1_ratio": 0.5, "tol": 1e-12},
        {"solver": "gd", "max_iter": 20},
        {"solver": "sgd", "max_iter": 3, "average": True},
        {"solver": "sgd", "max_iter": 3, "l1_ratio": 0.5, "learning_rate": 0.1},
        {"loss": "perceptron", "max_iter": 3, "average": True},
    ],
    ids=str,
)
def test_sparse_gives_the_dense_model(device, trainer, options):
    X, y = blobs(48, 12)
    X[X < 1.2], X[:, 0], X[::7] = 0, X[:, 0] + 9, 0
    sparse = trainer(**options).fit(device.put(scipy.sparse.csr_matrix(X)), y)
    assert_same_model(sparse, trainer(**options).fit(X, y))


@pytest.mark.parametrize("loss", ["softmax", "hinge", "perceptron"])
def test_a_fit_repeats_to_the_bit(trainer, loss):
    X, y = blobs(330, spread=2)
    first, second = (trainer(loss).fit(np.float32(X), y) for _ in range(2))
    assert_array_equal(first.coef_, second.coef_)


def test_cost_is_indexed_by_true_then_predicted(trainer):
    X, y, cost = np.zeros((3, 1)), [0, 0, 1], [[0, 1], [5, 0]]
    assert_array_equal(trainer(cost=cost).fit(X, y).predict(X), [1, 1, 1])
    assert trainer("hinge", cost=cost).fit(X, y).intercept_ == pytest.approx([-1], abs=1e-3)


def test_a_pickle_from_a_gpu_predicts_without_one(emulator, monkeypatch):
    X, y = blobs(30, spread=6)
    pickled = pickle.dumps(Trainer(backend="cuda").fit(emulator.put(X), y))
    monkeypatch.undo()
    assert b"emulator" not in pickled and b"cupy" not in pickled
    assert_array_equal(pickle.loads(pickled).predict(X), y)


def spoilt(X, entry):
    X = X.copy()
    X[4, 2] = entry
    return X


def test_bad_input_is_named_and_leaves_the_earlier_fit(trainer):
    X, y = blobs(30)
    model = trainer().fit(X, y)
    before = model.decision_function(X)
    for arguments, message in [
        ((spoilt(X, np.nan), y), "X contains NaN in row 4, column 2"),
        ((scipy.sparse.csr_array(spoilt(X, np.inf)), y), "X contains infinity in row 4, column 2"),
        ((spoilt(X.astype(object), "text"), y), "X must hold only numbers"),
        ((X, y, -np.ones(30)), "sample_weight is negative"),
        ((X, y, np.zeros(30)), "sample_weight.* is zero for every row"),
        ((X, y * 0), "y has only one class"),
        ((X, y + 0.5), "continuous"),
        ((X, np.array([None, *y[1:]])), "y has missing labels"),
        ((X[:0], y[:0]), "X has no rows"),
        ((X[:, 0], y), "Reshape your data"),
        ((X, y[1:]), "X and y have unequal lengths"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(*arguments)
        assert_array_equal(model.decision_function(X), before)
    for method in (model.predict, model.predict_proba):
        with pytest.raises(ValueError, match="X has 4 features, but Trainer is expecting 5"):
            method(X[:, 1:])
        with pytest.raises(ValueError, match="X contains NaN in row 4, column 2"):
            method(spoilt(X, np.nan))
