"""SGD or the perceptron as a method: an iterate a pass."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from gpulin.objective.values import loss_and_mistakes
from gpulin.solvers.iterate import Iterate, Stop
from gpulin.solvers.online.perceptron import PerceptronSteps
from gpulin.solvers.online.sgd import SgdSteps
from gpulin.solvers.online.steps import Steps
from gpulin.solvers.review import Review

PATIENT_STEPS, PATIENCE = 2000, (5, 50)  # without a gain, in a number of passes within these


def stochastic(
    rate: float | None,
    batch_size: int | None,
    average: bool | None,
    start: Iterate,
    tol: float,
    last_step: int,
) -> Iterator[Iterate]:
    """By default a perceptron is averaged, unless its last weights separate."""
    objective, position = start.objective, start.position.converted(lambda array: array.copy())
    steps: Steps
    if objective.loss.penalised:
        steps = SgdSteps(objective, position, rate, batch_size, bool(average))
    else:
        averaged = average is None or average
        steps = PerceptronSteps(objective, position, rate or 1.0, batch_size, averaged)
    batches = -(-objective.profile.examples // steps.batch_size)
    review = Review(tol, rate, patience=np.clip(PATIENT_STEPS // batches, *PATIENCE))
    for passes in count(start.steps + 1):
        steps.one_pass()
        iterate = review(objective, steps.theta(position.totals is not None), passes)
        if average is None and steps.may_separate:
            last = steps.theta(False)
            if not loss_and_mistakes(objective, last)[1]:
                iterate = Iterate(objective, last, 0.0, 0.0, passes, Stop.NO_MISTAKES)
        yield replace(iterate, position=position.converted(lambda array: array.copy()))
