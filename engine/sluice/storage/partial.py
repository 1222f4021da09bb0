"""A file under a temporary name, until it is whole and checked."""

import contextlib
import fcntl
import os
import re
import stat as modes
import zlib

from sluice.errors import Kind, TransferError
from sluice.metadata import Stat
from sluice.storage.pieces import OpenFile

TEMPORARY_NAME = re.compile(r"\.sluice-([0-9a-f]{16})(-[0-9a-f]{12})?\.(part|journal)")
_OPEN = os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK


def name_key(name: str) -> str:
    """Short, whatever the length of the name. Two names with one key only cost one of them its resume."""
    raw = os.fsencode(name)
    return f"{zlib.crc32(raw):08x}{zlib.adler32(raw):08x}"


def unique_name(name: str) -> str:
    return f".sluice-{name_key(name)}-{os.urandom(6).hex()}.part"


def open_locked(path: str, mode: int) -> tuple[int, os.stat_result] | None:
    """Open or create a file of our own. None if another process holds it, or it is not ours to use."""
    try:
        fd, created = os.open(path, _OPEN | os.O_CREAT | os.O_EXCL, mode), True
    except FileExistsError:
        try:
            fd, created = os.open(path, _OPEN), False
        except OSError:
            return None
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        status = os.fstat(fd)
        # Its last holder may have given it the final name between our open and our lock.
        if os.path.samestat(status, os.lstat(path)) and (created or _is_ours(status)):
            return fd, status
    except (BlockingIOError, FileNotFoundError):
        pass
    except OSError:  # a file system without locks
        if created:
            return fd, os.fstat(fd)
    os.close(fd)
    return None


def _is_ours(status: os.stat_result) -> bool:
    return modes.S_ISREG(status.st_mode) and status.st_uid == os.geteuid() and status.st_nlink == 1


class Partial:
    """The name follows from the final one, so a later run finds what a killed one left, and reuses it.

    A second writer to the same destination finds it locked and takes the next of a series of names, so
    what killed second writers leave is reused too.
    """

    def __init__(self, final: str, private: bool) -> None:
        """`private` keeps others out until the source's own mode is known."""
        self.final = final
        directory, name = os.path.split(final)
        mode = 0o600 if private else 0o666
        with contextlib.suppress(FileNotFoundError):
            mode = self._mode_to_keep(mode)
        stem = f"{directory}/.sluice-{name_key(name)}"
        path = stem + ".part"
        try:
            opened = open_locked(path, mode)
        except FileNotFoundError:
            os.makedirs(directory, exist_ok=True)
            opened = open_locked(path, mode)
        self.journal_path = stem + ".journal" if opened else None
        rivals = 0
        while not opened:
            rivals += 1
            path = f"{stem}-{rivals:012x}.part"
            opened = open_locked(path, mode)
        self.fd, status = opened
        self.inherited = status.st_size > 0  # an earlier run wrote to it
        self.file = OpenFile(path, final, os.getpid(), self.fd, status.st_ino)
        self._published = False

    def _mode_to_keep(self, default: int) -> int:
        """Replacing a private file must not open it to others."""
        existing = os.lstat(self.final).st_mode
        if modes.S_ISREG(existing):
            return default & 0o666 & existing | existing & 0o111 | 0o600
        if modes.S_ISLNK(existing):
            return default
        what = "a directory" if modes.S_ISDIR(existing) else "not a regular file"
        raise TransferError(Kind.INVALID, f"the source is a file, but {self.final} is {what}")

    def resize(self, size: int) -> None:
        os.ftruncate(self.fd, size)

    def flush(self) -> None:
        os.fsync(self.fd)

    def publish(self, stat: Stat, flush: bool) -> None:
        if flush:
            self.flush()
        else:
            os.close(os.dup(self.fd))  # NFS reports a failed write at close, which would drop our lock
        set_attributes(self.fd, stat)  # last, since a later run could not reuse a read-only file
        os.rename(self.file.path, self.final)
        self._published = True

    def close(self, keep: bool) -> None:
        if not (keep or self._published):
            with contextlib.suppress(OSError):
                os.unlink(self.file.path)
        with contextlib.suppress(OSError):
            os.close(self.fd)


def permission_bits(stat: Stat) -> int:
    """A server does not get to make set-user-ID files here, nor we there."""
    return (stat.mode or 0) & (0o3777 if stat.kind == "directory" else 0o777)


def set_attributes(target: int | str, stat: Stat) -> None:
    """Some file systems have no modes, and a directory may be another user's: neither is a failure."""
    if stat.mode is None:
        return
    with contextlib.suppress(PermissionError):
        os.chmod(target, permission_bits(stat))
        if stat.mtime_ns is not None:
            os.utime(target, ns=(stat.mtime_ns, stat.mtime_ns))


def flush_directory(path: str) -> None:
    """Make the names in a directory durable, where it can be opened and its file system can."""
    with contextlib.suppress(OSError):
        fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)
