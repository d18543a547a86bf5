import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import gpulin
from gpulin import Candidates, Trainer
from tests.training.test_joint_features import clicks, stacked

sm = pytest.importorskip("statsmodels.api")
pd = pytest.importorskip("pandas")

TRAVEL = ["asc_air", "asc_train", "asc_bus", "gc", "ttme", "hinc_air"]
TRAVEL_ERRORS = [0.779055, 0.443127, 0.450266, 0.004408, 0.010440, 0.010262]


def travel_mode(*more):
    """Greene and Hensher's survey (1997), in the public domain."""
    trips = sm.datasets.modechoice.load_pandas().data
    for number, mode in enumerate(["air", "train", "bus"], 1):
        trips[f"asc_{mode}"] = 1.0 * (trips["mode"] == number)
    trips["hinc_air"] = trips["hinc"] * trips["asc_air"]
    return Candidates(trips[[*TRAVEL, *more]], trips["individual"]), trips["choice"]


def survey(K, n=600):
    random = np.random.default_rng(K)
    X = random.normal(size=(n, 3))
    y = (X @ random.normal(size=(3, K)) + random.gumbel(size=(n, K))).argmax(axis=1)
    return X * [1, 50, 0.01] + [0, 2000, 0], y


def summary_of(X, y, sample_weight=None, **options):
    return Trainer(C=np.inf, **options).fit(X, y, sample_weight).summary(X, y, sample_weight)


def test_travel_mode_gives_the_published_table():
    summary = summary_of(*travel_mode())
    assert_allclose(summary.standard_errors, TRAVEL_ERRORS, rtol=1e-4)
    assert_allclose(summary.coef[[0, 3]], [5.207443, -0.0155015], rtol=1e-5)
    assert (summary.log_likelihood, summary.aic) == pytest.approx((-199.12837, 410.25674))
    line = " ".join(str(summary).splitlines()[4].split())
    assert line == "gc -0.0155015 0.00440799 -3.52 0.000437"


@pytest.mark.parametrize("K", [2, 4])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
def test_softmax_is_statsmodels_mnlogit(device, K, intercept, form):
    X, y = survey(K)
    theirs = sm.MNLogit(y, sm.add_constant(X, prepend=False) if intercept else X).fit(disp=0)
    ours = summary_of(device.put(form(X)), y, fit_intercept=intercept, tol=1e-13)
    assert_allclose(ours.standard_errors, theirs.bse.T, rtol=1e-6)
    assert_allclose(ours.coef, theirs.params.T, rtol=1e-4)
    assert_allclose(ours.p_values, theirs.pvalues.T, atol=1e-4)
    assert (ours.log_likelihood, ours.aic) == pytest.approx((theirs.llf, theirs.aic))


def test_errors_depend_neither_on_tol_nor_on_an_offset():
    X, y = survey(3)
    exact = summary_of(X, y, tol=1e-13).standard_errors
    assert_allclose(summary_of(X, y, tol=1e-2).standard_errors, exact, rtol=1e-5)
    assert_allclose(summary_of(X + 2e7 * (X > 1e3), y).standard_errors[:, :3], exact[:, :3], 1e-5)


def test_weights_counts_and_soft_labels_are_repeats():
    (X, y), repeats = survey(3), np.arange(600) % 3
    expected = summary_of(X.repeat(repeats, axis=0), y.repeat(repeats)).standard_errors
    assert_allclose(summary_of(X, y, repeats).standard_errors, expected, rtol=1e-5)
    assert_allclose(summary_of(X, np.eye(3)[y], repeats).standard_errors, expected, rtol=1e-5)
    by_class = summary_of(X, y, class_weight={1: 2}).standard_errors
    assert_allclose(by_class, summary_of(X, y, 1 + (y == 1)).standard_errors, rtol=1e-5)
    (features, names, counts), each_click = clicks()
    ours, theirs = summary_of(Candidates(features, names), counts), summary_of(*each_click)
    assert_allclose(ours.standard_errors, theirs.standard_errors, rtol=1e-5)


def test_one_vs_all_and_multi_label_are_a_logit_for_each_class():
    X, y = survey(3)
    fits = [sm.Logit(y == k, sm.add_constant(X, prepend=False)).fit(disp=0) for k in range(3)]
    for labels in (y, np.eye(3)[y]):
        ours = summary_of(X, labels, loss="ova_logistic")
        assert_allclose(ours.standard_errors, [fit.bse for fit in fits], rtol=1e-5)
        assert ours.outcomes[1] == "1 against the rest"


