"""Each evaluation's speed against its operations a byte, under the measured limits."""

import numpy as np
from matplotlib.figure import Figure


def draw(rows, path):
    machine = max((row.machine for row in rows), key=lambda machine: machine.name == "gpu")
    rows = [row for row in rows if row.machine is machine and row.group.startswith("evaluate")]
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes, intensity = figure.subplots(), np.geomspace(1, 1e5, 200)
    for stored in sorted({row.stored for row in rows}):
        roof = np.minimum(intensity * machine.bandwidth, machine.product_rate(stored))
        (line,) = axes.loglog(intensity, roof / 1e12, label=f"limit for {stored}")
        for row in (row for row in rows if row.stored == stored):
            point = (row.operations / row.bytes, row.operations / row.seconds / 1e12)
            axes.plot(*point, "o" if "softmax" in row.group else "s", color=line.get_color())
            axes.annotate(row.case.split()[0], point, (4, -8), textcoords="offset points", size=7)
    axes.set(xlabel="operations a byte of X", ylabel="TFLOP/s")
    axes.set_title(f"{str(machine)[:70]}\ncircles: softmax; squares: hinge", size=9)
    axes.legend()
    figure.savefig(path, dpi=120)
