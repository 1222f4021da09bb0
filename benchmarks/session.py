"""One command's run: narrows the scenarios as asked, runs them, and reports."""

import math
import os
import shlex
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks import BenchmarkError, report, settings, sweep
from benchmarks.bed.hosts import Bed
from benchmarks.bed.trials import BedTrials
from benchmarks.clients import Toolbox, compile_sluice
from benchmarks.model import Entry, Results, Scenario, Trial
from benchmarks.runner import run_all
from benchmarks.tools import TOOLS
from benchmarks.tools.ours import BUNDLE


@dataclass(frozen=True)
class Session:
    """The fields are the options that every measuring command takes."""

    only: str = ""
    repeat: int = 3
    scale: float = 1.0
    seed: int = 1
    assignments: Sequence[str] = ()
    config: Path | None = None
    variations: Sequence[str] = ()
    grid_file: Path | None = None
    peers: Sequence[Path] = ()
    once_over: float = math.inf
    timeout: float = 1800.0
    json: Path | None = None
    chart: Path | None = None
    warm_memory: bool = True

    def __post_init__(self) -> None:
        if self.chart and self.chart.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise BenchmarkError(f"end the chart's name in .png, .svg or .pdf, not {self.chart.name}")
        for path in (self.json, self.chart):
            if path and not os.access(path.parent, os.W_OK):
                raise BenchmarkError(f"cannot write {path}: choose a directory that exists and is yours")

    @property
    def toolbox(self) -> Toolbox:
        return Toolbox(self.peers, self.timeout)

    @property
    def grid(self) -> settings.Settings:
        grid = dict(settings.read(self.grid_file)) if self.grid_file else {}
        for key, values in map(settings.split_assignment, self.variations):
            grid[key] = [settings.parse_value(value) for value in values.split(",")]
        return grid

    def plan(self, scenarios: Sequence[Scenario]) -> list[Scenario]:
        chosen = dict(settings.read(self.config)) if self.config else {}
        chosen |= {
            key: settings.parse_value(text) for key, text in map(settings.split_assignment, self.assignments)
        }
        only = {name.strip().lower() for name in self.only.split(",")} - {""}
        known = {entry.name for scenario in scenarios for entry in scenario.entries}
        if unknown := only - known - set(TOOLS):
            raise BenchmarkError(f"--only takes some of {', '.join(sorted(known))}, not {min(unknown)}")
        planned = []
        for scenario in scenarios:
            entries = tuple(entry for entry in scenario.entries if not only or entry.name in only)
            scenario = scenario.scaled(self.scale)
            data = replace(scenario.data, seed=self.seed)
            scenario = replace(scenario, entries=entries, data=data, settings={**scenario.settings, **chosen})
            if entries:
                planned.append(sweep.expand(scenario, self.grid) if self.grid else scenario)
        if not planned:
            raise BenchmarkError(f"these scenarios have only {', '.join(sorted(known))}")
        return planned

    def run_on_bed(self, bed: Bed, scenarios: Sequence[Scenario]) -> bool:
        planned = self.plan(scenarios)
        with _borrowed(bed):
            toolbox = replace(self.toolbox, prefixes=[*self.peers, bed.disk])
            if any(entry.tool == "bundle" for scenario in planned for entry in scenario.entries):
                _build_bundle(bed.disk / BUNDLE)
            return self.run(planned, BedTrials(bed, toolbox, self.warm_memory), toolbox)

    def run(
        self, planned: Sequence[Scenario], attempt: Callable[[Scenario, Entry], Trial], toolbox: Toolbox
    ) -> bool:
        """Whether every trial delivered the right bytes."""
        absent = {
            entry.name for scenario in planned for entry in scenario.entries if not toolbox.program(entry)
        }
        if absent:
            print(f"Not installed, so left out (see --peers): {', '.join(sorted(absent))}", file=sys.stderr)
        planned = [replace(s, entries=tuple(e for e in s.entries if e.name not in absent)) for s in planned]
        compile_sluice()
        results = Results()
        try:
            run_all(planned, self.repeat, attempt, results, self.once_over)
        finally:
            if results.trials:
                self._publish(planned, results)
        return bool(results.trials) and not any(
            results.error(s.name, e.name) for s in planned for e in s.entries
        )

    def _publish(self, planned: Sequence[Scenario], results: Results) -> None:
        made = report.build(
            planned, results, shlex.join(["python", "-m", "benchmarks", *sys.argv[1:]]), self.scale
        )
        print(made)
        if self.grid:
            print("", *(sweep.winner(scenario, results) for scenario in planned), sep="\n", end="")
        if self.json:
            made.save(self.json)
        if self.chart:
            from benchmarks import chart  # matplotlib takes a second to import

            (chart.curves if self.grid else chart.bars)(made, self.chart)


@contextmanager
def exclusive(bed: Bed) -> Iterator[None]:
    with socket.socket(socket.AF_UNIX) as lock:
        try:
            lock.bind(f"\0{bed.root.name}")  # an abstract name leaves no file behind
        except OSError:
            raise BenchmarkError(
                f"the bed {bed.name} is in use: wait, or choose another with --bed"
            ) from None
        yield


@contextmanager
def _borrowed(bed: Bed) -> Iterator[None]:
    """A bed that was there stays, even if it had to be built again."""
    with exclusive(bed):
        was_there = bed.root.exists()
        if not bed.is_up:
            bed.up()
        try:
            yield
        finally:
            if not was_there:
                bed.down()


def _build_bundle(path: Path) -> None:
    path.unlink(missing_ok=True)
    built = subprocess.run(
        [Path(sys.executable).with_name("sluice"), "bundle", path], capture_output=True, text=True
    )
    if built.returncode:
        print(f"`sluice bundle` failed: {' '.join(built.stderr.splitlines()[-1:])}", file=sys.stderr)
