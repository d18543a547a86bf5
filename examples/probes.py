"""What does a network's hidden layer know? Fifty linear probes, fitted in one call."""

import numpy as np
from matplotlib import pyplot
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score
from sklearn.neural_network import MLPClassifier

from gpulin import Trainer

pixels, digit = load_digits(return_X_y=True)
network = MLPClassifier([24], learning_rate_init=0.01, tol=1e-3, random_state=0)
network.fit(pixels[:1200] / 16, digit[:1200])
embeddings = np.maximum(pixels / 16 @ network.coefs_[0] + network.intercepts_[0], 0)

inked = pixels > 8
busiest = np.argsort(-inked.std(axis=0))[:30]
concepts = {
    "which digit": digit[:, None] == np.arange(10),
    "ink in one pixel": inked[:, busiest],
    "a coin toss": np.random.default_rng(0).random((len(digit), 10)) < 0.5,
}
Y = np.hstack(list(concepts.values()))

probes = Trainer().fit_many(embeddings[:1200], Y[:1200])
scores = np.transpose([probe.decision_function(embeddings[1200:]) for probe in probes])
auc = roc_auc_score(Y[1200:], scores, average=None)

kinds = np.repeat(list(concepts), [flags.shape[1] for flags in concepts.values()])
figure, ax = pyplot.subplots(figsize=(7.5, 3.2), layout="constrained")
for kind in concepts:
    places = np.flatnonzero(kinds == kind)
    ax.bar(places, np.sort(auc[places])[::-1], label=kind)
    print(f"{kind}: mean held-out AUC {auc[places].mean():.3f}")
ax.set(xlabel="probe", ylabel="held-out AUC", ylim=(0.4, 1))
ax.legend()
figure.savefig("probes.png")
