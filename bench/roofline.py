"""Each evaluation's speed against its operations a byte, under the measured limits."""

import numpy as np
from matplotlib.figure import Figure


def draw(rows, path):
    # One point a shape and loss: the card's, if there is one.
    rows = [row for row in rows if row.group.startswith(("evaluate", "paths"))]
    machine = max((row.machine for row in rows), default=None)
    rows = {
        (row.group.split()[1], row.case): row for row in rows if row.machine == machine
    }.values()
    if not rows:
        return
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes, intensity = figure.subplots(), np.geomspace(1, 1e5, 200)
    for stored, limits in {row.stored: row for row in rows}.items():
        roof = np.minimum(intensity * limits.bandwidth, limits.product_rate)
        (line,) = axes.loglog(intensity, roof / 1e12, label=f"limit for {stored}")
        for row in (row for row in rows if row.stored == stored):
            point = (row.operations / row.bytes, row.operations / row.seconds / 1e12)
            axes.plot(*point, "o" if "softmax" in row.group else "s", color=line.get_color())
            axes.annotate(row.case.split()[0], point, (4, -8), textcoords="offset points", size=7)
    axes.set(xlabel="operations a byte of X", ylabel="TFLOP/s")
    axes.set_title(f"{limits.hardware[:70]}\ncircles: softmax; squares: hinge", size=9)
    axes.legend()
    figure.savefig(path, dpi=120)
