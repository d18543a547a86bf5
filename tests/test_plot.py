import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from sklearn.datasets import load_iris

from gpulin import Trainer, plot

matplotlib.use("agg")
X, y = load_iris(return_X_y=True)


@pytest.fixture(autouse=True)
def closing_figures():
    yield
    pyplot.close("all")


def test_convergence_ends_below_tol():
    gaps, tol = plot.convergence(Trainer(tol=1e-6).fit(X, y)).lines
    assert gaps.get_ydata()[0] > tol.get_ydata()[0] == 1e-6 >= gaps.get_ydata()[-1]


def test_convergence_without_a_gap_shows_the_objective():
    trainer = Trainer("perceptron", max_iter=5, tol=0).fit(X, y)
    (line,) = plot.convergence(trainer).lines
    assert line.get_ydata().tolist() == [step.objective for step in trainer.report_.history]


@pytest.mark.filterwarnings("ignore:the best C")
def test_the_path_is_sorted_and_shows_no_penalty_as_a_level():
    trainer = Trainer().fit_path(X[:, :1], y, [1, np.inf, 0.001], cv=2)
    curve, level, *_ = plot.path(trainer).lines
    scores = trainer.path_.scores
    assert curve.get_xydata().tolist() == [[0.001, scores[2]], [1, scores[0]]]
    assert level.get_ydata()[0] == scores[1]


def test_each_point_lies_in_a_region_of_its_colour_and_names_stay_text():
    frame = pd.DataFrame([[0, 0], [9, 1], [1, 5]], columns=[r"$\a$", "b"])
    labels = [r"$\b$", "_c", "d"]
    ax = plot.decision_regions(Trainer(C=100).fit(frame, labels), frame, labels)
    ax.figure.canvas.draw()
    (image,), (points,) = ax.images, ax.collections
    left, right, bottom, top = image.get_extent()
    for (across, up), colour in zip(frame.to_numpy(), points.get_facecolors(), strict=True):
        shares = np.array([(up - bottom) / (top - bottom), (across - left) / (right - left)])
        assert image.get_array()[*(shares * plot.GRID_POINTS).astype(int)].tolist() == list(colour)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == labels


def test_what_cannot_be_drawn_is_refused():
    trainer = Trainer().fit(X, y)
    with pytest.raises(ValueError, match="fit it with C='auto'"):
        plot.path(trainer)
    with pytest.raises(ValueError, match="need 2 features, but X has 4"):
        plot.decision_regions(trainer, X)
