"""Softmax on four separable clusters. Each class gets a convex region with straight borders."""

from matplotlib import pyplot
from sklearn.datasets import make_blobs

from gpulin import Trainer, plot

centres = [(-4, -3), (-3, 4), (1, 0), (6, 3)]
X, y = make_blobs(240, centers=centres, cluster_std=0.8, random_state=0)

trainer = Trainer(C=10).fit(X, y)
print(f"training accuracy: {trainer.score(X, y):.0%}")

figure, (left, right) = pyplot.subplots(1, 2, figsize=(8, 3.2), layout="constrained")
plot.decision_regions(trainer, X, y, ax=left)
plot.convergence(trainer, ax=right)
figure.savefig("decision_regions.png")
