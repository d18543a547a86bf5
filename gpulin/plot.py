"""Pictures of a fitted Trainer. Each draws on `ax`, or on a new figure, and returns the axes."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpulin.arrays import on_host
from gpulin.inputs.features import check_features, column_names
from gpulin.inputs.labels import check_labels, indices_among, numbers
from gpulin.trainer import Trainer

try:
    from matplotlib import colormaps, pyplot
    from matplotlib.axes import Axes
    from matplotlib.patches import Patch
    from matplotlib.ticker import PercentFormatter
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'gpulin.plot needs Matplotlib: in gpulin\'s folder, run pip install ".[plot]"'
    ) from error

GRID_POINTS = 500
MOST_IN_A_LEGEND = 10


def convergence(trainer: Trainer, ax: Axes | None = None) -> Axes:
    """The distance from the objective to its minimum, pass by pass.

    Where the solver has no estimate of that distance, it is the objective itself.
    """
    check_is_fitted(trainer)
    ax, history = _axes(ax), trainer.report_.history
    passes, objectives, gaps = np.array([(s.passes, s.objective, s.gap) for s in history]).T
    known = np.isfinite(gaps) & (gaps > 0)
    style: dict[str, Any] = {"marker": "." if len(history) <= 100 else None, "label": trainer.loss}
    if known.sum() > 1:
        ax.semilogy(passes[known], gaps[known], **style)
        ax.set_ylabel("estimated (F - min F) / F")
        if tol := trainer._options().tolerance:
            ax.axhline(tol, color="grey", linestyle=":", label=f"tol = {tol:g}")
    else:
        ax.plot(passes, objectives, **style)
        ax.set(ylabel="objective F", yscale="log" if objectives.min() > 0 else "linear")
    ax.set_xlabel("passes over the data")
    ax.legend()
    return ax


def path(trainer: Trainer, ax: Axes | None = None) -> Axes:
    """The held-out score at each C that was tried, with the range of the folds."""
    swept = getattr(trainer, "path_", None)
    if swept is None:
        raise ValueError("this Trainer has no path over C: fit it with C='auto' or a list")
    ax, order = _axes(ax), np.argsort(swept.Cs)
    order = order[np.isfinite(swept.Cs[order])]
    Cs, folds = swept.Cs[order], swept.fold_scores[:, order]
    (line,) = ax.semilogx(Cs, swept.scores[order], marker=".", label=trainer.loss)
    colour = line.get_color()
    if len(folds) > 1:
        ax.fill_between(Cs, folds.min(axis=0), folds.max(axis=0), color=colour, alpha=0.2, lw=0)
    for score in swept.scores[np.isinf(swept.Cs)][:1]:
        ax.axhline(score, color=colour, linestyle="--", label="C = ∞")
    if np.isfinite(trainer.C_):
        ax.axvline(trainer.C_, color="grey", linestyle=":", label=f"best C = {trainer.C_:.3g}")
    ax.set(xlabel="C", ylabel="held-out score")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend()
    return ax


def decision_regions(trainer: Trainer, X: Any, y: Any = None, ax: Axes | None = None) -> Axes:
    """The class predicted at each point of the plane around X, which has two features."""
    check_is_fitted(trainer)
    names, points = column_names(X), on_host(check_features(X))
    points = numbers(points.toarray() if hasattr(points, "toarray") else points, "X")
    if points.shape[1] != 2:
        raise ValueError(f"decision regions need 2 features, but X has {points.shape[1]}")
    ax, classes = _axes(ax), trainer.classes_
    few = len(classes) <= MOST_IN_A_LEGEND
    shades = np.arange(len(classes)) if few else np.linspace(0, 1, len(classes))
    colours = colormaps["tab10" if few else "turbo"](shades)

    margin = np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0) / 20, 1)
    low, high = points.min(axis=0) - margin, points.max(axis=0) + margin
    grid = np.stack(np.meshgrid(*np.linspace(low, high, GRID_POINTS).T), axis=-1).reshape(-1, 2)
    # A frame like X's, so that the trainer checks its column names as usual.
    rows = grid if names is None else type(X)(dict(zip(names, grid.T, strict=True)))
    regions = indices_among(classes, trainer.predict(rows)).reshape(GRID_POINTS, GRID_POINTS)
    extent = (low[0], high[0], low[1], high[1])
    ax.imshow(colours[regions], origin="lower", extent=extent, aspect="auto", alpha=0.25)

    own = "grey" if y is None else colours[indices_among(classes, check_labels(y, len(points)))]
    ax.scatter(points[:, 0], points[:, 1], s=14, color=own, edgecolors="white", linewidths=0.3)
    if names is not None:
        ax.set_xlabel(names[0], parse_math=False)
        ax.set_ylabel(names[1], parse_math=False)
    if few:
        # Matplotlib would take $...$ in a label for mathematics, and may drop a label like _x.
        legend = ax.legend([Patch(color=colour) for colour in colours], [""] * len(classes))
        for text, label in zip(legend.get_texts(), classes, strict=True):
            text.set(text=str(label), parse_math=False)
    return ax


def _axes(ax: Axes | None) -> Axes:
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax
