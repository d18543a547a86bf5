"""The one table that a run prints."""

from dataclasses import dataclass, field
from statistics import geometric_mean


@dataclass
class Row:
    machine: object
    group: str
    case: str
    seconds: float
    rows: int = 0
    bytes: float = 0
    operations: float = 0
    stored: str = "float32"
    passes: float = 0
    peers: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def race(self, peer, measure, *, counted=True):
        """`measure()` gives a peer's seconds and a remark. A failure is only noted."""
        try:
            seconds, remark = measure()
        except ModuleNotFoundError:
            return
        except Exception as error:
            self.notes.append(f"{peer} failed: {type(error).__name__} {str(error)[:60]!r}")
        else:
            label = f"{peer} ({remark})" if remark else peer
            if counted:
                self.peers[label] = seconds
            else:
                self.notes.append(f"{label} {seconds / self.seconds:.2f}×")
        self.machine.release()

    @property
    def floor(self):
        """The longer of one read of the input and the arithmetic."""
        arithmetic = self.operations and self.operations / self.machine.product_rate(self.stored)
        return max(self.bytes / self.machine.bandwidth, arithmetic)

    @property
    def lead(self):
        return min(self.peers.values()) / self.seconds if self.peers else None

    def cells(self):
        def rate(amount, unit):
            return f"{amount / self.seconds / unit:.3g}" if amount else ""

        ranked = sorted(self.peers.items(), key=lambda peer: peer[1])
        return [
            self.machine.name,
            self.group,
            self.case,
            f"{self.seconds * 1e3:.4g}" if self.seconds < 10 else f"{self.seconds * 1e3:.0f}",
            f"{self.passes:.0f}" if self.passes else "",
            rate(self.rows, 1e6),
            rate(self.bytes, 1e9),
            rate(self.operations, 1e12),
            f"{self.floor / self.seconds:.0%}" if self.bytes else "",
            "; ".join([f"{name} {time / self.seconds:.2f}×" for name, time in ranked] + self.notes),
        ]


HEADER = ["on", "job", "case", "ms", "passes", "M rows/s", "GB/s", "TFLOP/s", "of floor"]


def render(rows):
    table = [[*HEADER, "each peer's time over ours"], *(row.cells() for row in rows)]
    widths = [max(len(cells[i]) for cells in table) for i in range(len(HEADER))] + [0]
    lines = ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]
    leads = {}
    for row in rows:
        if row.lead:
            leads.setdefault((row.machine.name, row.group), []).append(row.lead)
    lines.append("\nLead over the fastest peer: geometric mean, and least")
    for (machine, group), ratios in leads.items():
        lines.append(f"  {machine} {group}: {geometric_mean(ratios):.2f}×, {min(ratios):.2f}×")
    for machine in {row.machine for row in rows}:
        limits = f"{machine.bandwidth / 1e9:.0f} GB/s, {machine.product_rate('float32') / 1e12:.3g}"
        lines.append(f"{machine.name}: {machine}; {limits} TFLOP/s in float32")
    return "\n".join(["", *lines])
