"""A slice of the awkward problems. `python -m bench.awkward` runs thousands."""

import pytest

from gpulin.fitting import fit
from tests.training.awkward import awkward
from tests.training.judge import verdict

HARD = {
    "nanoseconds under a hinge": 45,
    "a date at a huge C": 148,
    "sentinels that tie two classes": 242,
    "a sparse sentinel under L1": 1010,
    "a wide squared hinge under L1": 661,
    "losses below float64's epsilon": 577,
    "nanoseconds under L1": 906,
    "a margin within the rounding of a time": 100976,
    "sentinels on a hinge's kink": 13737,
}


@pytest.fixture(autouse=True)
def default_stop(monkeypatch):
    monkeypatch.setattr(fit, "TINY_WORK", 0)


@pytest.mark.parametrize("seed", [*range(60), *HARD.values()], ids=[*map(str, range(60)), *HARD])
def test_a_default_fit_converges_and_the_judge_agrees(seed):
    found = verdict(awkward(seed), backend="numpy")
    assert found.converged and found.excess <= 1


@pytest.mark.parametrize("seed", range(0, 24, 2))
@pytest.mark.parametrize("options", [{"max_iter": 3}, {"solver": "gd"}, {"solver": "sgd"}], ids=str)
def test_a_fit_that_falls_short_does_not_claim_otherwise(seed, options):
    problem = awkward(seed)
    problem.options.pop("l1_ratio", None)
    assert not verdict(problem, **{"max_iter": 20, "backend": "numpy"} | options).false_claim
