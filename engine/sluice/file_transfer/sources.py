"""Which of the places that hold a file's bytes is read."""

import time

from sluice.errors import Kind, TransferError
from sluice.file_transfer.operation import Operation
from sluice.metadata import Stat
from sluice.transports.contract import Transport
from sluice.urls import Origin, Url


class Sources:
    """A file stays with one source until that fails or expires. The URL itself is the last resort.

    Only its failure is the file's. A source has its own host, and so its own streams, limits and health.
    """

    __slots__ = ("_asked", "_has_delivered", "_useless", "current")

    def __init__(self, asked: Operation) -> None:
        self.current = self._asked = asked
        self._has_delivered = False
        self._useless: tuple[Origin, ...] = ()  # those that failed before they had given a byte

    def use(self, url: Url) -> None:
        self.current = self._asked if url == self._asked.url else self._asked.branch(url)
        self._has_delivered = False

    def progressed(self, source: Operation) -> None:
        self._has_delivered |= source is self.current
        self._asked.progressed()
        source.progressed()

    async def recover(self, source: Operation, error: TransferError, began: float) -> None:
        """Wait until `current` is worth trying, or raise. A source that is only busy is kept."""
        if source is not self.current:  # another piece has met the failure already
            return
        if source is self._asked:
            await source.recover(error, began)
        elif error.kind is Kind.BUSY and self._has_delivered:
            self._has_delivered = False
            await self._asked.recover(error, began)
        else:
            await self._resolve_again(error)

    async def _resolve_again(self, error: TransferError) -> None:
        asked, failed = self._asked, self.current.url
        if not self._has_delivered:
            self._useless += (failed.origin,)
        self.use(asked.url)
        await asked.wait_to_retry(error)
        try:
            urls = await asked.without_retries().call(Transport.resolve, asked.url)
        except TransferError:  # the URL may have been good for one use
            urls = [failed]
        self.use(next((url for url in urls if url.origin not in self._useless), asked.url))

    async def stat(self) -> Stat:
        while True:
            source, began = self.current, time.monotonic()
            try:
                return await source.without_retries().call(Transport.stat, source.url, False)
            except TransferError as error:
                await self.recover(source, error, began)