def test_label_features_are_candidates():
    (X, y), Phi = survey(3), np.array([[0.0, 1], [1, 0], [2, 2]])
    features = np.einsum("kq,ia->ikqa", Phi, X).reshape(-1, 6)
    expected = summary_of(Candidates(features, stacked(X, y)[1]), stacked(X, y)[2])
    found = summary_of(X, y, label_features=Phi)
    assert_allclose(found.standard_errors.ravel(), expected.standard_errors, rtol=1e-5)


@pytest.mark.filterwarnings("ignore:with C=inf")
def test_weights_that_the_data_do_not_determine_have_no_error():
    with pytest.warns(UserWarning, match="no standard error for 'psize':"):
        summary = summary_of(*travel_mode("psize"))
    assert_allclose(summary.standard_errors, [*TRAVEL_ERRORS, np.nan], rtol=1e-4)
    X, y = survey(3)
    frame = pd.DataFrame({"age": X[:, 0], "north": X[:, 2] > 0, "south": X[:, 2] <= 0, "ten": 10.1})
    with pytest.warns(UserWarning, match="for 'south', 'ten':"):
        trapped = summary_of(frame, y)
    plain = summary_of(frame[["age", "north"]], y)
    assert_allclose(trapped.standard_errors[:, [0, 1, 4]], plain.standard_errors, rtol=1e-5)
    assert trapped.aic == pytest.approx(plain.aic)
    model = Trainer(C=np.inf).fit(frame, y)
    model.coef_[:, 1:3] += [[0], [1], [2]]
    model.intercept_ -= [0, 1, 2]
    with pytest.warns(UserWarning, match="for 'north', 'south', 'ten', 'intercept':"):
        shared = model.summary(frame, y)
    assert_allclose(shared.standard_errors[:, 0], plain.standard_errors[:, 0], rtol=1e-5)


@pytest.mark.parametrize("form", [np.asarray, np.float32, scipy.sparse.csr_matrix])
def test_the_last_of_a_full_set_of_dummies_is_held_at_zero(device, form):
    X, y = survey(3)
    X = np.c_[X, np.eye(4)[np.arange(600) % 4], 2 * X[:, 0] - X[:, 2]]
    with pytest.warns(UserWarning, match="columns 6, 7 can have no effect"):
        model = Trainer(C=np.inf).fit(device.put(form(X)), y)
    assert model.report_.converged and not model.coef_[:, 6:].any()
    assert_allclose(model.coef_[:, :6], Trainer(C=np.inf).fit(X[:, :6], y).coef_, atol=1e-2)


def test_a_small_difference_of_two_columns_is_not_taken_for_none():
    X, y = survey(2)
    start = np.random.default_rng(0).normal(size=600) * 1e7
    found = Trainer(C=np.inf).fit(np.c_[start, start + X[:, 0]], y)
    expected = Trainer(C=np.inf).fit(np.c_[start, X[:, 0]], y)
    assert found.report_.objective == pytest.approx(expected.report_.objective, rel=1e-4)


def test_an_outlier_does_not_make_columns_alike():
    X, y = survey(2)
    X[0], y[0] = 1e12, Trainer(C=np.inf).fit(X, y).predict([[1e12] * 3])[0]
    assert Trainer(C=np.inf).fit(X, y).coef_.all()


def test_a_loaded_model_has_the_same_summary(tmp_path):
    offers, chosen = travel_mode()
    (model := Trainer(C=np.inf).fit(offers, chosen)).save(tmp_path / "m")
    assert str(gpulin.load(tmp_path / "m").summary(offers, chosen)) == str(
        model.summary(offers, chosen)
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_what_has_no_summary_says_why():
    X, y = survey(3)
    with pytest.raises(ValueError, match="use C=inf"):
        Trainer().fit(X, y).summary(X, y)
    with pytest.raises(ValueError, match="needs a likelihood"):
        Trainer("hinge").fit(X, y).summary(X, y)
    with pytest.raises(ValueError, match="separable"):
        summary_of(X, X[:, 0] > 0)
    model = Trainer(C=np.inf).fit(X, y)
    with pytest.raises(ValueError, match="not at the maximum likelihood of these data"):
        model.summary(X, y[::-1])
    with pytest.raises(ValueError, match="NaN"):
        model.summary(np.where(X > 2100, np.nan, X), y)
