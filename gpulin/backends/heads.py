"""Linear maps from a matrix's outputs, XWᵀ + b, to class scores, each with its adjoint."""

from collections.abc import Callable
from dataclasses import dataclass

from gpulin.losses import Array


class Head:
    """The ordinary model: a row is an example, and its outputs are the scores."""

    span = 1
    """Matrix rows an example."""

    features: Array = None
    """Φ, if the classes' scores are mixtures of the outputs."""

    outputs_are_scores = True

    def converted(self, convert: Callable[[Array], Array]) -> "Head":
        """With its arrays elsewhere."""
        return self

    def classes(self, outputs: int) -> int:
        return outputs

    def scores(self, outputs: Array) -> Array:
        """(examples · span, outputs) to contiguous (examples, classes)."""
        return outputs

    def adjoint(self, slopes: Array) -> Array:
        return slopes


PLAIN = Head()


@dataclass(frozen=True)
class LabelFeatureHead(Head):
    """Class k scores the inner product of the outputs with its row of Φ."""

    features: Array  # (K, q), on the backend and in the dtype of the scores
    outputs_are_scores = False

    def converted(self, convert: Callable[[Array], Array]) -> Head:
        return LabelFeatureHead(convert(self.features))

    def classes(self, outputs: int) -> int:
        return len(self.features)

    def scores(self, outputs: Array) -> Array:
        return outputs @ self.features.T

    def adjoint(self, slopes: Array) -> Array:
        return slopes @ self.features


@dataclass(frozen=True)
class GroupHead(Head):
    """Each `span` adjacent rows are one example's candidates, with one output each."""

    span: int
    outputs_are_scores = False

    def classes(self, outputs: int) -> int:
        return self.span

    def scores(self, outputs: Array) -> Array:
        return outputs.reshape(-1, self.span)

    def adjoint(self, slopes: Array) -> Array:
        return slopes.reshape(-1, 1)
