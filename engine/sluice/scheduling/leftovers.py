"""Temporary names on servers, and sweeping away those that killed uploads left."""

import asyncio
import contextlib
import time

from sluice.errors import TransferError
from sluice.metadata import Stat
from sluice.scheduling.host import Host
from sluice.scheduling.job import Job
from sluice.storage.partial import TEMPORARY_NAME, name_key, unique_name
from sluice.tasks import Tasks
from sluice.transports.contract import Transport
from sluice.urls import Url

_ABANDONED_SECONDS = 86400
_SWEEP_SECONDS = 2.0


class Leftovers:
    """A leftover goes when its own file is sent again, or a day after its last write.

    Should its writer be alive after all, that one finds it gone and starts again: pieces never create a file.
    """

    def __init__(self) -> None:
        self._listings: dict[Url, asyncio.Task[None] | None] = {}
        self._found: dict[Url, tuple[Job, Stat | None]] = {}
        self._sent: set[str] = set()  # the keys of the names uploaded
        self._ours: set[str] = set()
        self._asking: dict[Host, asyncio.Lock] = {}

    async def may_rename(self, job: Job) -> bool:
        host = job.host
        if host.renames is None:
            async with self._asking.setdefault(host, asyncio.Lock()):
                if host.renames is None:
                    nothing, nowhere = (job.url.parent.child(unique_name(job.url.name)) for _ in range(2))
                    host.renames = await job.call(Transport.can_rename, nothing, nowhere)
        return bool(host.renames)

    def is_new(self, directory: Url) -> None:
        self._listings[directory] = None

    def temporary_for(self, job: Job) -> Url:
        directory, name = job.url.parent, job.url.name
        if directory not in self._listings:
            self._listings[directory] = asyncio.create_task(self._look(job, directory))
        self._sent.add(name_key(name))
        return self.adopt(directory.child(unique_name(name)))

    def adopt(self, temporary: Url) -> Url:
        self._ours.add(temporary.name)
        return temporary

    def abandon(self, job: Job, temporary: Url) -> None:
        """We could not remove it at the time."""
        self._found[temporary] = job, None

    async def _look(self, job: Job, directory: Url) -> None:
        with contextlib.suppress(TransferError):
            for name, stat in await job.attempt(await job.host.streams.brief(), Transport.list, directory):
                if TEMPORARY_NAME.fullmatch(name) and stat.kind == "file" and name not in self._ours:
                    self._found[directory.child(name)] = job, stat

    async def sweep(self) -> None:
        """Brief and best effort: no upload fails or waits long for it."""
        listings = [task for task in self._listings.values() if task]
        if listings:
            await asyncio.wait(listings, timeout=_SWEEP_SECONDS / 2)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SWEEP_SECONDS), Tasks() as tasks:
                for url, (job, stat) in [*self._found.items()]:
                    if not stat or self._is_due(url.name, stat):
                        tasks.start(_remove_if_still(job, url, stat))

    def _is_due(self, name: str, stat: Stat) -> bool:
        old = stat.mtime_ns is not None and time.time() - stat.mtime_ns / 1e9 > _ABANDONED_SECONDS
        parts = TEMPORARY_NAME.fullmatch(name)
        return parts is not None and name not in self._ours and (old or parts[1] in self._sent)

    async def close(self) -> None:
        listings = [task for task in self._listings.values() if task]
        for task in listings:
            task.cancel()
        await asyncio.gather(*listings, return_exceptions=True)


async def _remove_if_still(job: Job, url: Url, listed: Stat | None) -> None:
    streams = job.host.streams
    with contextlib.suppress(TransferError):
        if listed:
            now = await job.attempt(await streams.brief(), Transport.stat, url, False)
            if now.size != listed.size or now.mtime_ns not in (None, listed.mtime_ns):
                return
        await job.attempt(await streams.brief(), Transport.remove, url)
