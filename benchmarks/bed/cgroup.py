"""A memory limit like the one that HTCondor puts on a job."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def memory_limit(name: str, limit: int) -> Iterator[Path]:
    """Yields the file to which members' process ids are written."""
    group, limit_file = locate(Path("/proc/self/cgroup").read_text(), name)
    group.mkdir(exist_ok=True)
    try:
        (group / limit_file).write_text(str(limit))
        yield group / "cgroup.procs"
    finally:
        group.rmdir()


def locate(own_cgroups: str, name: str) -> tuple[Path, str]:
    for line in own_cgroups.splitlines():
        _, controllers, path = line.split(":", 2)
        if "memory" in controllers.split(","):
            return Path(f"/sys/fs/cgroup/memory{path}", name), "memory.limit_in_bytes"
    # In version 2 a group that holds processes, as ours does, cannot give its children a controller.
    return Path("/sys/fs/cgroup", name), "memory.max"
