"""Aligned memory for bytes on their way to or from the disk."""

import contextlib
import mmap

_SMALLEST, _LARGEST = 256 * 1024, 4 * 1024 * 1024
_HUGE_PAGE = 2 * 1024 * 1024
_SPARE = 4  # buffers that keep the disk busy, besides two for each user


def new_buffer(size: int) -> memoryview:
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)  # a direct call pins each page, and the disk gathers from each
    return memoryview(memory)


class Buffers:
    """They are as large as the budget allows, if each user has one with the disk and one with the network."""

    def __init__(self, budget: int) -> None:
        self.users = 0
        self._budget = budget
        self._size = _LARGEST
        self._lent = 0
        self._free: list[memoryview] = []

    @property
    def are_used_up(self) -> bool:
        return self._lent + self._size > min(self._budget, (2 * self.users + _SPARE) * self._size)

    def take(self) -> memoryview:
        """This never waits. Users hold back their streams while the buffers `are_used_up`."""
        share, before = self._budget // (2 * self.users + 2), self._size
        while self._size > max(share, _SMALLEST):
            self._size //= 2
        while 3 * self._size <= share and self._size < _LARGEST:  # not twice, or the size would flap
            self._size *= 2
        if self._size != before:
            self._free.clear()
        self._lent += self._size
        if not self._free:
            memory = new_buffer(max(self._size, _HUGE_PAGE))
            self._free += (memory[start : start + self._size] for start in range(0, len(memory), self._size))
        return self._free.pop()

    def give_back(self, buffer: memoryview) -> None:
        self._lent -= len(buffer)
        if len(buffer) == self._size and self._lent + self._size * len(self._free) < self._budget:
            self._free.append(buffer)
