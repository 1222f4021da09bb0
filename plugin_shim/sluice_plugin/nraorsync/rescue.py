"""What to save when a job's list of outputs is wrong."""

import contextlib
import os
import time
from collections.abc import Iterator

from sluice_plugin.context import Context
from sluice_plugin.sandbox import INPUTS_ARRIVED


def mark_inputs_arrived(context: Context) -> None:
    # Without the mark a rescue saves the inputs too, which is no reason to fail the download.
    with contextlib.suppress(OSError), open(context.sandbox.path(INPUTS_ARRIVED), "w"):
        pass


def rescue_folder(context: Context) -> str:
    """A released job runs again, so the name holds the time as well as the job's id."""
    cluster, process = (int(context.job.ad.number(name) or 0) for name in ("ClusterId", "ProcId"))
    return f"sluice-rescue-{cluster}.{process}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}"


def new_files(context: Context) -> list[str]:
    """Names, relative to the sandbox, of what the job made, renamed or changed."""
    sandbox, inputs = context.sandbox, set(context.job.input_names())
    arrived = max((os.stat(mark).st_ctime_ns for mark in sandbox.existing(INPUTS_ARRIVED)), default=0)
    # The starter sets the executable's mode after the inputs have arrived.
    left_out = context.withheld | {sandbox.path(os.path.basename(context.job.ad.text("Cmd") or ""))}
    found: list[str] = []
    for name in sorted(os.listdir(sandbox.directory)):
        path = sandbox.path(name)
        if path not in left_out:
            changed = (file for file in _files(path) if _changed_after(file, arrived))
            if name in inputs:
                found += map(sandbox.name, changed)
            elif _changed_after(path, arrived) or any(changed):
                found.append(name)
    return found


def _files(path: str) -> Iterator[str]:
    if os.path.islink(path) or not os.path.isdir(path):
        yield path
        return
    for directory, _, names in os.walk(path):
        yield from (os.path.join(directory, name) for name in names)


def _changed_after(path: str, moment: int) -> bool:
    try:
        return os.lstat(path).st_ctime_ns > moment
    except OSError:
        return True  # its upload will say what is wrong
