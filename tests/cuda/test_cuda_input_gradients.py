"""dX from the same pass as dW."""

from dataclasses import replace

import numpy as np
import pytest

from gpulin.backends.cuda.plan.job import Method, Path
from gpulin.backends.reference import backpropagation_error
from tests.cuda.support import along, problem_of

TYPES = [
    ("float64", None),
    ("float32", None),
    *((stored, weights) for stored in ("float16", "bfloat16") for weights in (None, stored)),
]
ADJOINTS = [
    ("Softmax", Method.CUBLAS),
    ("Softmax", Method.SHORT_CUBLAS),
    ("Softmax", Method.TENSOR_PRODUCT),
    ("Hinge", Method.GATHER),
]


@pytest.fixture(params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def card(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize(("stored", "weights"), TYPES)
@pytest.mark.parametrize(("loss", "adjoint"), ADJOINTS)
def test_every_method_in_chunks_with_weights_of_both_signs(card, loss, adjoint, stored, weights):
    problem = problem_of(loss, 150, 21, 301, stored, weights=weights)
    signed = problem.targets.weights * np.where(np.arange(150) % 3, 1, -1).astype(problem.dtype)
    problem = replace(
        problem, targets=replace(problem.targets, weights=signed, signed_weights=True)
    )
    if card.name == "emulator":
        card.card.guarded = True
        card.limit(scratch_bytes=1 << 17, free_bytes=0)
    backend = along(card, Path(None, adjoint))
    assert backpropagation_error(backend, problem, problem.X) <= problem.bound


@pytest.mark.parametrize("stored", ["float32", "bfloat16"])
def test_more_classes_than_one_sum_takes(card, stored):
    problem = problem_of("Softmax", 5, 16, 9001, stored, weights=stored)
    backend = along(card, Path(None, Method.SHORT_CUBLAS))
    assert backpropagation_error(backend, problem, problem.X) <= problem.bound
