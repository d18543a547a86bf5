"""The one table that a run prints. `python -m bench.table RESULTS [PLOT]` makes it from a file."""

import json
import sys
from dataclasses import asdict, dataclass, field
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean


class OutOfTime(Exception):
    """A peer was stopped. Its time is unknown, so it gives no ratio."""


@dataclass
class Row:
    machine: str
    group: str
    case: str
    seconds: float
    hardware: str
    rows: int = 0
    bytes: float = 0
    operations: float = 0
    stored: str = "float32"
    passes: float = 0
    bandwidth: float = 0
    product_rate: float = 0
    peers: dict[str, float] = field(default_factory=dict)
    others: dict[str, float] = field(default_factory=dict)  # timed, but not counted as peers
    absent: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    file = release = None  # where it is saved, and what frees a peer's memory

    def save(self):
        """Append the row as it now stands, so that a run that is cut off loses nothing."""
        if self.file:
            with self.file.open("a", encoding="utf-8") as results:
                print(json.dumps(asdict(self)), file=results)

    def race(self, peer, measure, *, counted=True):
        """`measure()` gives a peer's seconds and a remark. A failure is only noted."""
        try:
            seconds, remark = measure()
        except ModuleNotFoundError:
            self.absent.append(peer)
        except OutOfTime as stopped:
            self.notes.append(f"{peer} {stopped}")
        except Exception as error:
            self.notes.append(f"{peer} failed: {type(error).__name__} {str(error)[:60]!r}")
        else:
            (self.peers if counted else self.others)[f"{peer} ({remark})" if remark else peer] = (
                seconds
            )
        self.save()
        self.release()

    @property
    def floor(self):
        """The longer of one read of the input and the arithmetic."""
        return max(self.bytes / self.bandwidth, self.operations / self.product_rate)

    @property
    def lead(self):
        return min(self.peers.values()) / self.seconds if self.peers else None

    def cells(self):
        def rate(amount, unit):
            return f"{amount / self.seconds / unit:.3g}" if amount else ""

        def ranked(times):
            return [
                f"{name} {times[name] / self.seconds:.2f}×" for name in sorted(times, key=times.get)
            ]

        others = [f"also {other}" for other in ranked(self.others)]
        return [
            self.machine,
            self.group,
            self.case,
            f"{self.seconds * 1e3:.4g}" if self.seconds < 10 else f"{self.seconds * 1e3:.0f}",
            f"{self.passes:.0f}" if self.passes else "",
            rate(self.rows, 1e6),
            rate(self.bytes, 1e9),
            rate(self.operations, 1e12),
            f"{self.floor / self.seconds:.0%}" if self.bytes else "",
            "; ".join(ranked(self.peers) + others + self.notes),
        ]


HEADER = ["on", "job", "case", "ms", "passes", "M rows/s", "GB/s", "TFLOP/s", "of floor"]


def render(rows):
    table = [[*HEADER, "each peer's time over ours"], *(row.cells() for row in rows)]
    widths = [max(len(cells[i]) for cells in table) for i in range(len(HEADER))] + [0]
    lines = ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]
    leads = {}
    for row in rows:
        if row.lead:
            leads.setdefault((row.machine, row.group), []).append(row.lead)
    lines.append("\nLead over the fastest peer: geometric mean, and least")
    for (machine, group), ratios in leads.items():
        lines.append(f"  {machine} {group}: {geometric_mean(ratios):.2f}×, {min(ratios):.2f}×")
    if absent := sorted({peer for row in rows for peer in row.absent}):
        lines.append(f"Not installed, and so not raced: {'; '.join(absent)}")
    for machine, hardware in {row.machine: row.hardware for row in rows}.items():
        limits = {row.stored: row for row in rows if row.machine == machine and row.bytes}
        facts = [f"{row.bandwidth / 1e9:.0f} GB/s" for row in limits.values()][:1]
        facts += [
            f"{row.product_rate / 1e12:.3g} TFLOP/s in {name}" for name, row in limits.items()
        ]
        lines.append(f"{machine}: {'; '.join([hardware, *facts])}")
    return "\n".join(["", *lines])


def read(path):
    """The last state of each row. A line that was cut short is left out."""
    lines = path.read_text("utf-8").splitlines()
    rows = [Row(**json.loads(line)) for line in lines if line.endswith("}")]
    return list({(row.machine, row.group, row.case): row for row in rows}.values())


if __name__ == "__main__":
    measured = read(Path(sys.argv[1]))
    print(render(measured))
    if sys.argv[2:] and find_spec("matplotlib"):
        from bench.roofline import draw

        draw(measured, sys.argv[2])
