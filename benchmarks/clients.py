"""Starts a tool on a job, and says what went wrong."""

import importlib.util
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks import BenchmarkError, measure
from benchmarks.model import Command, Entry, Figure, Job
from benchmarks.tools import TOOLS, find, plugins

_LIBRARIES = "aiohttp, asyncssh, classad2, click, rich.progress, uvloop"
_THEN_READ = '"$@" && for file in "$0"/*; do dd if="$file" of=/dev/null bs=1M status=none || exit; done'


class TrialError(BenchmarkError):
    """A tool failed, or delivered something wrong."""


@dataclass(frozen=True)
class Toolbox:
    prefixes: Sequence[Path]
    timeout: float

    def program(self, entry: Entry) -> str | None:
        return find(TOOLS[entry.tool].program, self.prefixes)

    def command(self, entry: Entry, job: Job, prefix: Sequence[str] = ()) -> Command:
        command = TOOLS[entry.tool].command(job)
        words = [str(self.program(entry)), *command.words]
        if job.first_read:
            words = ["sh", "-c", _THEN_READ, str(job.local), *words]
        if job.slot_cpus:
            prefix = [*prefix, "taskset", "--cpu-list", ",".join(map(str, job.cpus))]
        return measure.gated(prefix, replace(command, words=words))


def why_failed(job: Job, status: int) -> str:
    log = (job.sandbox / measure.LOG).read_text(errors="replace").strip().splitlines()
    cause = plugins.transfer_error(job.sandbox) or " ".join(log[-2:])
    return f"{f'signal {-status}' if status < 0 else f'exit {status}'}: {cause[:400]}"


def require_success(job: Job, status: int) -> None:
    if status:
        raise TrialError(why_failed(job, status))


def usage_figures(usage: measure.Usage, payload: int) -> dict[Figure, float]:
    figures: dict[Figure, float] = {"seconds": usage.seconds, "cpu_seconds": usage.cpu_seconds}
    figures["payload"] = payload
    if usage.memory:
        figures["memory"] = usage.memory
    return figures


def compile_sluice() -> None:
    """An install has its bytecode. Clients cannot write any, and would compile at every start."""
    specs = map(importlib.util.find_spec, ("sluice", "sluice_plugin", "sluice_cli"))
    packages = [path for spec in specs if spec for path in spec.submodule_search_locations or ()]
    script = (
        f"import compileall, sys, {_LIBRARIES}\nfor p in sys.argv[1:]: compileall.compile_dir(p, quiet=2)"
    )
    subprocess.run([sys.executable, "-I", "-c", script, *packages], check=True)
