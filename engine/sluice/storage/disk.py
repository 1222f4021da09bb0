"""One worker's use of the disk: it bounds dirty pages, and counts the time spent waiting."""

import errno
import time

from sluice.errors import local_error
from sluice.storage import libc

_START, _WAIT = 2, 1 | 2 | 4  # flags of sync_file_range


class Disk:
    """Past an allowance, each writer waits for its older pages, so a slow disk pushes back on the network."""

    def __init__(self, allowance: int, extent: int) -> None:
        self.extent = extent  # bytes that a writer gathers between calls
        self.seconds = 0.0
        self.allowance = allowance

    def write_behind(self, fd: int, older: int, start: int, end: int) -> None:
        """Start writing `start` to `end`, and wait for `older` to `start`."""
        self.allowance -= end - start
        if self.allowance >= 0 or start == end:
            return
        _sync(fd, start, end - start, _START)
        if older < start:
            _sync(fd, older, start - older, _WAIT)


class DiskCall:
    """Wraps a call on one file: it counts the time, and puts a failure in the user's words."""

    __slots__ = ("_began", "_disk", "_label")

    def __init__(self, disk: Disk, label: str) -> None:
        self._disk = disk
        self._label = label

    def __enter__(self) -> None:
        self._began = time.perf_counter()

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._disk.seconds += time.perf_counter() - self._began
        if isinstance(error, OSError):
            raise local_error(error, self._label) from None


def _sync(fd: int, start: int, length: int, flags: int) -> None:
    try:
        libc.sync_file_range(fd, start, length, flags)
    except OSError as error:
        # A failed write is reported once, so it must not be dropped here. Other errors only mean no support.
        if error.errno in (errno.EIO, errno.ENOSPC, errno.EDQUOT):
            raise
