"""Whether the local disk can take a file, given those that are already on their way to it."""

import contextlib
import errno
import os
from collections.abc import Iterator

from sluice.errors import Kind, TransferError
from sluice.file_transfer.spans import Spans
from sluice.storage.partial import Partial


class LocalDisk:
    def __init__(self) -> None:
        self._arriving: dict[Spans, int] = {}  # with the device of each

    @contextlib.contextmanager
    def reserved(self, partial: Partial, spans: Spans) -> Iterator[None]:
        device, disk = os.fstat(partial.fd).st_dev, os.fstatvfs(partial.fd)
        self._arriving[spans] = device
        try:
            needed = sum(
                other.size - other.moved for other, where in self._arriving.items() if where == device
            )
            free = disk.f_bavail * disk.f_frsize
            if disk.f_blocks and needed > free:  # some file systems do not tell their size
                message = (
                    f"the local disk has no room for {partial.final} "
                    f"({needed:,} bytes to come, {free:,} free); free some space or request more"
                )
                raise TransferError(Kind.NO_SPACE, message, code=errno.ENOSPC)
            yield
        finally:
            del self._arriving[spans]
