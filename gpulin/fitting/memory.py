"""The most memory that a solver may want, and what happens when it runs out."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import numpy as np

from gpulin.fitting.formulation import Formulation
from gpulin.fitting.options import Options, check_memory_limit
from gpulin.losses import SmoothLoss
from gpulin.objective.hessian import MOST_COPIED_ENTRIES
from gpulin.preconditioners.base import MOST_ENTRIES
from gpulin.preconditioners.pooled import MOST_FULL_RANK
from gpulin.shards.budget import Budget, DoesNotFit
from gpulin.shards.part import Extent
from gpulin.solvers.auto import keeps_tables
from gpulin.solvers.lbfgs import pair_count

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

MOST_SIDE = 2**31 - 1
"""Features or classes: class indices and cuBLAS's sizes have 32 bits."""

VECTORS = {"auto": 16, "gd": 5, "sgd": 8}
"""Weight-sized float64 arrays: iterates, gradients, directions and their temporaries."""

TABLES = 3
"""The duals, and the curvature or the next duals, before and after rows are dropped."""

MATRIX_COPIES = 4
"""Of a preconditioner: a shard's sum, the total so far, the new total, and its factor."""


def budget_for(options: Options, form: Formulation, extent: Extent, classes: int) -> Budget:
    d, smooth = extent.features, isinstance(form.loss, SmoothLoss)
    if max(d, classes) > MOST_SIDE:
        raise ValueError(
            f"X has {d:,} features and y {classes:,} classes; the most of either is {MOST_SIDE:,}"
        )
    # The other solvers hand a smooth F to the default one, to test how near its minimum they are.
    default = options.method == "auto" or (smooth and options.tolerance > 0)
    limit, width = check_memory_limit(options.memory_limit), d + form.intercept
    size, side = form.outputs * width, form.scores_per_row * width
    vectors = VECTORS[options.method] + VECTORS["auto"] * (default and options.method != "auto")
    vectors += 2 * pair_count(size) * (default and smooth)
    shared = sum(np.size(array) for array in (form.cost, form.label_features) if array is not None)
    state = {"the weights": 8 * size, "the solver's state": 8 * (vectors * size + 2 * shared)}
    if not default:
        return Budget(limit, state, outputs=form.outputs)

    scores = extent.rows * form.scores_per_row
    stores = keeps_tables(form.loss, scores, options.l1_ratio)
    # Each kind of preconditioner: the entries of its matrices, and of a row in its sample.
    kinds = [(size * width, width), (0, 0)]
    if form.loss.coupled:
        kinds.append((max(side, size) ** 2, max(side, size)))
    if not extent.sparse and d <= MOST_FULL_RANK:
        kinds.append((d * d, d))
    entries, sampled = max(kind for kind in kinds if kind[0] <= MOST_ENTRIES)
    pairs = min(size, scores)
    low_rank = min(pairs * max(pairs, d), MOST_ENTRIES)
    return Budget(
        limit,
        state,
        preconditioner=8 * MATRIX_COPIES * entries,
        lone_preconditioner=8 * MATRIX_COPIES * max(low_rank - entries, 0),
        outputs=form.outputs,
        tables=TABLES * stores,
        most_copied=MOST_COPIED_ENTRIES * stores,
        row_scratch=16 * sampled,
    )


def releasing_memory(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A traceback holds every array of the frames in it, for as long as a notebook keeps it."""

    @wraps(function)
    def guarded(*args: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        try:
            return function(*args, **keywords)
        except DoesNotFit as error:
            failure: MemoryError = DoesNotFit(str(error))
        except MemoryError as error:
            failure = MemoryError(
                f"the fit ran out of memory ({error}); a lower memory_limit makes it hold less"
            )
        raise failure

    return guarded
