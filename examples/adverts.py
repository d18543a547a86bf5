"""Choosing an advert. Each simulated user is offered a few, and every offer is different.

Adverts are not classes here: the model scores Ψ(user, advert), the products of the user's traits
with the advert's topics, so it can rank adverts that it never saw.
"""

import numpy as np
from matplotlib import pyplot

from gpulin import Candidates, Trainer

TRAITS, TOPICS = ["young", "parent", "rural"], ["games", "toys", "tools", "travel"]
TASTE = np.array([[2.0, -0.5, -1, 1], [-0.5, 2, 0.5, -1], [0, 0, 1.5, -0.5]])
random = np.random.default_rng(0)


def visits(count):
    users = random.normal(size=(count, len(TRAITS)))
    offers = [random.normal(size=(random.integers(2, 7), len(TOPICS))) for _ in users]
    clicked = []
    for user, adverts in zip(users, offers, strict=True):
        appeal = adverts @ (user @ TASTE) + random.gumbel(size=len(adverts))
        clicked.extend(appeal == appeal.max())
    candidates = Candidates.from_function(
        psi=lambda visit, advert: np.outer(users[visit], advert).ravel(),
        examples=range(count),
        labels=lambda visit: offers[visit],
    )
    return candidates, clicked


trainer = Trainer().fit(*visits(3000))
learnt = trainer.coef_.reshape(TASTE.shape)

offered, clicked = visits(1000)
accuracy, chance = trainer.score(offered, clicked), np.mean(1 / np.bincount(offered.groups))
print(f"the first choice is the one clicked in {accuracy:.1%} of visits; by chance, {chance:.1%}")

figure, axes = pyplot.subplots(1, 2, figsize=(7, 2.6), layout="constrained", sharey=True)
for ax, title, weights in zip(axes, ("true taste", "learnt"), (TASTE, learnt), strict=True):
    ax.imshow(weights, cmap="coolwarm", vmin=-3, vmax=3)
    ax.set(title=title, xticks=range(4), xticklabels=TOPICS, yticks=range(3), yticklabels=TRAITS)
    for (row, column), weight in np.ndenumerate(weights):
        ax.text(column, row, f"{weight:z.1f}", ha="center", va="center")
figure.savefig("adverts.png")
