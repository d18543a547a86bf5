import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpulin import Candidates, Trainer
from gpulin.losses import LOSSES
from tests.training.oracles import blobs

pd = pytest.importorskip("pandas")
InferenceSession = pytest.importorskip("onnxruntime").InferenceSession
to_onnx = pytest.importorskip("skl2onnx").to_onnx


def data(K):
    random = np.random.default_rng(K)
    y = np.arange(120) % K
    X = random.normal(size=(K, 5))[y] + random.normal(size=(120, 5)) + 1
    return X.astype(np.float32), np.array(["pear", "fig", "lime", "date"])[y]


def assert_same_answers(trainer, X):
    theirs = trainer.to_sklearn()
    assert b"gpulin" not in pickle.dumps(theirs)
    assert_array_equal(theirs.predict(X), trainer.predict(X))
    assert_allclose(theirs.decision_function(X), trainer.decision_function(X), atol=1e-4)
    assert hasattr(theirs, "predict_proba") == hasattr(trainer, "predict_proba")
    if hasattr(trainer, "predict_proba"):
        assert_allclose(theirs.predict_proba(X), trainer.predict_proba(X), atol=1e-6)
    return theirs


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("K", [2, 4])
def test_every_loss_answers_alike_in_scikit_learn_and_onnx(loss, K):
    X, y = data(K)
    trainer, X = Trainer(loss).fit(X, y), np.vstack([X, 3 * X - 1])
    theirs = assert_same_answers(trainer, X)
    options = {"zipmap": False} if hasattr(theirs, "predict_proba") else None
    session = InferenceSession(to_onnx(theirs, X[:1], options=options).SerializeToString())
    labels, probabilities = session.run(None, {"X": X})
    assert_array_equal(labels, trainer.predict(X))
    if options:
        assert_allclose(probabilities, trainer.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("K", [2, 4])
def test_label_features_and_a_hinges_margins_are_plain_weights(K):
    (X, y), random = data(K), np.random.default_rng(0)
    assert_same_answers(Trainer(label_features=random.normal(size=(K, 3))).fit(X, y), X)
    assert_same_answers(Trainer("hinge", cost=np.tri(K, k=-1) + 1 - np.eye(K)).fit(X, y), X)


@pytest.mark.parametrize("loss", ["ova_logistic", "ova_hinge"])
@pytest.mark.parametrize("labels", [2, 3])
def test_several_labels_in_a_row(loss, labels):
    frame = pd.DataFrame(data(4)[0], columns=list("abcde"))
    assert_same_answers(Trainer(loss).fit(frame, frame.iloc[:, :labels] > 1), frame)


def test_the_export_has_its_own_weights_and_the_chosen_C():
    X, y = blobs(60)
    trainer = Trainer(C="auto").fit(X, y)
    theirs = trainer.to_sklearn()
    theirs.coef_ *= 0
    assert trainer.coef_.any() and theirs.C == trainer.C_


def test_what_scikit_learn_cannot_express_is_refused():
    X, y = data(2)
    with pytest.raises(ValueError, match="cannot predict by cost"):
        Trainer(cost=[[0, 1], [5, 0]]).fit(X, y).to_sklearn()
    with pytest.raises(ValueError, match="no estimator for Candidates"):
        Trainer().fit(Candidates(X, np.arange(120) // 2), y == "fig").to_sklearn()
