"""One run of rsync, and its command lines at both ends."""

import glob
import os
import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from sluice.errors import Kind, TransferError
from sluice.metadata import Stat
from sluice.storage.disk import Disk
from sluice.storage.pieces import UNBOUNDED, OpenFile, Piece
from sluice.transports.sftp.session import remote_path
from sluice.urls import Url

# The local rsync is given these, since each version quotes real paths in its own way.
_FAR, _BASIS = "SLUICE_FAR", "/SLUICE_BASIS"
_SPECIAL = re.compile(rb"[^\w/.\x80-\xff-]")


class Tools(NamedTuple):
    """What is known of the two ends."""

    rsync: str  # the local program
    rsh: tuple[str, ...]  # the command that it takes for ssh
    restricted: bool = False  # the far command is read by rrsync, not by a shell


class Run(NamedTuple):
    """Between the directory `far` and the local path `near`."""

    far: Url
    options: tuple[str, ...]
    names: Sequence[str] | None = None  # relative to the sender's directory; None is that directory itself
    near: str | None = None  # None only lists
    push: bool = False
    basis: Url | None = None  # a far directory whose files a push may copy from
    flush: bool = False  # the far rsync is to flush each file, which it can from 3.2.4
    size: int = 0  # bytes that either end may sum, copy or flush in silence
    watched: Sequence[tuple[str, Stat]] = ()  # local files that must stay as they are


class Outcome(NamedTuple):
    output: bytes
    error: TransferError | None


class Meter(Piece):
    """Counts a run's bytes on the link, wherever its worker is. rsync opens the files by itself."""

    def __init__(self) -> None:
        super().__init__(OpenFile("", "", 0, -1, 0), 0, UNBOUNDED)

    def open(self, disk: Disk) -> None:
        pass

    def close(self) -> None:
        pass


def near_command(tools: Tools, run: Run, socket_number: int) -> list[str]:
    rsh = " ".join("'" + word.replace("'", "''") + "'" for word in (*tools.rsh, str(socket_number)))
    words = [tools.rsync, "--rsh", rsh, "--no-s", "--no-human-readable", *run.options]
    if run.names is not None:
        words += ["--files-from=-", "--from0", "--no-implied-dirs"]
    if run.basis:
        words.append(f"--copy-dest={_BASIS}")
    if not run.near:
        words.append("--list-only")
    ends = [run.near or os.devnull, f"far:{_FAR}"]
    return [*words, *(ends if run.push else reversed(ends))]


def near_environment() -> dict[str, str]:
    """No variable or alias file of the user's changes what rsync does, or how it prints.

    Old-style arguments spare rsync 3.2.5 and later from matching each name that arrives against each that
    was asked for, which is quadratic. A stage makes that check needless.
    """
    libraries = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
    return {"LC_ALL": "C", "TZ": "UTC", "RSYNC_OLD_ARGS": "1", **libraries}


def name_list(run: Run) -> bytes:
    """Without `./`, rsync would take a name that starts with `#` or `;` for a comment."""
    return os.fsencode("".join(f"./{name}\0" for name in run.names or ()))


def far_command(tools: Tools, run: Run, asked: Sequence[str]) -> bytes:
    """`asked` is what the local rsync would have ssh run."""
    words = [word.encode() for word in asked[:-1]]
    if run.basis:
        words[asked.index(_BASIS)] = _basis_word(remote_path(run.basis), tools.restricted)
    if run.flush:
        words.insert(2, b"--fsync")
    path = remote_path(run.far).rstrip(b"/") + b"/"
    return b" ".join([*words, _escaped(glob.escape(path)) if tools.restricted else _quoted(path)])


def _basis_word(path: bytes, restricted: bool) -> bytes:
    """rsync would take a relative basis to start at the destination."""
    if restricted:
        return _escaped(path.removeprefix(b".") or b"/")
    return b"~/" + _quoted(path) if path.startswith(b".") else _quoted(path)


def _quoted(path: bytes) -> bytes:
    return os.fsencode(shlex.quote(os.fsdecode(path)))


def _escaped(path: bytes) -> bytes:
    """rrsync knows no quotes, only backslashes."""
    if b"\n" in path:
        raise TransferError(Kind.INVALID, "rrsync cannot take a directory with a line break in its path")
    return _SPECIAL.sub(rb"\\\g<0>", path)
