"""Iris by plain gradient descent, as in the textbook, beside the default solver."""

import numpy as np
from matplotlib import pyplot
from sklearn.datasets import load_iris

from gpulin import Trainer

X, y = load_iris(return_X_y=True)
test = np.arange(len(y)) % 5 == 4

descent = Trainer(C=np.inf, solver="gd", learning_rate=0.01, max_iter=2**17, tol=0)
descent.fit(X[~test], y[~test])
error = 1 - descent.score(X[test], y[test])
print(f"test error after {descent.n_iter_:,} steps: {error:.2%}")
print("W =", descent.coef_.round(5), "b =", descent.intercept_.round(5), sep="\n")

# This one warns: setosa can be split off perfectly, so some weights could grow for ever.
default = Trainer(C=np.inf, tol=1e-4).fit(X[~test], y[~test])

figure, ax = pyplot.subplots(figsize=(5, 3.2), layout="constrained")
for name, trainer in {"gradient descent": descent, "the default solver": default}.items():
    history = trainer.report_.history
    ax.loglog([step.passes for step in history], [step.objective for step in history], label=name)
ax.set(xlabel="passes over the data", ylabel="summed loss")
ax.legend()
figure.savefig("iris.png")
