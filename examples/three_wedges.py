"""Three wedges: one-vs-all's middle classifier fails, but a joint model separates all three.

No line through the origin has the middle wedge on one side and both others on the other. The joint
model needs no such line, only that the middle class scores highest within its own wedge.
"""

import numpy as np
from matplotlib import pyplot

from gpulin import Trainer, plot

random = np.random.default_rng(0)
wedges = {"left": (108, 150), "middle": (78, 102), "right": (30, 72)}  # in degrees
y = random.choice(list(wedges), 200, p=[0.4, 0.2, 0.4])
angles = np.radians([random.uniform(*wedges[label]) for label in y])
X = random.uniform(0.3, 1, (len(y), 1)) * np.c_[np.cos(angles), np.sin(angles)]

one_vs_all = Trainer("ova_logistic", C=100, fit_intercept=False).fit(X, y)
claimed = one_vs_all.decision_function(X[y == "middle"])[:, 1] > 0
print(f"one-vs-all's middle classifier claims {claimed.sum()} of its {len(claimed)} points")

joint = Trainer("softmax", C=100, fit_intercept=False).fit(X, y)
print(f"the joint model is right about {joint.score(X, y):.0%} of all points")

# One-vs-all's middle classifier is this binary one.
sides = np.where(y == "middle", "middle", "the rest")
middle = Trainer("ova_logistic", C=100, fit_intercept=False).fit(X, sides)

figure, (left, right) = pyplot.subplots(1, 2, figsize=(8, 3.2), layout="constrained", sharey=True)
plot.decision_regions(middle, X, sides, ax=left).set_title("the middle against the rest")
plot.decision_regions(joint, X, y, ax=right).set_title("the joint model")
figure.savefig("three_wedges.png")
