"""Temporary names on servers, and sweeping away those that killed uploads left."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sluice.errors import TransferError
from sluice.file_transfer.commit import look
from sluice.file_transfer.markers import Marker, Output, before_the_last_run, temporaries
from sluice.file_transfer.operation import Operation, briefly
from sluice.metadata import Stat
from sluice.storage.journal import read_checked_line, upload_journal_path
from sluice.storage.partial import TEMPORARY_NAME, name_key, unique_name
from sluice.tasks import for_each, in_thread
from sluice.transports.contract import FEW_ENTRIES, SMALL_FILE, Transport, UploadSession
from sluice.urls import Origin, Url

_ABANDONED_SECONDS = 86400
_SURELY_IDLE_SECONDS = 600  # by the server's clock, which may differ from ours
_WATCH_SECONDS = 3.0
_SWEEP_SECONDS = 2.0
_BYTES_AN_ENTRY = 128 * 1024  # so a glance adds about a thousandth to what is sent
_FEW_REQUESTS = 4


class _Found(NamedTuple):
    operation: Operation
    stat: Stat
    listed_at: float


@dataclass
class _Directory:
    names: set[str] = field(default_factory=set)  # that were sent to it
    size: int = 0
    glanced: int = 0  # so many entries were asked for


class Leftovers:
    """A leftover goes when its own file is sent again and it stands still, or a day after its last use.

    It is found through a marker, or by a glance at its directory. Neither costs more in a crowded one.
    Should its writer be alive after all, that one finds it gone and starts again: pieces never create a file.
    """

    def __init__(self) -> None:
        self._new: set[Url] = set()
        self._outputs: defaultdict[Origin, list[Output]] = defaultdict(list)
        self._markers: dict[Origin, Marker] = {}
        self._directories: defaultdict[Url, _Directory] = defaultdict(_Directory)
        self._glances: list[asyncio.Task[None]] = []
        self._sweeping: list[asyncio.Task[None]] = []
        self._found: dict[Url, _Found] = {}
        self._unaborted: list[tuple[Operation, UploadSession]] = []
        self._ours: set[str] = set()
        self._steps = 0  # they show that a sweep is getting on

    def expect(self, output: Output) -> None:
        """For each of the batch's uploads, before any begins."""
        self._outputs[output.url.origin].append(output)

    def is_new(self, directory: Url) -> None:
        self._new.add(directory)

    def knows_as_new(self, directory: Url) -> bool:
        return directory in self._new

    def post_marker(self, operation: Operation, origin: Origin) -> Marker:
        """Once for each server. It returns at once."""
        if not (marker := self._markers.get(origin)):
            marker = self._markers[origin] = Marker(self._outputs[origin])
            marker.start(operation, lambda *args: self._start(self._follow(*args)))
            if marker.operation:
                self.adopt(marker.operation.url)
        return marker

    def supersede(self, operation: Operation, directory: Url, name: str, size: int) -> None:
        """`name` is being sent, so what earlier uploads of it left in `directory` can go."""
        if directory in self._new:
            return
        sent = self._directories[directory]
        sent.names.add(name)
        sent.size += size
        most = max(FEW_ENTRIES, sent.size // _BYTES_AN_ENTRY)
        # Over WebDAV a glance would cost as much as a small upload.
        is_worth_it = sent.size > SMALL_FILE or directory.origin.traits.has_modes
        if is_worth_it and most >= 2 * sent.glanced:
            sent.glanced = most
            self._glances.append(asyncio.create_task(self._glance(operation, directory, most)))

    def temporary_for(self, operation: Operation, url: Url, size: int) -> Url:
        """A name that has never been used, for one try at the file `url`."""
        marker = self.post_marker(operation, url.origin)
        self.supersede(operation, url.parent, url.name, size)
        temporary = marker.first_temporary(url)
        if temporary.name in self._ours:
            temporary = url.parent.child(unique_name(url.name))
            marker.note(url, temporary)
        return self.adopt(temporary)

    def stage_in(self, operation: Operation, directory: Url, name: str) -> Url:
        """A name for a private directory, which the relative path `name` and others will pass through."""
        stage = directory.child(unique_name(name))
        self.post_marker(operation, directory.origin).note(stage, stage)
        return self.adopt(stage)

    def adopt(self, temporary: Url) -> Url:
        self._ours.add(temporary.name)
        return temporary

    def left_behind(self, temporary: Url) -> None:
        """It may outlast this run, and if it does, the marker must too."""
        if marker := self._markers.get(temporary.origin):
            marker.unswept.add(temporary)

    def abort_later(self, operation: Operation, session: UploadSession) -> None:
        self._unaborted.append((operation, session))
        self.left_behind(session.target)

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._sweeping.append(asyncio.create_task(work))

    async def _glance(self, operation: Operation, directory: Url, most: int) -> None:
        with contextlib.suppress(TransferError):
            listing, _ = await operation.without_retries().call(Transport.glance, directory, most, True)
            for name, stat in listing:
                if TEMPORARY_NAME.fullmatch(name) and stat.kind != "link" and name not in self._ours:
                    self._found.setdefault(directory.child(name), _Found(operation, stat, time.monotonic()))

    async def _follow(self, marker: Marker, once: Operation) -> None:
        """This run may be killed too, so it does not wait for its end to sweep. Only the last run before it
        is given until then: that one may be alive, with files that wait for the rest of their tree."""
        files, older = await in_thread(marker.files), before_the_last_run(marker.earlier)

        async def find(lines: list[str]) -> set[Url]:
            found = set()

            async def ask(url: Url) -> None:
                if await once.call(Transport.kind_of, url) in (None, "link"):
                    return
                if stat := await look(once.branch(url).without_retries()):
                    self._found.setdefault(url, _Found(once, stat, time.monotonic()))
                    found.add(url)

            await self._for_each(temporaries(lines, files), ask, once.url.origin)
            marker.unswept |= found
            return found

        with contextlib.suppress(TransferError):
            last = marker.earlier[len(older) :]
            old = await find(older)
            await find(last)
            marker.is_followed = True
            resumable = await in_thread(_resumable, files) if old else set()
            await self._for_each(
                [it for it in old if it.name not in resumable], self._remove, once.url.origin
            )
            if older:
                marker.replace_earlier(older, old & marker.unswept)

    async def _for_each(
        self, urls: Iterable[Url], work: Callable[[Url], Awaitable[None]], origin: Origin
    ) -> None:
        async def step(url: Url) -> None:
            await work(url)
            self._steps += 1

        await for_each(urls, step, at_once=max(origin.traits.requests_per_stream, _FEW_REQUESTS))

    async def _remove(self, url: Url) -> None:
        if url.name not in self._ours and (found := self._found.pop(url, None)):
            with contextlib.suppress(TransferError):
                if await _remove_if_still(url, found) and (marker := self._markers.get(url.origin)):
                    marker.unswept.discard(url)

    async def sweep(self, is_stopped: Callable[[], bool] = lambda: False) -> None:
        """Best effort: no upload fails for it, and it is left once it has stood still for a few seconds."""
        if is_stopped() or not (self._markers or self._unaborted):
            return
        self._start(self._sweep())
        task, steps = self._sweeping[-1], None
        while not (task.done() or steps == self._steps or is_stopped()):
            steps = self._steps
            await asyncio.wait([task], timeout=2 * _SWEEP_SECONDS + _WATCH_SECONDS)
        await _cancel(self._sweeping)
        await self.remove_markers(_SWEEP_SECONDS + _WATCH_SECONDS)

    async def _sweep(self) -> None:
        async def abort(unaborted: tuple[Operation, UploadSession]) -> None:
            await briefly(unaborted[0].without_retries().call(Transport.abort, unaborted[1]), _SWEEP_SECONDS)

        await briefly(for_each(self._markers.values(), Marker.stop), _SWEEP_SECONDS)
        if self._glances:
            await asyncio.wait(self._glances, timeout=_SWEEP_SECONDS / 2)
        await for_each(self._unaborted, abort)
        self._unaborted.clear()
        self._steps += 1
        if following := [it for it in self._sweeping if it is not asyncio.current_task()]:
            await asyncio.wait(following)
        due = self._those_due()
        await for_each(due, lambda origin: self._for_each(due[origin], self._remove, origin))

    def _those_due(self) -> dict[Origin, list[Url]]:
        due, keys = defaultdict(list), dict[Url, set[str]]()
        for url, found in self._found.items():
            if url.parent not in keys:
                keys[url.parent] = {*map(name_key, self._directories[url.parent].names)}
            parts, marker = TEMPORARY_NAME.fullmatch(url.name), self._markers.get(url.origin)
            is_superseded = parts and parts[2] and parts[1] in keys[url.parent]
            if (
                is_superseded
                or (marker and url in marker.unswept)
                or _idle_seconds(found.stat) > _ABANDONED_SECONDS
            ):
                due[url.origin].append(url)
        return due

    async def remove_markers(self, seconds: float = _SWEEP_SECONDS) -> None:
        """Once nothing more is sent. One that still leads to a temporary file stays."""
        await briefly(for_each(self._markers.values(), Marker.remove), seconds)
        await for_each(self._markers.values(), Marker.close)
        self._markers.clear()

    async def close(self) -> None:
        await _cancel([*self._glances, *self._sweeping])


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def _resumable(files: list[Output]) -> set[str]:
    """The temporary names in these files' journals."""
    names = set()
    for file in files:
        with (
            contextlib.suppress(OSError),
            open(upload_journal_path(file.path, file.url.identity), "rb") as journal,
        ):
            names.add((read_checked_line(journal.readline()) or {}).get("partial", ""))
    return names


def _idle_seconds(stat: Stat) -> float:
    """A whole file that waits for its final name has its source's date, and a recent access time."""
    return 0.0 if stat.mtime_ns is None else time.time() - max(stat.mtime_ns, stat.atime_ns or 0) / 1e9


async def _remove_if_still(url: Url, found: _Found) -> bool:
    """Returns whether it was removed."""
    operation, stat = found.operation.without_retries(), found.stat
    watch = _WATCH_SECONDS if _idle_seconds(stat) < _SURELY_IDLE_SECONDS else 0.0
    if stat.kind == "directory":  # its own time does not show a write inside
        before = await _contents(operation, url)
        await asyncio.sleep(_WATCH_SECONDS)
        if is_still := await _contents(operation, url) == before:
            await operation.call(Transport.remove_tree, url)
    elif is_still := await _stays_as_listed(operation, url, stat, found.listed_at + watch):
        await operation.call(Transport.remove, url)
    return is_still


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
