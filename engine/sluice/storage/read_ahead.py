"""Reads a piece's next block in a thread, while the one before it is sent."""

import asyncio
from collections import deque
from typing import NamedTuple

from sluice.storage.direct import ALIGNMENT, BulkFile
from sluice.storage.disk import Disk
from sluice.tasks import to_the_end


class _Block(NamedTuple):
    buffer: memoryview
    view: memoryview
    start: int
    reading: asyncio.Future[int]


class ReadAhead:
    def __init__(self, disk: Disk, file: BulkFile) -> None:
        self._disk = disk
        self._file = file
        self._blocks: deque[_Block] = deque()
        disk.buffers.users += 1

    async def read(self, offset: int, size: int, end: int) -> bytes:
        """The bytes at `offset`, which are fewer only at the end of the file. Those up to `end` come next."""
        parts: list[memoryview | bytes] = []
        while size:
            while self._blocks and not 0 <= offset - self._blocks[0].start < len(self._blocks[0].view):
                await self._drop_first()
            self._ask(offset, end)
            block = self._blocks[0]
            if not block.reading.done():
                with self._disk.waiting:
                    await asyncio.wait([block.reading])
            if not (part := block.view[offset - block.start : block.reading.result()][:size]):
                break
            offset, size = offset + len(part), size - len(part)
            parts.append(bytes(part) if size else part)  # its buffer is about to be used again
        return b"".join(parts)

    def _ask(self, offset: int, end: int) -> None:
        while len(self._blocks) < 2:
            if self._blocks:
                offset = self._blocks[-1].start + len(self._blocks[-1].view)
            if offset >= end:
                return
            buffer = self._disk.buffers.take(self._file.block_size)
            view = buffer[offset % ALIGNMENT :][: end - offset]
            reading = self._disk.start(self._file.read, view, offset, in_order=False)
            self._blocks.append(_Block(buffer, view, offset, reading))

    async def _drop_first(self) -> None:
        if not (reading := self._blocks[0].reading).done():
            await asyncio.wait([reading])
        reading.exception()  # one that matters has been raised
        self._disk.buffers.give_back(self._blocks.popleft().buffer)

    async def close(self) -> None:
        """Even when this is cancelled, no thread uses the file afterwards."""
        await to_the_end(self._close())

    async def _close(self) -> None:
        while self._blocks:
            await self._drop_first()
        self._disk.buffers.users -= 1
        self._file.close()
