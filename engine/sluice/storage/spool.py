"""Lists that may be too long for memory. They are added to at the end, and read in order."""

import contextlib
import os
import weakref
from array import array
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

BLOCK_ITEMS = 64
_HELD_BYTES = 128 * 1024
_MOST_LOOSE_ITEMS = 1024  # in all the spools of one `Spools`


class _Blocks:
    """Compressed pickles, in a file that has no name. What no file will take stays in memory."""

    def __init__(self) -> None:
        self._fd: int | None = None
        self._filed = 0
        self._rest = bytearray()  # it follows what is in the file
        self._most_held = _HELD_BYTES

    def add(self, block: bytes) -> tuple[int, int]:
        """Returns where it starts and ends."""
        start = self._filed + len(self._rest)
        self._rest += block
        if len(self._rest) > self._most_held:
            self._file_the_rest()
            self._most_held = max(_HELD_BYTES, 2 * len(self._rest))
        return start, start + len(block)

    def get(self, start: int, end: int) -> bytes:
        if self._fd is not None and start < self._filed:
            return os.pread(self._fd, end - start, start)
        return bytes(self._rest[start - self._filed : end - self._filed])

    def _file_the_rest(self) -> None:
        with contextlib.suppress(OSError):
            if self._fd is None:
                self._fd = _open_temporary()
                weakref.finalize(self, os.close, self._fd)
            if os.pwrite(self._fd, self._rest, self._filed) == len(self._rest):
                self._filed += len(self._rest)
                self._rest.clear()


def _open_temporary() -> int:
    """/tmp is often in memory, and /var/tmp seldom."""
    import tempfile

    with contextlib.suppress(OSError), tempfile.TemporaryFile(dir=os.getenv("TMPDIR", "/var/tmp")) as file:
        return os.dup(file.fileno())
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Spool[T](Collection[T]):
    """Reading may give copies of the items. Plain tuples are several times quicker to store than classes."""

    __slots__ = ("_blocks", "_count", "_loose", "_places")

    def __init__(self, items: Iterable[T] = (), blocks: _Blocks | None = None) -> None:
        self._blocks = blocks
        self._places = array("q")  # each block's start and end
        self._loose: list[T] = []
        self._count = 0
        for item in items:
            self.append(item)

    def append(self, item: T) -> None:
        self._loose.append(item)
        self._count += 1
        if len(self._loose) >= BLOCK_ITEMS:
            self.put_away()

    def put_away(self) -> None:
        if self._loose:
            self._add_block(_packed(self._loose))
            self._loose = []

    def _add_block(self, block: bytes) -> None:
        self._blocks = self._blocks or _Blocks()
        self._places.extend(self._blocks.add(block))

    def _stored(self, backwards: bool = False) -> Iterator[bytes]:
        if not (blocks := self._blocks):
            return iter(())
        places, indexes = self._places, range(0, len(self._places), 2)
        return (blocks.get(places[n], places[n + 1]) for n in (indexes[::-1] if backwards else indexes))

    def __iter__(self) -> Iterator[T]:
        stored, loose = self._stored(), self._loose[:]
        for block in stored:
            yield from _unpacked(block)
        yield from loose

    def __reversed__(self) -> Iterator[T]:
        stored = self._stored(backwards=True)
        yield from self._loose[::-1]
        for block in stored:
            yield from reversed(_unpacked(block))

    def __len__(self) -> int:
        return self._count

    def __contains__(self, item: object) -> bool:
        return any(it == item for it in self)

    def __getstate__(self) -> tuple[list[bytes], list[T], int]:
        """Another process cannot read our file."""
        return [*self._stored()], self._loose, self._count

    def __setstate__(self, state: tuple[list[bytes], list[T], int]) -> None:
        self._blocks, self._places = None, array("q")
        stored, self._loose, self._count = state
        for block in stored:
            self._add_block(block)


class PackedSpool[T](Collection[T]):
    """A spool that stores each item as what `pack` makes of it."""

    def __init__[Packed](
        self, pack: Callable[[T], Packed], unpack: Callable[[Packed], T], items: Iterable[T] = ()
    ) -> None:
        self._spool = Spool[Any](map(pack, items))
        self._unpack: Callable[[Any], T] = unpack

    def __iter__(self) -> Iterator[T]:
        return map(self._unpack, self._spool)

    def __len__(self) -> int:
        return len(self._spool)

    def __contains__(self, item: object) -> bool:
        return any(it == item for it in self)


class Spools[K, T]:
    """A spool for each key. However many there are, they share one file and one bound on memory."""

    def __init__(self) -> None:
        self.by_key: dict[K, Spool[T]] = {}
        self._blocks = _Blocks()
        self._loose: set[K] = set()
        self._added = 0

    def add(self, key: K, item: T) -> None:
        if (spool := self.by_key.get(key)) is None:
            spool = self.by_key[key] = Spool(blocks=self._blocks)
        spool.append(item)
        self._loose.add(key)
        self._added += 1
        if self._added % _MOST_LOOSE_ITEMS == 0:
            while self._loose:
                self[self._loose.pop()].put_away()

    def __getitem__(self, key: K) -> Spool[T]:
        return self.by_key.get(key) or Spool()


def _packed(items: list[Any]) -> bytes:
    import pickle

    from zlib_ng import zlib_ng

    return zlib_ng.compress(pickle.dumps(items, pickle.HIGHEST_PROTOCOL), 1)


def _unpacked(block: bytes) -> list[Any]:
    import pickle

    from zlib_ng import zlib_ng

    items: list[Any] = pickle.loads(zlib_ng.decompress(block))
    return items
