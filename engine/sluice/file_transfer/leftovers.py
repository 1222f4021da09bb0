"""Temporary names on servers, and sweeping away those that killed uploads left."""

import asyncio
import contextlib
import time
from collections import defaultdict
from typing import NamedTuple

from sluice.errors import TransferError
from sluice.file_transfer.operation import Operation, briefly
from sluice.metadata import Stat
from sluice.storage.partial import TEMPORARY_NAME, name_key, unique_name
from sluice.tasks import Tasks
from sluice.transports.contract import SMALL_FILE, Transport, UploadSession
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
        self._new: set[Url] = set()
        self._listings: list[asyncio.Task[None]] = []
        self._found: dict[Url, _Found] = {}
        self._sent: defaultdict[Url, set[str]] = defaultdict(set)  # the names sent to a directory
        self._keys: dict[Url, set[str]] = {}
        self._unaborted: list[tuple[Operation, UploadSession]] = []
        self._ours: set[str] = set()
        self._bytes_sent = dict[Url, int]()

    def is_new(self, directory: Url) -> None:
        self._new.add(directory)

    def knows_as_new(self, directory: Url) -> bool:
        return directory in self._new

    def supersede(self, operation: Operation, directory: Url, name: str, size: int) -> None:
        """`name` is being sent, so what earlier uploads of it left in `directory` can go.

        A listing may cost the server more than a small upload does, so that gets only a glance.
        """
        if directory not in self._new:
            before = self._bytes_sent.get(directory)
            self._bytes_sent[directory] = total = (before or 0) + size
            if before is None or before <= SMALL_FILE < total:
                self._listings.append(
                    asyncio.create_task(self._look(operation, directory, total > SMALL_FILE))
                )
            self._sent[directory].add(name)

    def temporary_for(self, operation: Operation, directory: Url, name: str, size: int) -> Url:
        self.supersede(operation, directory, name, size)
        return self.adopt(directory.child(unique_name(name)))

    def adopt(self, temporary: Url) -> Url:
        self._ours.add(temporary.name)
        return temporary

    def abort_later(self, operation: Operation, session: UploadSession) -> None:
        self._unaborted.append((operation, session))

    async def _look(self, operation: Operation, directory: Url, whole: bool) -> None:
        once = operation.without_retries()
        listing = (
            once.call(Transport.list, directory, True) if whole else once.call(Transport.glance, directory)
        )
        with contextlib.suppress(TransferError):
            for name, stat in await listing:
                if TEMPORARY_NAME.fullmatch(name) and stat.kind != "link" and name not in self._ours:
                    self._found[directory.child(name)] = _Found(operation, stat, time.monotonic())

    async def sweep(self) -> None:
        """Brief and best effort: no upload fails or waits long for it."""
        if self._listings:
            await asyncio.wait(self._listings, timeout=_SWEEP_SECONDS / 2)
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
            parts[2] and parts[1] in self._keys_sent_to(url.parent)
        )

    def _keys_sent_to(self, directory: Url) -> set[str]:
        if directory not in self._keys:
            self._keys[directory] = {*map(name_key, self._sent[directory])}
        return self._keys[directory]

    async def close(self) -> None:
        for task in self._listings:
            task.cancel()
        await asyncio.gather(*self._listings, return_exceptions=True)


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
        now = await operation.branch(url).without_retries().stat()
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
