"""What a job's downloads brought, so that its uploads can build on what the server still has.

docs/rsync.md gives the format. The record only ever saves work, so one that is lost or damaged is no failure.
"""

import contextlib
import json
import os
from typing import NamedTuple

from sluice.metadata import Stat
from sluice.urls import Origin, Url

_VERSION = 1


class Brought(NamedTuple):
    """One file, as it was when it had arrived."""

    server: str
    directory: str  # the path of its far directory's URL
    name: str
    inode: int
    ctime_ns: int
    size: int
    mtime: int  # the far copy's, in seconds

    def looks_untouched(self, near: os.stat_result) -> bool:
        """A hint and no proof: on tmpfs, a write through mmap changes no time."""
        return (near.st_ino, near.st_ctime_ns, near.st_size) == (self.inode, self.ctime_ns, self.size)


class Recorder:
    def __init__(self, path: str) -> None:
        self._path = path
        self._files: dict[tuple[Origin, str, str], dict[str, tuple[int, int, int, int]]] = {}

    def add(self, source: Url, far: Stat, path: str) -> None:
        """`far` is what the source said of itself before it was read."""
        with contextlib.suppress(OSError):
            near = os.lstat(path)
            key = source.origin, source.path.rpartition("/")[0] or "/", path.rpartition("/")[0] or "/"
            facts = near.st_ino, near.st_ctime_ns, near.st_size, (far.mtime_ns or 0) // 10**9
            self._files.setdefault(key, {})[source.name] = facts

    def save(self) -> None:
        if not self._files:
            return
        with contextlib.suppress(OSError), open(self._path, "a", opener=_open_private) as file:
            for (origin, far, near), files in self._files.items():
                status = os.stat(near)
                line = {"version": _VERSION, "server": _server(origin), "directory": far}
                line |= {"device": status.st_dev, "inode": status.st_ino, "files": files}
                file.write(json.dumps(line, separators=(",", ":")) + "\n")


class Record:
    def __init__(self, path: str | None, origin: Origin) -> None:
        """Only what came from `origin` is kept."""
        self._by_inode: dict[tuple[int, int], Brought] = {}
        self._by_place: dict[tuple[int, int], dict[str, Brought]] = {}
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
            place[name] = brought = Brought(server, line["directory"], name, *facts)
            self._by_inode[line["device"], brought.inode] = brought

    def __bool__(self) -> bool:
        return bool(self._by_inode)

    def find(self, path: str, near: os.stat_result) -> Brought | None:
        """The download of this name that the file is, wherever it was moved, or that it has replaced."""
        directory, _, name = path.rpartition("/")
        brought = self._by_inode.get((near.st_dev, near.st_ino))
        if brought and brought.name == name:
            return brought
        parent = os.stat(directory or "/")
        return self._by_place.get((parent.st_dev, parent.st_ino), {}).get(name)


def _server(origin: Origin) -> str:
    return f"{origin.user or ''}@{origin.address}"


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)
