"""A running fit's weights in a file, so that the same fit can go on after it is killed."""

import hashlib
import time
import warnings
from dataclasses import asdict, replace
from numbers import Integral
from typing import Any

import numpy as np

from gpulin.arrays import arithmetic_dtype
from gpulin.fitting.problem import Problem
from gpulin.fitting.progress import Progress
from gpulin.losses import Array
from gpulin.objective.dual import duals_of, with_duals
from gpulin.objective.objective import Objective, loss_and_grad
from gpulin.objective.tables import Entries
from gpulin.saving.storage import FilePath, read_arrays, require_writable, write_arrays
from gpulin.solvers.iterate import Iterate, Stop
from gpulin.solvers.online.position import Position

FORMAT, VERSION = "checkpoint", 1

WORK_PER_WRITE = 50
"""The fit runs this many times as long as the last write took before there is another."""

MARK_TOLERANCE = {"float32": 1e-4, "float64": 1e-10}
"""Above what sums differ by between backends, or between ways of cutting X."""

Contents = tuple[dict[str, np.ndarray], dict[str, Any]]


def read_checkpoint(path: FilePath) -> Contents | None:
    """What the file holds, if it exists. Raises unless a checkpoint may be written there."""
    require_writable(path)
    try:
        arrays, fields = read_arrays(path)
    except FileNotFoundError:
        return None
    except ValueError:
        arrays, fields = {}, {}
    if fields.get("format") != FORMAT:
        raise ValueError(f"checkpoint: {path} exists and is not a checkpoint; choose another path")
    if fields.get("version") != VERSION:
        raise ValueError(
            f"checkpoint: {path} has format version {fields.get('version')}, and this release "
            f"reads version {VERSION}; delete it or choose another path"
        )
    return arrays, fields


class Checkpoint:
    """A watcher of `Progress`."""

    def __init__(self, path: FilePath, problem: Problem) -> None:
        self.path, self.problem = path, problem
        self.identity = _identity(problem)
        self.objective = problem.objective(problem.options.C)
        self.marks = _marks(self.objective)
        self._due, self._has_failed = 0.0, False

    def resume(self, found: Contents | None, start: Iterate, *, warm: bool) -> Iterate:
        """Where the file's fit had got to, if it is this fit; else `start`."""
        if found is None:
            return start
        (arrays, fields), options = found, self.problem.options
        try:
            arrays = {name: self._in_columns_used(name, array) for name, array in arrays.items()}
            ended, iterations = fields["stop"], int(fields["iterations"])
            if not self._is_same_fit(fields["identity"], arrays["marks"]):
                if ended:
                    return start
                raise ValueError(
                    f"checkpoint: {self.path} holds an unfinished fit of other data or options; "
                    "delete it or choose another path"
                )
            # The default solver ends at the same minimum from any start. Others count their steps.
            counted = options.method != "auto"
            spent = ended not in (None, Stop.MAX_ITER.name) or iterations >= options.iterations
            if (ended and warm) or (counted and spent):
                return start
            return self._restored(arrays, fields, replace(start, steps=iterations * counted))
        except (LookupError, TypeError) as error:
            raise ValueError(f"checkpoint: {self.path} is damaged: {error!r}") from error

    def __call__(self, progress: Progress) -> None:
        if time.perf_counter() >= self._due:
            self.write(replace(progress.latest, stop=None))

    def write(self, iterate: Iterate) -> None:
        started, get = time.perf_counter(), self.problem.backend.get
        ended = iterate.stop not in (None, Stop.INTERRUPTED) and iterate.stop
        arrays = {"marks": self.marks, "weights": _portable(iterate.objective, iterate.theta)}
        sigma = 0.0 if iterate.objective.loss.smooth else iterate.sigma
        if sigma:
            arrays |= {f"duals.{k}": v for k, v in duals_of(iterate.objective)._asdict().items()}
        position = asdict(iterate.position.converted(get)) if iterate.position else {}
        for name in [name for name, value in position.items() if isinstance(value, np.ndarray)]:
            arrays[f"position.{name}"] = position.pop(name)
        fields = {"format": FORMAT, "version": VERSION, "identity": self.identity}
        fields |= {"iterations": iterate.steps, "stop": ended.name if ended else None}
        fields |= {"position": position, "sigma": float(sigma)}
        try:
            write_arrays(self.path, arrays, fields)
        except OSError as error:  # the fit is worth more than its checkpoint
            if not self._has_failed:
                message = f"checkpoint: the fit goes on, but could not be kept: {error}"
                warnings.warn(message, stacklevel=2)
            self._has_failed = True
        self._due = started + (time.perf_counter() - started) * (1 + WORK_PER_WRITE)

    def _in_columns_used(self, name: str, array: np.ndarray) -> np.ndarray:
        """The file may come from a fit that kept X's empty columns, as one on a cluster does."""
        columns, d = self.problem.columns, self.problem.features
        axis = 0 if name.startswith("position.") else 1
        if isinstance(columns, slice) or array.ndim <= axis or array.shape[axis] < d:
            return array
        return array.take(np.append(columns, np.arange(d, array.shape[axis])), axis)

    def _is_same_fit(self, identity: str, marks: np.ndarray) -> bool:
        if identity != self.identity or marks.shape != self.marks.shape:
            return False
        # Each feature is judged on its own scale, unless its sums all but cancel.
        scales = np.abs(self.marks).max(axis=0)
        slack = MARK_TOLERANCE[arithmetic_dtype(self.problem.placed.stored_dtype).name] * (
            scales + 1e-2 * scales[:-1].max()
        )
        return bool((np.abs(marks - self.marks) <= slack).all())

    def _restored(
        self, arrays: dict[str, np.ndarray], fields: dict[str, Any], start: Iterate
    ) -> Iterate:
        layout, put = self.problem.layout, self.problem.backend.put
        finite = all(np.isfinite(array).all() for array in arrays.values())
        shape = (layout.outputs, layout.features + layout.intercept)
        if arrays["weights"].shape != shape or not finite:
            raise TypeError("its weights are not those of this fit")
        if sigma := fields.get("sigma"):
            duals = Entries(*(arrays[f"duals.{name}"] for name in Entries._fields))
            start = replace(start, objective=with_duals(start.objective, duals), sigma=float(sigma))
        if scalars := fields["position"]:
            held = {k.partition(".")[2]: v for k, v in arrays.items() if k.startswith("position.")}
            position = Position(**(scalars | held))
            # The solver counts the rows' weight again when it starts.
            start = replace(start, position=replace(position, weight_seen=0.0).converted(put))
        return replace(start, theta=_parameters(self.objective, arrays["weights"]))


