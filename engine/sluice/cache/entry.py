"""One cached file: its bytes, and after them a record of which are there.

An entry has one writer in all its life. Nothing is flushed, since every reader checks the sums.
"""

import fcntl
import os
import stat as modes
from typing import NamedTuple

from sluice.cache import FORMAT
from sluice.storage.journal import Span, checked_line, read_checked_line
from sluice.storage.pieces import OpenFile

ALGORITHM = "crc32c"
PAGE = 4096
_RECORD_BYTES = 4 * PAGE
_LONGEST_LABEL = 500


class Contents(NamedTuple):
    url: str  # for people: it has no query and no password
    source: str  # see `source_key`
    size: int
    spans: list[Span]
    sealed: bool = False  # it is whole, and its writer has verified it


def footprint(size: int) -> int:
    """What the entry for a file of this size counts against the cap."""
    return size + -size % PAGE + _RECORD_BYTES


class Entry:
    """Held under a shared lock while open, so that it is not evicted."""

    def __init__(self, path: str, flags: int = os.O_RDONLY) -> None:
        self.fd = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
        try:
            fcntl.flock(self.fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
            self.file = OpenFile(path, path, os.getpid(), self.fd, os.fstat(self.fd).st_ino)
        except OSError:
            os.close(self.fd)
            raise

    @classmethod
    def open(cls, path: str) -> Entry | None:
        try:
            return cls(path)
        except OSError:
            return None

    @property
    def removed(self) -> bool:
        return not os.fstat(self.fd).st_nlink

    def load(self) -> Contents | None:
        """None if the record is missing, damaged or being written."""
        try:
            status = os.fstat(self.fd)
            if not modes.S_ISREG(status.st_mode):
                return None
            fields = read_checked_line(os.pread(self.fd, _RECORD_BYTES, status.st_size - _RECORD_BYTES))
            if not fields or fields["format"] != FORMAT or footprint(fields["size"]) != status.st_size:
                return None
            spans = [Span(*map(int, span)) for span in fields["spans"]]
            url, sealed = str(fields["url"]), bool(fields["sealed"])
            return Contents(url, fields["source"], fields["size"], spans, sealed)
        except OSError, ValueError, TypeError, KeyError, OverflowError, RecursionError:
            return None  # root lists what any user may have written

    def save(self, contents: Contents) -> None:
        line = checked_line({"format": FORMAT, **contents._asdict(), "url": contents.url[:_LONGEST_LABEL]})
        if len(line) <= _RECORD_BYTES:  # otherwise readers wait until some of the spans have joined
            os.pwrite(self.fd, line, footprint(contents.size) - _RECORD_BYTES)

    def mark_used(self) -> None:
        os.utime(self.fd)

    def close(self) -> None:
        os.close(self.fd)
