"""Checks a file's bytes against a digest."""

import asyncio
from typing import NoReturn

from sluice.errors import Kind, TransferError
from sluice.scheduling.spans import Spans
from sluice.storage.checksums import Digest, FileHash
from sluice.tasks import in_thread
from sluice.transports import MIB
from sluice.transports.contract import SMALL_FILE

_STEP = 32 * MIB  # short enough that a cancellation need not wait
_LOOK_SECONDS = 0.02


class Verifier:
    def __init__(self, expected: Digest, whose: str, fd: int) -> None:
        self.algorithm, self._expected = expected
        self._whose = whose
        self._hash = FileHash(self.algorithm, fd)

    async def follow(self, spans: Spans) -> NoReturn:
        """Hash the finished start of the file while the rest arrives."""
        while True:
            await self._hash_to(spans.prefix())
            await asyncio.sleep(_LOOK_SECONDS)

    async def check(self, size: int, summed: str | None) -> None:
        """`summed` is the digest of the bytes as they passed, where that was taken."""
        if not summed:
            await self._hash_to(size)
        actual = summed or self._hash.hexdigest()
        if actual != self._expected:
            message = f"the data's {self.algorithm} is {actual}, but {self._whose} is {self._expected}"
            raise TransferError(Kind.CORRUPT, message, passing=True)

    async def _hash_to(self, end: int) -> None:
        if end - self._hash.position <= SMALL_FILE:
            self._hash.advance(end)
        while self._hash.position < end:
            await in_thread(self._hash.advance, min(end, self._hash.position + _STEP))
