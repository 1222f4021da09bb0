"""One file to the local disk: from the first request to its final name."""

import asyncio
import contextlib
import os
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from sluice.errors import Kind, TransferError, local_errors
from sluice.file_transfer.checkpoints import may_go_on_later
from sluice.file_transfer.destination import Destination
from sluice.file_transfer.operation import Operation
from sluice.file_transfer.pieces import Pieces
from sluice.file_transfer.sampling import may_reuse
from sluice.file_transfer.sources import Sources
from sluice.file_transfer.spans import Spans
from sluice.file_transfer.verification import Verified, Verifier
from sluice.hosts.backoff import needs_restart
from sluice.hosts.streams import LARGEST_LIGHT, Lease
from sluice.metadata import Stat
from sluice.storage.checksums import EMPTY_SUMS, Digest
from sluice.storage.journal import Span, source_key
from sluice.storage.pieces import UNBOUNDED, Writer, changed
from sluice.tasks import Tasks, to_the_end
from sluice.transports.contract import SMALL_FILE, Transport

OnLarge = Callable[[Stat, Spans], None]


class HeadStart(NamedTuple):
    """Spans that the partial file holds already, of a version that has been trusted before."""

    stat: Stat
    spans: list[Span]
    algorithm: str | None  # of their sums


class _StartOver(Exception):
    """The first answer showed that the file must be asked for in another way, or later."""

    def __init__(self, delay: float = 0.0) -> None:
        self.delay = delay


