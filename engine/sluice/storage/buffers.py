"""Aligned memory for bytes on their way to or from the disk."""

import contextlib
import mmap
from collections import defaultdict

_SMALLEST = 256 * 1024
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
        self._lent = 0
        self._free: defaultdict[int, list[memoryview]] = defaultdict(list)  # by size

    def _size(self, largest: int) -> int:
        share = max(self._budget // (2 * self.users + 2), _SMALLEST)
        return min(1 << share.bit_length() - 1, largest)

    def are_used_up(self, largest: int) -> bool:
        size = self._size(largest)
        return self._lent + size > min(self._budget, (2 * self.users + _SPARE) * size)

    def take(self, largest: int) -> memoryview:
        """This never waits. Users hold back their streams while the buffers `are_used_up`."""
        size = self._size(largest)
        if not self._free[size]:
            idle = sum(each * len(free) for each, free in self._free.items())
            if self._lent + idle + size > self._budget:
                self._free.clear()
            memory = new_buffer(max(size, _HUGE_PAGE))
            self._free[size] += (memory[start : start + size] for start in range(0, len(memory), size))
        self._lent += size
        return self._free[size].pop()

    def give_back(self, buffer: memoryview) -> None:
        self._lent -= len(buffer)
        self._free[len(buffer)].append(buffer)
