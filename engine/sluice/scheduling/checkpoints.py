"""Keeps a journal up to date, so that a killed transfer can go on in a later run."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NoReturn

from sluice.errors import Kind, TransferError
from sluice.scheduling.backoff import GaveUp
from sluice.scheduling.spans import Spans
from sluice.storage.journal import Journal, Record

_LOOK_SECONDS = 0.05
_PARTS = 40
_LONGEST_STEP = 1024**3
_LOCKED_OUT = (Kind.AUTHENTICATION, Kind.FORBIDDEN, Kind.IDENTITY, Kind.RESOLUTION)


def may_go_on_later(ending: BaseException) -> bool:
    """Whether what has moved keeps its worth: the user can renew a signature, or wait for the server."""
    if not isinstance(ending, TransferError):
        return isinstance(ending, asyncio.CancelledError)
    if isinstance(ending, GaveUp):
        return ending.kind not in (Kind.CHANGED, Kind.CORRUPT)
    return ending.kind in _LOCKED_OUT


class Checkpoints:
    def __init__(
        self,
        journal: Journal,
        source: str,
        partial: str,
        spans: Spans,
        flush: Callable[[], Awaitable[object]],
    ) -> None:
        self._journal = journal
        self._record = Record(source, partial, spans.algorithm, [])
        self._spans = spans
        self._flush = flush

    async def keep_up(self) -> NoReturn:
        saved = self._spans.moved
        step = min(self._spans.size // _PARTS, _LONGEST_STEP)
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            if (moved := self._spans.moved) - saved >= step and moved < self._spans.size:
                await self.save()
                saved = moved

    async def save(self) -> None:
        """Only bytes that were written before the flush began are known to be on disk after it."""
        spans = self._spans.snapshot()
        await self._flush()
        self._journal.save(self._record._replace(spans=spans))
