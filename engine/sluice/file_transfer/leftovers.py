"""Temporary names on servers, and sweeping away those that killed uploads left."""

import asyncio
import contextlib
import time
from collections import defaultdict
from typing import NamedTuple

from sluice.errors import TransferError
from sluice.file_transfer.operation import Operation, briefly
from sluice.hosts.host import Feature, Host
from sluice.metadata import Stat
from sluice.storage.partial import TEMPORARY_NAME, name_key, unique_name
from sluice.tasks import Tasks
from sluice.transports.contract import Transport, UploadSession
from sluice.urls import Url

_ABANDONED_SECONDS = 86400
_SURELY_IDLE_SECONDS = 600  # by the server's clock, which may differ from ours
_WATCH_SECONDS = 3.0
_SWEEP_SECONDS = 2.0


class _Found(NamedTuple):
    operation: Operation
    stat: Stat
    listed_at: float


class Leftovers:
    """A leftover goes when its own file is sent again and it stands still, or a day after its last use.

    Should its writer be alive after all, that one finds it gone and starts again: pieces never create a file.
    """

    def __init__(self) -> None:
        self._listings: dict[Url, asyncio.Task[None] | None] = {}
        self._found: dict[Url, _Found] = {}
        self._sent: defaultdict[Url, set[str]] = defaultdict(set)  # the keys of the names sent to a directory
        self._unaborted: list[tuple[Operation, UploadSession]] = []
        self._ours: set[str] = set()
        self._asking: dict[Host, asyncio.Lock] = {}

    async def may_rename(self, operation: Operation, directory: Url) -> bool:
        offers, feature = operation.host.offers, Feature.TEMPORARY_NAMES
        if offers[feature] is None:
            async with self._asking.setdefault(operation.host, asyncio.Lock()):
                if offers[feature] is None:
                    nothing, nowhere = (directory.child(unique_name(operation.url.name)) for _ in range(2))
                    offers[feature] = await operation.call(Transport.can_rename, nothing, nowhere)
        return bool(offers[feature])

    def is_new(self, directory: Url) -> None:
        self._listings.setdefault(directory, None)

    def supersede(self, operation: Operation, directory: Url, name: str) -> None:
        """`name` is being sent, so what earlier uploads of it left in `directory` can go."""
        if directory not in self._listings:
            self._listings[directory] = asyncio.create_task(self._look(operation, directory))
        if self._listings[directory]:
            self._sent[directory].add(name_key(name))

    def temporary_for(self, operation: Operation, directory: Url, name: str) -> Url:
        self.supersede(operation, directory, name)
        return self.adopt(directory.child(unique_name(name)))

    def adopt(self, temporary: Url) -> Url:
        self._ours.add(temporary.name)
        return temporary

    def abort_later(self, operation: Operation, session: UploadSession) -> None:
        self._unaborted.append((operation, session))

    async def _look(self, operation: Operation, directory: Url) -> None:
        with contextlib.suppress(TransferError):
            for name, stat in await operation.without_retries().call(Transport.list, directory, True):
                if TEMPORARY_NAME.fullmatch(name) and stat.kind != "link" and name not in self._ours:
                    self._found[directory.child(name)] = _Found(operation, stat, time.monotonic())

    async def sweep(self) -> None:
        """Brief and best effort: no upload fails or waits long for it."""
        listings = [task for task in self._listings.values() if task]
        if listings:
            await asyncio.wait(listings, timeout=_SWEEP_SECONDS / 2)
        async with Tasks() as tasks:
            for operation, session in self._unaborted:
                tasks.start(
                    briefly(operation.without_retries().call(Transport.abort, session), _SWEEP_SECONDS)
                )
            for url, found in [*self._found.items()]:
                if self._is_due(url, found.stat):
                    tasks.start(briefly(_remove_if_still(url, found), _SWEEP_SECONDS + _WATCH_SECONDS))

    def _is_due(self, url: Url, stat: Stat) -> bool:
        parts = TEMPORARY_NAME.fullmatch(url.name)
        if not parts or url.name in self._ours:
            return False
        return _idle_seconds(stat) > _ABANDONED_SECONDS or bool(
            parts[2] and parts[1] in self._sent[url.parent]
        )

    async def close(self) -> None:
        listings = [task for task in self._listings.values() if task]
        for task in listings:
            task.cancel()
        await asyncio.gather(*listings, return_exceptions=True)


def _idle_seconds(stat: Stat) -> float:
    """A whole file that waits for its final name has its source's date, and a recent access time."""
    return 0.0 if stat.mtime_ns is None else time.time() - max(stat.mtime_ns, stat.atime_ns or 0) / 1e9


async def _remove_if_still(url: Url, found: _Found) -> None:
    operation, stat = found.operation.without_retries(), found.stat
    watch = _WATCH_SECONDS if _idle_seconds(stat) < _SURELY_IDLE_SECONDS else 0.0
    if stat.kind == "directory":  # its own time does not show a write inside
        before = await _contents(operation, url)
        await asyncio.sleep(_WATCH_SECONDS)
        if await _contents(operation, url) == before:
            await operation.call(Transport.remove_tree, url)
    elif await _stays_as_listed(operation, url, stat, found.listed_at + watch):
        await operation.call(Transport.remove, url)


async def _stays_as_listed(operation: Operation, url: Url, listed: Stat, until: float) -> bool:
    while True:
        wait = until - time.monotonic()
        now = await operation.call(Transport.stat, url, False)
        if now.size != listed.size or now.mtime_ns not in (None, listed.mtime_ns):
            return False
        if wait <= 0:
            return True
        await asyncio.sleep(wait)


async def _contents(operation: Operation, directory: Url) -> set[tuple[Url, int | None, int | None]]:
    contents = set()
    for name, stat in await operation.call(Transport.list, directory, True):
        contents.add((directory.child(name), stat.size, stat.mtime_ns))
        if stat.kind == "directory":
            contents |= await _contents(operation, directory.child(name))
    return contents
