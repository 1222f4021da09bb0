"""One file to the local disk: from the first request to its final name."""

import asyncio
import contextlib
import os
import time

from sluice.errors import Kind, TransferError, local_error
from sluice.file_transfer.checkpoints import Checkpoints, may_go_on_later
from sluice.file_transfer.operation import Operation
from sluice.file_transfer.pieces import Pieces
from sluice.file_transfer.sampling import blocks_match
from sluice.file_transfer.spans import Spans
from sluice.file_transfer.verification import Verifier
from sluice.hosts.backoff import GaveUp
from sluice.hosts.streams import LARGEST_LIGHT, Lease
from sluice.metadata import Stat
from sluice.storage.checksums import EMPTY_SUMS, Digest
from sluice.storage.journal import Journal, Span, source_key
from sluice.storage.partial import Partial
from sluice.storage.pieces import UNBOUNDED, Writer, changed
from sluice.tasks import Tasks, in_thread, to_the_end
from sluice.transports.contract import SMALL_FILE, Transport
from sluice.urls import LOCAL


class StartOver(Exception):
    """The first answer showed that the file must be asked for in another way, or later."""

    def __init__(self, delay: float = 0.0) -> None:
        self.delay = delay


class FileDownload:
    """The first request carries data. Its answer tells the size, and whether pieces can be joined safely.

    A subclass that has another source of bytes extends `fetch`, `find_head_start` and `fetch_large`.
    """

    def __init__(
        self,
        operation: Operation,
        path: str,
        *,
        flush: bool,
        resumable: bool,
        pinned: Digest | None,
        size: int | None,
    ) -> None:
        self.verified: tuple[str, ...] = ()
        self._operation = operation
        self._path = path
        self._flush = flush
        self._resumable = resumable
        self.pinned = pinned
        self._listed_size = size
        self.ranged = self._wants_digests = True
        self._waited_for: Stat | None = None  # a young file, as it was when we began to wait
        self._furthest = 0
        self._journal: Journal | None = None
        self._stat: Stat | None = None
        self._verifier: Verifier | None = None
        self.spans = Spans(UNBOUNDED)

    async def run(self, publish_as: str | None = None) -> Stat:
        """If the source is a directory, this returns without leaving anything."""
        try:
            self.partial = Partial(self._path, private=self._operation.host.traits.has_modes)
            keep = True  # until it is known to be nobody else's
            try:
                await self.partial.avoid_live_writers()
                keep = False
                return await self._download(publish_as or self._path)
            except BaseException as ending:
                keep |= may_go_on_later(ending) and bool(self._journal and self._journal.load())
                raise
            finally:
                if self._journal:
                    self._journal.close(keep)
                self.partial.close(keep)
        except OSError as error:
            raise local_error(error, self._path) from None

    async def _download(self, path: str) -> Stat:
        if self.partial.inherited:
            self._journal = Journal.open(self.partial.journal_path)
        resuming = self.partial.inherited
        while True:
            began = time.monotonic()
            try:
                stat = await self.fetch(resuming)
                if stat.kind == "file":
                    await self._publish(stat, path)
                break
            except StartOver as later:
                await asyncio.sleep(later.delay)
            except TransferError as error:
                await self._prepare_another_try(error, began)
            resuming = False
            self._discard()
        if stat.kind not in ("file", "directory"):
            raise TransferError(Kind.INVALID, "it is not a regular file")
        return stat._replace(size=self.spans.size)

    async def _prepare_another_try(self, error: TransferError, began: float) -> None:
        if error.kind is Kind.BAD_RANGE and self.ranged:
            self.ranged = False
        elif error.kind in (Kind.CHANGED, Kind.CORRUPT) and not isinstance(error, GaveUp):
            # Mirrors under one name may differ in their validators, or a cache in its pieces.
            if await self._operation.restart(error) > 1 or error.kind is Kind.CORRUPT:
                self.ranged = False
        else:
            if error.kind is Kind.STALLED and not self._stat:
                self._wants_digests = False  # the server may be reading all of a huge file for one
            if self.spans.moved > self._furthest:
                self._furthest = self.spans.moved
                self._operation.progressed()
            await self._operation.recover(error, began)

    def _discard(self) -> None:
        if self._journal:
            self._journal.clear()
        self.partial.start_again()

    def empty(self) -> None:
        """Before another writes to the partial file: no journal may vouch for what it held."""
        self._drop_orphaned_journal()
        self._discard()

    async def fetch(self, resuming: bool) -> Stat:
        """One try at filling and verifying the partial file. After a failure, the file is emptied."""
        self._stat = self._verifier = None
        self.spans = Spans(UNBOUNDED)
        pieces = Pieces(self._operation, self.spans, self._writer, self._get)
        pieces.joinable = False
        if resuming and (stat := await self.find_head_start(pieces)):
            await self.fetch_large(stat, pieces)
        else:
            stat = await self._fetch_from_the_start(pieces)
        if stat.kind != "file":
            return stat
        if stat.size is None:
            self.spans.size = self.spans.moved
        elif not self.spans.complete:
            if not pieces.joinable:
                raise TransferError(Kind.BAD_RANGE, "the server sent only a part of the file")
            await pieces.move_the_rest()
        await self._verify(stat, look_again=pieces.failed or self.spans.size > SMALL_FILE)
        return stat

    async def find_head_start(self, pieces: Pieces[Writer]) -> Stat | None:
        """Put what the partial file already holds in `spans`, and return the source that it is of."""
        return await self._resume(pieces)

    def adopt(self, settled: Stat, pieces: Pieces[Writer]) -> None:
        """Go on with a source whose version has been trusted before."""
        self._waited_for = settled
        self._learn(settled, pieces)

    async def _fetch_from_the_start(self, pieces: Pieces[Writer]) -> Stat:
        streams = self._operation.host.streams
        first = self._writer(0, self._operation.host.first_piece if self.ranged else UNBOUNDED)
        first.wants_digests = self._wants_digests
        first.listed, first.pinned = self._listed_size is not None, bool(self.pinned)
        async with Tasks() as tasks:

            def on_stat(stat: Stat) -> None:
                if not self._stat:
                    self._learn(stat, pieces)
                    if stat.kind == "file" and self.spans.size > min(SMALL_FILE, first.end):
                        tasks.start(self.fetch_large(stat, pieces))

            first.on_stat = on_stat
            try:
                # A large file that started last would end last, alone.
                urgent = (self._listed_size or 0) > LARGEST_LIGHT or not self._wants_digests
                lease = await streams.light(self._listed_size, urgent)
                await pieces.begin(lease, first)
            finally:
                first.on_stat = None
        assert self._stat
        return self._stat

    def _learn(self, stat: Stat, pieces: Pieces[Writer]) -> None:
        self._stat = stat
        if stat.kind != "file":
            return
        if stat.size is not None:
            self.spans.size = stat.size
            self._operation.expect(stat.size)
            if self._listed_size is None:
                self._operation.host.streams.learn_size(stat.size)
        if self.pinned or stat.digests:
            self._verifier = Verifier(self.partial.fd, stat.size or 0, self.pinned, stat.digests)
            if self._verifier.algorithms[0] in EMPTY_SUMS and self._operation.host.traits.sums_in_flight:
                self.spans.algorithm = self._verifier.algorithms[0]
        pieces.joinable = stat.ranges and bool(self._verifier or (stat.version and not self.is_young(stat)))

    def is_young(self, stat: Stat) -> bool:
        """A file whose time lies in the future proves itself by staying the same while we wait."""
        return stat.settles_in > 0 and not (self._waited_for and stat.same_as(self._waited_for))

    async def _resume(self, pieces: Pieces[Writer]) -> Stat | None:
        record = self._journal.load() if self._journal and self._resumable else None
        if record and record.partial == str(self.partial.file.inode):
            stat = await self._operation.call(Transport.stat, self._operation.url, True)
            self._waited_for = stat  # the record was made of a file that had settled
            if record.source == self._source_key(stat) and os.fstat(self.partial.fd).st_size == stat.size:
                self._learn(stat, pieces)
                fits = pieces.joinable and record.algorithm == self.spans.algorithm
                if fits and await self._is_the_sources(stat, record.spans):
                    self.spans.restore(record.spans)
                    return stat
        self._waited_for = None
        raise StartOver

    async def _is_the_sources(self, stat: Stat, spans: list[Span]) -> bool:
        """A digest will tell in the end, and a local file's version has its change time."""
        operation = self._operation
        if self._verifier or operation.url.origin is LOCAL:
            return True
        return await blocks_match(operation, operation.url, stat, self.partial.fd, spans)

    def _source_key(self, stat: Stat) -> str:
        return source_key(self._operation.url.identity, stat)

    async def fetch_large(self, stat: Stat, pieces: Pieces[Writer]) -> None:
        """Runs beside the first piece."""
        if stat.size is None:
            return
        if stat.version and self.is_young(stat) and not self._verifier:
            if self._waited_for:
                self._waited_for = None
                raise changed()
            self._waited_for = stat
            raise StartOver(stat.settles_in)
        if stat.ranges and not pieces.joinable and self.spans.first_gap():
            self.ranged = False
            raise StartOver
        with (
            self._operation.coordinator.local_disk.reserved(self.partial, self.spans),
            self._operation.showing(self.spans, self._path),
        ):
            self._drop_orphaned_journal()
            self.partial.extend(stat.size)
            async with Tasks() as tasks:
                if self._verifier:
                    tasks.start_helper(self._verifier.follow(self.spans))
                if pieces.joinable:
                    await self._move_with_checkpoints(stat, pieces)
                else:
                    await pieces.wait_for_those_running()

    def _drop_orphaned_journal(self) -> None:
        """It could pass for the record of our new partial file, since inode numbers are used again."""
        path = self.partial.journal_path
        if not self._journal and path and os.path.exists(path) and (orphan := Journal.open(path)):
            orphan.clear()
            orphan.close(keep=False)

    async def _move_with_checkpoints(self, stat: Stat, pieces: Pieces[Writer]) -> None:
        if self._resumable and self.spans.size > LARGEST_LIGHT:
            self._journal = self._journal or Journal.open(self.partial.journal_path)
        if not (self._resumable and self._journal):
            await pieces.move_the_rest()
            return
        checkpoints = Checkpoints(
            self._journal,
            self._source_key(stat),
            str(self.partial.file.inode),
            self.spans,
            flush=lambda: in_thread(self.partial.flush),
        )
        try:
            await pieces.move_the_rest(checkpoints)
        except BaseException as ending:
            if may_go_on_later(ending):
                with contextlib.suppress(OSError):
                    await to_the_end(checkpoints.save())
            raise

    def _writer(self, start: int, end: int) -> Writer:
        algorithm = self.spans.algorithm if self._stat else self.pinned and self.pinned[0]
        summed = algorithm in EMPTY_SUMS and self._operation.host.traits.sums_in_flight
        return Writer(self.partial.file, start, end, self._stat, [algorithm] if algorithm and summed else [])

    async def _get(self, lease: Lease, writer: Writer) -> None:
        await self._operation.attempt(lease, Transport.get, writer, self._operation.url, self.ranged)

    async def _verify(self, stat: Stat, look_again: bool) -> None:
        self.verified = () if stat.size is None else ("size",)
        if self._verifier:
            await self._verifier.check(self.spans.size, self.spans.whole_sums())
            self.verified += self._verifier.algorithms
        elif stat.version and (not look_again or await self._is_unchanged(stat)) and not self.is_young(stat):
            self.verified += ("version",)

    async def _is_unchanged(self, stat: Stat) -> bool:
        """A change in place shows in no answer that had begun before it. False if the server will not say."""
        try:
            now = await self._operation.call(Transport.stat, self._operation.url, False)
        except TransferError as error:
            if error.passing:
                raise
            return False  # a URL that works once, say
        if not now.same_as(stat):
            raise changed()
        return True

    async def _publish(self, stat: Stat, path: str) -> None:
        if self._flush:
            await in_thread(self.partial.publish, stat, True, path)
            self._operation.coordinator.unflushed.add(os.path.dirname(self._path))
        else:
            self.partial.publish(stat, False, path)
