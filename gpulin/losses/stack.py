"""Several models side by side, as one loss on all their scores.

Model m has the columns mK to (m + 1)K, and a column of its own in the targets' y and weights. So
n rows of M·K scores are n·M examples of K, and one pass over X serves every model.
"""

from collections.abc import Callable

from gpulin.losses.base import Array, Loss, Targets

TRAITS = ("coupled", "penalised", "smooth", "reaches_zero", "table", "parameter")


class Stack(Loss):
    """Its values are n×M."""

    def __init__(self, each: Loss) -> None:
        self._each = each
        vars(self).update({trait: getattr(each, trait) for trait in TRAITS})
        if proximal := each.proximal:
            vars(self)["proximal"] = lambda sigma: Stack(proximal(sigma))

    @property
    def each(self) -> Loss:
        return self._each

    def alike(self, other: Loss) -> Loss:
        return Stack(other)

    def evaluate(self, S: Array, targets: Targets) -> Array:
        scores = targets.fold(S)
        values = self.each.evaluate(scores, targets.folded())
        targets.store(S, scores)
        return targets.unfold(values)

    def curvature(self, slopes: Array, targets: Targets) -> Array:
        return _of_each(self.each.curvature, slopes, targets)

    def dual_values(self, slopes: Array, targets: Targets) -> Array:
        return _of_each(self.each.dual_values, slopes, targets)

    def room(self, slopes: Array, targets: Targets) -> Array:
        return _of_each(self.each.room, slopes, targets)


def _of_each(method: Callable[[Array, Targets], Array], slopes: Array, targets: Targets) -> Array:
    """These read only the labels, so no table is folded for them."""
    return targets.unfold(method(targets.fold(slopes), Targets(targets.y).folded()))
