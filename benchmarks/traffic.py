"""Rates, worked out from a byte counter that was read many times a second."""

from bisect import bisect_left
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.model import Figure

EDGE = 0.002  # this share of the bytes at each end is handshakes and goodbyes, long before or after the rest
RECOVERY_SECONDS = 2.0


def read_counters(net_dev: Path) -> dict[str, tuple[int, int]]:
    """Bytes received and sent, by interface."""
    rows = (line.replace(":", " ").split() for line in net_dev.read_text().splitlines()[2:])
    return {row[0]: (int(row[1]), int(row[9])) for row in rows if row[0] != "lo"}


@dataclass
class Trace:
    times: list[float] = field(default_factory=lambda: [0.0])
    totals: list[float] = field(default_factory=lambda: [0.0])

    def add(self, seconds: float, total: float) -> None:
        self.times.append(seconds)
        self.totals.append(max(total, self.totals[-1]))

    def figures(self, fault_time: float | None = None) -> dict[Figure, float]:
        if not self.totals[-1]:
            return {}
        first, last = (_interpolate(self.totals, self.times, self.totals[-1] * s) for s in (EDGE, 1 - EDGE))
        figures: dict[Figure, float] = {"rate": self._rate(first, last)}
        if seconds := [self._rate(at, at + 1) for at in self.times if first + 1 <= at <= last - 1]:
            figures |= {"slowest_second": min(seconds), "fastest_second": max(seconds)}
        if fault_time is not None and fault_time + RECOVERY_SECONDS + 1 < last:
            figures["rate_after_fault"] = self._rate(fault_time + RECOVERY_SECONDS, last)
        return figures

    def _rate(self, start: float, end: float) -> float:
        before, after = (_interpolate(self.times, self.totals, at) for at in (start, end))
        return (after - before) / (end - start)


def _interpolate(xs: list[float], ys: list[float], x: float) -> float:
    after = bisect_left(xs, x, 1, len(xs) - 1)
    share = (x - xs[after - 1]) / (xs[after] - xs[after - 1])
    return ys[after - 1] + share * (ys[after] - ys[after - 1])
