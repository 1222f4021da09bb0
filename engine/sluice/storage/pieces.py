"""A span of a local file in motion. This is where a byte is written, and where one is read to be sent."""

import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from sluice.errors import Kind, TransferError, local_errors
from sluice.metadata import Stat, has_changed, has_grown
from sluice.storage.checksums import EMPTY_SUMS, Data, sum_of, summer
from sluice.storage.disk import Disk, DiskCall

UNBOUNDED = 1 << 62

PieceState = tuple[int, int, dict[str, int]]


class OpenFile(NamedTuple):
    """A file that the coordinator holds open. Workers in other processes open it again."""

    path: str
    label: str  # the name that the user knows
    pid: int
    fd: int
    inode: int


NO_FILE = OpenFile("", "", 0, -1, 0)  # for a piece that only counts or sums


def changed(what: str = "the source") -> TransferError:
    return TransferError(Kind.CHANGED, f"{what} changed while it was read", passing=True)


class Piece:
    """Bytes from `start` to `position` have arrived. The coordinator may lower `end` at any time.

    A worker in another process moves a copy, and reports its state back.
    """

    _FLAGS = os.O_RDONLY

    def __init__(self, file: OpenFile, start: int, end: int, algorithms: Sequence[str] = ()) -> None:
        self.file = file
        self.start = self.position = self.reserved = start  # below `reserved`, it is too late to shorten
        self.end = end
        self.sums = {name: EMPTY_SUMS[name] for name in algorithms}  # of the bytes up to `position`
        self.on_stat: Callable[[Stat], None] | None = None
        self.fd = file.fd

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"on_stat": None}

    @property
    def remaining(self) -> int:
        return self.end - self.position

    @property
    def state(self) -> PieceState:
        return self.position, self.end, dict(self.sums)

    @state.setter
    def state(self, state: PieceState) -> None:
        self.position, self.end, self.sums = state

    def shorten(self, end: int) -> None:
        self.end = min(self.end, max(end, self.position, self.reserved))

    def open(self, disk: Disk) -> None:
        self._disk = disk
        self.on_disk = DiskCall(disk, self.file.label)
        if self.file.pid in (NO_FILE.pid, os.getpid()):
            return
        with self.on_disk:
            try:
                self.fd = os.open(self.file.path, self._FLAGS | os.O_NONBLOCK)
            except FileNotFoundError:
                raise changed(self.file.label) from None
        if os.fstat(self.fd).st_ino != self.file.inode:
            self.close()
            raise changed(self.file.label)

    def close(self) -> None:
        if self.file.pid not in (NO_FILE.pid, os.getpid()):
            with self.on_disk:
                os.close(self.fd)  # on NFS, this is where a write fails

    def _add_to_sums(self, data: Data) -> None:
        for name, value in self.sums.items():
            self.sums[name] = summer(name)(data, value)


class Writer(Piece):
    """Takes a download's bytes, in order."""

    _FLAGS = os.O_WRONLY | os.O_NOFOLLOW

    def __init__(
        self, file: OpenFile, start: int, end: int, expected: Stat | None, algorithms: Sequence[str] = ()
    ) -> None:
        super().__init__(file, start, end, algorithms)
        self.expected = expected  # None for the piece that first meets the file
        self.listed = False  # a listing has shown the source to be a file
        self.pinned = False  # a checksum will show whether the file is whole
        self._older = self._behind = start

    def begin(self, stat: Stat) -> None:
        """A transport calls this with what the source says of itself, before the first write."""
        if self.expected:
            if not stat.same_as(self.expected):
                raise changed()
            return
        self.expected = stat
        if stat.kind != "file":
            self.end = 0
        elif not stat.ranges:
            self.end = UNBOUNDED if stat.size is None else stat.size
        else:
            self.end = min(self.end, stat.size or 0)
        if stat.digests and not self.sums and (best := stat.digests[0][0]) in EMPTY_SUMS:
            self.sums = {best: EMPTY_SUMS[best]}
        if self.on_stat:
            self.on_stat(stat)

    def write(self, *chunks: Data) -> None:
        """Bytes past `end` are dropped."""
        size = sum(map(len, chunks))
        if size > self.remaining:
            size = self.remaining
            chunks = (memoryview(b"".join(chunks))[:size],)
        with self.on_disk:
            written = os.pwritev(self.fd, chunks, self.position)
            while written < size:  # the next call names the cause of a short write
                written += os.pwrite(self.fd, b"".join(chunks)[written:], self.position + written)
        if self.sums:
            for chunk in chunks:
                self._add_to_sums(chunk)
        self.advance(size)

    def advance(self, size: int) -> None:
        """Count bytes that are in the file, whether by `write` or by a copy in the kernel."""
        self.position += size
        if self.position - self._behind >= self._disk.extent or self.position == self.end:
            with self.on_disk:
                self._disk.write_behind(self.fd, self._older, self._behind, self.position)
            self._older, self._behind = self._behind, self.position


class Sample(Writer):
    """Takes a block of a file that has been seen before, and keeps only its sum."""

    ALGORITHM = "crc32c"

    def __init__(self, start: int, end: int, expected: Stat) -> None:
        super().__init__(NO_FILE, start, end, expected, [self.ALGORITHM])

    def write(self, *chunks: Data) -> None:
        data = b"".join(chunks)[: self.remaining]
        self._add_to_sums(data)
        self.position += len(data)


class Reader(Piece):
    """Gives an upload's bytes, in order. The transport moves `position` as they are accepted."""

    def __init__(
        self, file: OpenFile, start: int, end: int, stat: Stat, algorithms: Sequence[str] = ()
    ) -> None:
        super().__init__(file, start, end, algorithms)
        self.stat = stat
        self.has_grown = False

    @property
    def unread(self) -> int:
        return self.end - self.reserved

    def rewind(self) -> None:
        self.position = self.reserved = self.start
        self.has_grown = False
        self.sums = {name: EMPTY_SUMS[name] for name in self.sums}

    def read(self, most: int) -> bytes:
        """The last bytes are given only if the file is as it was, so that no server can complete a mix."""
        size = min(most, self.unread)
        with self.on_disk:
            data = os.pread(self.fd, size, self.reserved)
        if len(data) < size:
            raise changed(self.file.label)
        self.reserved += size
        if not self.unread and has_changed(self.fd, self.stat):
            # Then `check_sums` must show that what was read is still there.
            self.has_grown = bool(self.sums) and has_grown(os.fstat(self.fd), self.stat)
            if not self.has_grown:
                raise changed(self.file.label)
        self._add_to_sums(data)
        return data

    def check_sums(self, end: int) -> None:
        """Read up to `end` again. That may take long."""
        with local_errors(self.file.label):
            for name, value in self.sums.items():
                if sum_of(self.fd, name, self.start, end) != value:
                    raise changed(self.file.label)


class Nothing(Reader):
    """The bytes of an empty file."""

    def __init__(self) -> None:
        super().__init__(NO_FILE, 0, 0, Stat("file", 0))

    def read(self, most: int) -> bytes:
        return b""
