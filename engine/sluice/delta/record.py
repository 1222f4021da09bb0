"""What a job's downloads brought, so that its uploads can build on what the server still has.

docs/rsync.md gives the format. The record only ever saves work, so one that is lost or damaged is no failure.
"""

import contextlib
import json
import os
from typing import NamedTuple

from sluice.metadata import Stat
from sluice.storage.spool import Spool
from sluice.urls import Origin, Url

_VERSION = 1
_MOST_FILES_A_LINE = 1024


class RecordedFile(NamedTuple):
    """One file, as it was when it had arrived."""

    directory: str  # the path of its remote directory's URL
    name: str
    inode: int
    ctime_ns: int
    size: int
    mtime: int  # the remote copy's, in seconds

    def looks_untouched(self, local: os.stat_result) -> bool:
        """A hint and no proof: on tmpfs, a write through mmap changes no time."""
        return (local.st_ino, local.st_ctime_ns, local.st_size) == (self.inode, self.ctime_ns, self.size)


class RecordWriter:
    """A directory may get several lines."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._files: dict[tuple[Origin, str, str], dict[str, tuple[int, int, int, int]]] = {}
        self._count = 0
        self._lines = Spool[str]()

    def add(self, source: Url, remote: Stat, path: str) -> None:
        """`remote` is what the source said of itself before it was read."""
        with contextlib.suppress(OSError):
            local = os.lstat(path)
            key = source.origin, source.path.rpartition("/")[0] or "/", path.rpartition("/")[0] or "/"
            facts = local.st_ino, local.st_ctime_ns, local.st_size, (remote.mtime_ns or 0) // 10**9
            self._files.setdefault(key, {})[source.name] = facts
            self._count += 1
            if self._count % _MOST_FILES_A_LINE == 0:
                self._make_lines()

    def _make_lines(self) -> None:
        for (origin, remote, local), files in self._files.items():
            with contextlib.suppress(OSError):
                status = os.stat(local)
                line = {"version": _VERSION, "server": _server(origin), "directory": remote}
                line |= {"device": status.st_dev, "inode": status.st_ino, "files": files}
                self._lines.append(json.dumps(line, separators=(",", ":")) + "\n")
        self._lines.put_away()
        self._files.clear()

    def save(self) -> None:
        self._make_lines()
        if self._lines:
            with contextlib.suppress(OSError), open(self._path, "a", opener=_open_private) as file:
                file.writelines(self._lines)


class DownloadRecord:
    def __init__(self, path: str | None, origin: Origin) -> None:
        """Only what came from `origin` is kept."""
        self._by_inode: dict[tuple[int, int], RecordedFile] = {}
        self._by_place: dict[tuple[int, int], dict[str, RecordedFile]] = {}
        with contextlib.suppress(OSError), open(path or os.devnull, "rb") as file:
            for line in file:
                with contextlib.suppress(ValueError, TypeError, LookupError, AttributeError):
                    self._read(line, _server(origin))

    def _read(self, text: bytes, server: str) -> None:
        line = json.loads(text)
        if line["version"] != _VERSION or line["server"] != server or line["directory"][0] != "/":
            return
        place = self._by_place.setdefault((line["device"], line["inode"]), {})
        for name, facts in line["files"].items():
            place[name] = recorded = RecordedFile(line["directory"], name, *facts)
            self._by_inode[line["device"], recorded.inode] = recorded

    def __bool__(self) -> bool:
        return bool(self._by_inode)

    def find(self, path: str, local: os.stat_result) -> RecordedFile | None:
        """The download of this name that the file is, wherever it was moved, or that it has replaced."""
        directory, _, name = path.rpartition("/")
        recorded = self._by_inode.get((local.st_dev, local.st_ino))
        if recorded and recorded.name == name:
            return recorded
        parent = os.stat(directory or "/")
        return self._by_place.get((parent.st_dev, parent.st_ino), {}).get(name)


def _server(origin: Origin) -> str:
    return f"{origin.user or ''}@{origin.address}"


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)