class FileDownload:
    """The first request carries data. Its answer tells the size, the source, and whether pieces can join."""

    def __init__(
        self, operation: Operation, destination: Destination, pinned: Digest | None, listed_size: int | None
    ) -> None:
        self.operation = operation
        self.destination = destination
        self.pinned = pinned
        self.listed_size = listed_size
        self.ranged = self._wants_digests = True
        self._waited_for: Stat | None = None  # a young file, as it was when we began to wait
        self._furthest = 0
        self._stat: Stat | None = None
        self._spans = Spans(UNBOUNDED)

    async def run(self, fetch: Callable[[], Awaitable[Verified]] | None = None) -> Verified:
        """`fetch` may wrap our own. If the source is a directory, this returns without leaving anything."""
        destination, private = self.destination, self.operation.host.traits.has_modes
        with local_errors(destination.path), await destination.open(private):
            while True:
                began = time.monotonic()
                try:
                    fetched = await (fetch or self.fetch)()
                    if fetched.stat.kind == "file":
                        await destination.publish(fetched.stat)
                    elif fetched.stat.kind != "directory":
                        raise TransferError(Kind.INVALID, "it is not a regular file")
                    return fetched
                except _StartOver as later:
                    await asyncio.sleep(later.delay)
                except TransferError as error:
                    await self._prepare_another_try(error, began)
                destination.empty()

    async def _prepare_another_try(self, error: TransferError, began: float) -> None:
        if error.kind is Kind.BAD_RANGE and self.ranged:
            self.ranged = False
        elif needs_restart(error):
            # Mirrors under one name may differ in their validators, or a cache in its pieces.
            if await self.operation.restart(error) > 1 or error.kind is Kind.CORRUPT:
                self.ranged = False
        else:
            if error.kind is Kind.STALLED and not self._stat:
                self._wants_digests = False  # the server may be reading all of a huge file for one
            if self._spans.moved > self._furthest:
                self._furthest = self._spans.moved
                self.operation.progressed()
            await self.operation.recover(error, began)

    async def fetch(self, start: HeadStart | None = None, on_large: OnLarge | None = None) -> Verified:
        """One try at filling and verifying the partial file. `on_large` may watch a large one arrive."""
        self._stat, self._on_large = None, on_large
        self._verifier: Verifier | None = None
        self._sources = Sources(self.operation)
        self._spans = spans = Spans(UNBOUNDED)
        self._pieces = pieces = Pieces(self._sources, spans, self._writer, self._get)
        pieces.joinable = False
        if start or self.destination.partial.inherited:
            stat = await self._go_on_from(start or await self._resume())
        else:
            stat = await self._fetch_from_the_start()
        if stat.kind != "file":
            return Verified(stat, ())
        if stat.size is None:
            spans.size = spans.moved
        elif not spans.complete:
            if not pieces.joinable:
                raise TransferError(Kind.BAD_RANGE, "the server sent only a part of the file")
            await pieces.move_the_rest()
        checks = await self._verify(stat, look_again=pieces.failed or spans.size > SMALL_FILE)
        return Verified(stat if stat.size is not None else stat._replace(size=spans.size), checks)

    async def _fetch_from_the_start(self) -> Stat:
        host, listed_size = self.operation.host, self.listed_size
        first = self._writer(0, host.first_piece if self.ranged else UNBOUNDED)
        first.wants_digests = self._wants_digests
        first.listed, first.pinned = listed_size is not None, bool(self.pinned)
        async with Tasks() as tasks:

            def on_stat(stat: Stat) -> None:
                if not self._stat:
                    stat = self._learn(stat)
                    if stat.kind == "file" and self._spans.size > min(SMALL_FILE, first.end):
                        tasks.start(self._fetch_large(stat))

            first.on_stat = on_stat
            try:
                # A large file that started last would end last, alone.
                urgent = (listed_size or 0) > LARGEST_LIGHT or not self._wants_digests
                await self._pieces.move(self.operation, await host.streams.light(listed_size, urgent), first)
            finally:
                first.on_stat = None
        assert self._stat
        return self._stat

    def _learn(self, stat: Stat) -> Stat:
        # A file whose time lies in the future proves itself by staying the same while we wait.
        if self._waited_for and stat.same_as(self._waited_for):
            stat = stat._replace(settles_in=0.0)
        self._stat = stat
        if stat.kind != "file":
            return stat
        if stat.size is not None:
            self._spans.size = stat.size
            self.destination.counter.expect(stat.size)
            if self.listed_size is None:
                self.operation.host.streams.learn_size(stat.size)
        if self.pinned or stat.digests:
            self._verifier = Verifier(self.destination.partial.fd, stat.size or 0, self.pinned, stat.digests)
            if self._verifier.algorithms[0] in EMPTY_SUMS and self.operation.host.traits.sums_in_flight:
                self._spans.algorithm = self._verifier.algorithms[0]
        self._pieces.joinable = stat.ranges and bool(self._verifier or (stat.version and not stat.settles_in))
        return stat

    async def _resume(self) -> HeadStart:
        operation, fd = self.operation, self.destination.partial.fd
        if entry := self.destination.journal_entry():
            stat = await operation.call(Transport.stat, operation.url, True)
            fits = (
                entry.source == source_key(operation.url.identity, stat) and os.fstat(fd).st_size == stat.size
            )
            if fits and stat.ranges and await may_reuse(operation, stat, self.pinned, fd, entry.spans):
                return HeadStart(stat, entry.spans, entry.algorithm)
        raise _StartOver

    async def _go_on_from(self, start: HeadStart) -> Stat:
        self._waited_for = start.stat
        stat = self._learn(start.stat)
        if not self._pieces.joinable:
            raise _StartOver
        same_sums = self._spans.algorithm == start.algorithm
        self._spans.restore(span if same_sums else span._replace(sum=None) for span in start.spans)
        await self._fetch_large(stat)
        return stat

    async def _fetch_large(self, stat: Stat) -> None:
        """Runs beside the first piece."""
        if self._on_large:
            self._on_large(stat, self._spans)
        if stat.size is None:
            return
        if stat.version and stat.settles_in and not self._verifier:
            if self._waited_for:
                self._waited_for = None
                raise changed()
            self._waited_for = stat
            raise _StartOver(stat.settles_in)
        if stat.ranges and not self._pieces.joinable and self._spans.first_gap():
            self.ranged = False
            raise _StartOver
        if stat.source:
            self._sources.use(stat.source)
        with self.destination.receiving(self._spans):
            async with Tasks() as tasks:
                if self._verifier:
                    tasks.start_helper(self._verifier.follow(self._spans))
                if self._pieces.joinable:
                    await self._move_with_checkpoints(stat)
                else:
                    await self._pieces.wait_for_those_running()

    async def _move_with_checkpoints(self, stat: Stat) -> None:
        key = source_key(self.operation.url.identity, stat)
        checkpoints = self.destination.checkpoints(key, self._spans, self._spans.size > LARGEST_LIGHT)
        try:
            await self._pieces.move_the_rest(checkpoints)
        except BaseException as ending:
            if checkpoints and may_go_on_later(ending):
                with contextlib.suppress(OSError):
                    await to_the_end(checkpoints.save())
            raise

    def _writer(self, start: int, end: int) -> Writer:
        algorithm = self._spans.algorithm if self._stat else self.pinned and self.pinned[0]
        summed = algorithm in EMPTY_SUMS and self.operation.host.traits.sums_in_flight
        algorithms = [algorithm] if algorithm and summed else []
        return Writer(self.destination.partial.file, start, end, self._stat, algorithms)

    async def _get(self, source: Operation, lease: Lease, writer: Writer) -> None:
        await source.attempt(lease, Transport.get, writer, source.url, self.ranged)

    async def _verify(self, stat: Stat, look_again: bool) -> tuple[str, ...]:
        checks = () if stat.size is None else ("size",)
        if self._verifier:
            await self._verifier.check(self._spans.size, self._spans.whole_sums())
            return (*checks, *self._verifier.algorithms)
        is_steady = stat.version and (not look_again or await self._is_unchanged(stat))
        return (*checks, "version") if is_steady and not stat.settles_in else checks

    async def _is_unchanged(self, stat: Stat) -> bool:
        """A change in place shows in no answer that had begun before it. False if the server will not say."""
        try:
            now = await self._sources.stat()
        except TransferError as error:
            if error.passing:
                raise
            return False  # a URL that works once, say
        if not now.same_as(stat):
            raise changed()
        return True
