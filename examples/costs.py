"""A cost matrix changes the confusion matrix: more false alarms, and fewer missed faults."""

import numpy as np
from matplotlib import pyplot
from sklearn.datasets import make_blobs
from sklearn.metrics import ConfusionMatrixDisplay, confusion_matrix

from gpulin import Trainer

STATES = ["sound", "worn", "faulty"]
COST = np.array([[0, 1, 2], [1, 0, 1], [20, 10, 0]])  # a row is a true state, a column a prediction

X, y = make_blobs([2400, 1200, 400], centers=[(0, 0), (2, 1), (3, 3)], random_state=0)
X_train, y_train, X_test, y_test = X[:2000], y[:2000], X[2000:], y[2000:]

confusions = {}
figure, axes = pyplot.subplots(1, 2, figsize=(7.5, 3.4), layout="constrained")
for ax, (name, cost) in zip(axes, {"without costs": None, "with costs": COST}.items(), strict=True):
    trainer = Trainer(cost=cost).fit(X_train, y_train)
    confusions[name] = confusion = confusion_matrix(y_test, trainer.predict(X_test))
    title = f"{name}: total cost {(confusion * COST).sum():,}"
    print(title, confusion, sep="\n")
    display = ConfusionMatrixDisplay(confusion, display_labels=STATES)
    display.plot(ax=ax, cmap="Blues", colorbar=False)
    ax.set_title(title)
figure.savefig("costs.png")