def _portable(objective: Objective, theta: Array) -> np.ndarray:
    """W, with b as its last column. θ itself depends on how the rows were shared out."""
    W, b = objective.layout.model(theta, np.float64)
    return objective.shards.backend.get(W if b is None else np.concatenate([W, b[:, None]], axis=1))


def _parameters(objective: Objective, weights: np.ndarray) -> Array:
    """The inverse of `_portable`."""
    layout, weights = objective.layout, objective.shards.backend.put(weights)
    b = weights[:, -1] if layout.intercept else None
    return layout.parameters(weights[:, : layout.features], b)


def _identity(problem: Problem) -> str:
    """A digest of all that decides the result, other than when to stop and X's entries."""
    options, form, examples = problem.options, problem.form, problem.examples
    seed = options.random_state
    described = (
        (options.loss, float(options.C), float(options.l1_ratio), options.method, options.rate),
        (options.batch_size, bool(options.average), int(seed) if isinstance(seed, Integral) else 0),
        (form.outputs, bool(form.intercept), examples.extent[:2], examples.classes.tolist()),
    )
    digest = hashlib.sha256(repr(described).encode())
    for array in (form.cost, form.label_features):
        digest.update(b"" if array is None else np.ascontiguousarray(array, np.float64).data)
    return digest.hexdigest()


def _marks(objective: Objective) -> np.ndarray:
    """The gradient at W = 0, and the total weight: sums over every row, in one pass."""
    backend, layout = objective.shards.backend, objective.layout
    W = backend.put(np.zeros((layout.outputs, layout.features), objective.dtype))
    _, dW, _ = objective.shards.sum(loss_and_grad, objective.loss, W, None)
    weight = np.full((layout.outputs, 1), objective.profile.weight)
    return np.hstack([backend.get(dW), weight], dtype=objective.dtype)
