"""The most memory that a solver may want, and what happens when it runs out."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import numpy as np

from gpulin.fitting.formulation import Formulation
from gpulin.fitting.options import Options
from gpulin.objective.hessian import MOST_COPIED_ENTRIES
from gpulin.objective.tables import PACKED_WIDTH, keeps_tables, packs_tables
from gpulin.preconditioners.base import Shape
from gpulin.preconditioners.ladder import largest_sizes
from gpulin.shards.budget import Budget, DoesNotFit, check_memory_limit
from gpulin.shards.part import Extent
from gpulin.solvers.lbfgs import pair_count

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

MOST_SIDE = 2**31 - 1
"""Features or classes: class indices and cuBLAS's sizes have 32 bits."""

VECTORS = {"auto": 16, "gd": 9, "sgd": 14}
"""Weight-sized float64 arrays: iterates, gradients, directions and their temporaries."""

TABLES = 3
"""The duals, and the curvature or the next duals, before and after rows are dropped."""

MATRIX_COPIES = 4
"""Of a preconditioner: a shard's sum, the total so far, the new total, and its factor."""


def budget_for(options: Options, form: Formulation, extent: Extent, classes: int) -> Budget:
    d = extent.features
    if max(d, classes) > MOST_SIDE:
        raise ValueError(
            f"X has {d:,} features and y {classes:,} classes; the most of either is {MOST_SIDE:,}"
        )
    limit, width = check_memory_limit(options.memory_limit), d + form.intercept
    size, by_default = form.outputs * width, options.method == "auto"
    vectors = VECTORS[options.method] + 2 * pair_count(size) * (by_default and form.loss.smooth)
    shared = sum(np.size(array) for array in (form.cost, form.label_features) if array is not None)
    state = {"the weights": 8 * size, "the solver's state": 8 * (vectors * size + 2 * shared)}
    if not by_default:
        return Budget(limit, state, outputs=form.outputs, shuffles=options.method == "sgd")

    scores = extent.rows * form.scores_per_row
    stores = keeps_tables(form.loss, scores)
    shape = Shape(
        form.outputs,
        form.scores_per_row,
        width,
        scores,
        form.loss.coupled,
        extent.sparse,
        form.models or 1,
    )
    anywhere, alone = largest_sizes(shape)
    return Budget(
        limit,
        state,
        preconditioner=8 * MATRIX_COPIES * anywhere.entries,
        lone_preconditioner=8 * MATRIX_COPIES * max(alone.entries - anywhere.entries, 0),
        outputs=form.outputs,
        tables=TABLES * stores,
        table_width=2 * PACKED_WIDTH
        if packs_tables(scores, form.scores_per_row // shape.models)
        else MOST_SIDE,
        most_copied=MOST_COPIED_ENTRIES * stores,
        row_scratch=16 * anywhere.row_entries,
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
