"""Default fits on awkward problems, each judged: `python -m bench.awkward COUNT [FIRST_SEED]`."""

import argparse
from concurrent.futures import ProcessPoolExecutor

from threadpoolctl import threadpool_limits

from tests.training.awkward import awkward
from tests.training.judge import verdict


def outcome(seed):
    """What happened, whether the problem is a business table, and a line about it."""
    problem = awkward(seed)
    try:
        with threadpool_limits(1):
            found = verdict(problem)
    except Exception as error:
        return "exception or NaN", "business" in problem.kinds, f"{seed}: {problem}: {error!r}"
    kind = "false claim" if found.false_claim else "converged" if found.converged else "unconverged"
    stop, steps = found.report.stop_reason.partition(":")[0], found.report.iterations
    line = f"{seed}: {problem}: {stop} after {steps} steps, {found.excess:.2g} tol above the judge"
    return kind, "business" in problem.kinds, line


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("first_seed", type=int, nargs="?", default=0)
    arguments, results = parser.parse_args(), []
    with ProcessPoolExecutor() as pool:
        seeds = range(arguments.first_seed, arguments.first_seed + arguments.count)
        for kind, business, line in pool.map(outcome, seeds):
            results.append((kind, business))
            if kind != "converged":
                print(f"{kind}: {line}", flush=True)
    for kind in ("converged", "unconverged", "false claim", "exception or NaN"):
        tables = results.count((kind, True))
        print(f"{kind}: {tables + results.count((kind, False))}, of which {tables} business tables")
