"""One local file to a server: under a temporary name where it can rename, checked, then published."""

import asyncio
import contextlib
import os
import time

from sluice.errors import Kind, TransferError, local_error
from sluice.file_transfer.checkpoints import Checkpoints, may_go_on_later
from sluice.file_transfer.leftovers import Leftovers
from sluice.file_transfer.operation import Operation
from sluice.file_transfer.pieces import Pieces
from sluice.file_transfer.sampling import blocks_match
from sluice.file_transfer.spans import Spans
from sluice.file_transfer.temporary import CLEAN_UP_SECONDS, Temporary, are_alike, look, must_exist
from sluice.file_transfer.verification import Verifier
from sluice.hosts.backoff import GaveUp
from sluice.hosts.host import HostFault
from sluice.hosts.streams import LARGEST_LIGHT, Lease
from sluice.metadata import Stat, local_stat
from sluice.storage.checksums import EMPTY_SUMS
from sluice.storage.journal import (
    Journal,
    JournalEntry,
    Span,
    source_key,
    sweep_journals,
    upload_journal_path,
)
from sluice.storage.partial import TEMPORARY_NAME, permission_bits
from sluice.storage.pieces import OpenFile, Reader
from sluice.tasks import Tasks, to_the_end
from sluice.transports.contract import Finish, Transport
from sluice.urls import Url

_MOST_EARLY_STREAMS = 16
_LANDING_SECONDS = 0.5
_TOO_LARGE_TO_READ_TWICE = 1024**3


class FileUpload:
    def __init__(
        self, operation: Operation, path: str, leftovers: Leftovers, resumable: bool, stage: bool
    ) -> None:
        """With `stage`, a file that has a temporary name keeps it, for the caller to publish."""
        self.verified: tuple[str, ...] = ()
        self.staged: Temporary | None = None
        self._stages = stage
        self._operation = operation
        self._path = path
        self._leftovers = leftovers
        self._resumable = resumable
        self._journal: Journal | None = None
        self._temporary: Url | None = None  # while something of ours may be there
        self._in_the_air = False  # a request that creates it was cancelled, and may yet be carried out

    async def run(self) -> Stat:
        try:
            self._file = self._open()
            keep = False
            try:
                return await self._upload()
            except BaseException as ending:
                keep = may_go_on_later(ending) and bool(self._journal and self._journal.load())
                raise
            finally:
                os.close(self._file.fd)
                if self._journal:
                    self._journal.close(keep or bool(self.staged and self.staged.journal))
                if self._temporary and not keep:
                    await to_the_end(self._remove_temporary())
        except OSError as error:
            raise local_error(error, self._path) from None

    def _open(self) -> OpenFile:
        fd = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
        return OpenFile(self._path, self._path, os.getpid(), fd, os.fstat(fd).st_ino)

    async def _upload(self) -> Stat:
        while True:
            began = time.monotonic()
            self._stat = local_stat(os.fstat(self._file.fd))
            if self._stat.kind != "file":
                raise TransferError(Kind.INVALID, "it is not a regular file")
            self._size = self._stat.size or 0
            self._operation.expect(self._size)
            if self._stat.settles_in:
                await asyncio.sleep(self._stat.settles_in)
            try:
                if await self._send():
                    return self._stat
            except TransferError as error:
                if error.kind in (Kind.CHANGED, Kind.CORRUPT) and not isinstance(error, GaveUp):
                    await self._operation.restart(error)
                    old, self._file = self._file, self._open()  # another file may have the name by now
                    os.close(old.fd)
                else:
                    if error.kind is Kind.NO_SPACE:  # do not sit on the server's last bytes while waiting
                        await self._start_afresh()
                    await self._operation.recover(error, began)
            await self._start_afresh()

    async def _start_afresh(self) -> None:
        """Under a new name, since a write from a broken connection may still reach the old one."""
        if self._journal:
            self._journal.clear()
        await self._remove_temporary()

    async def _send(self) -> bool:
        """False if it must be done again in a plainer way: in one piece, or straight to the final name."""
        operation, host = self._operation, self._operation.host
        in_pieces = host.takes_pieces and self._size > host.first_piece
        directory = operation.url.parent
        renames = await self._leftovers.may_rename(operation, directory)
        target = self._leftovers.temporary_for(operation, directory, operation.url.name) if renames else None
        self._temporary = target
        recognizable = False  # the file could not be taken for the one that it replaces
        if target and in_pieces:
            early = 0 if host.streams.all else min(self._size // LARGEST_LIGHT, _MOST_EARLY_STREAMS)
            try:
                async with Tasks() as tasks:
                    for _ in range(early):
                        tasks.start_helper(_open_a_stream(operation))
                    replaced = tasks.start(look(operation, operation.url))
                    reader, stored = await self._send_in_pieces(target)
                recognizable = not are_alike(replaced.result(), stored)
            except TransferError as error:
                if error.kind is not Kind.UNSUPPORTED:
                    raise
                host.takes_pieces = False
                return False
        else:
            reader, stored = await self._send_whole(target or operation.url)
        await self._verify(reader, self._temporary or operation.url, stored)
        if self._temporary:
            temporary = Temporary(self._temporary, stored if recognizable else None)
            if self._stages:
                self._stage(temporary)
            elif not await temporary.publish(operation):
                return False
            self._temporary = None
        return True

    def _stage(self, temporary: Temporary) -> None:
        """A later run takes it for an upload that has every piece, if it can open it to write."""
        journal = self._journal if (self._stat.mode or 0) & 0o600 == 0o600 else None
        if journal:
            journal.save(JournalEntry(self._source_key(), temporary.url.name, None, [Span(0, self._size)]))
        self.staged = temporary._replace(journal=journal.path if journal else None)

    async def _send_whole(self, target: Url) -> tuple[Reader, Stat | None]:
        operation, streams = self._operation, self._operation.host.streams
        # Which digest the server gives is known only afterwards.
        algorithms = [*EMPTY_SUMS] if self._size >= _TOO_LARGE_TO_READ_TWICE else []
        reader = Reader(self._file, 0, self._size, self._stat, algorithms)
        spans = Spans(self._size)
        spans.running.append(reader)
        lease = await (
            streams.bulk(operation.order) if self._size > LARGEST_LIGHT else streams.light(self._size)
        )
        try:
            with (
                operation.showing(spans, self._path)
                if self._size > LARGEST_LIGHT
                else contextlib.nullcontext()
            ):
                return reader, await self._create(lease, reader, target, Finish.SEAL)
        except HostFault:
            if not lease.stream.connected:
                self._temporary = None
            raise

    async def _create(self, lease: Lease, reader: Reader, target: Url, finish: Finish) -> Stat | None:
        try:
            return await self._operation.attempt(lease, Transport.put, reader, target, True, finish)
        except asyncio.CancelledError:
            self._in_the_air = True
            raise

    async def _send_in_pieces(self, fresh: Url) -> tuple[Reader, Stat | None]:
        operation = self._operation.one_try()
        spans = Spans(self._size)
        target = self._temporary = await self._resume(spans) or fresh

        async def put(lease: Lease, reader: Reader) -> None:
            await operation.attempt(lease, Transport.put, reader, target, False, Finish.OPEN)

        async def flush() -> None:
            await operation.call(Transport.put, self._reader(0, 0), target, False, Finish.FLUSH)

        if target is fresh:
            await self._create(await operation.host.streams.brief(), self._reader(0, 0), target, Finish.OPEN)
        await self._operation.call(Transport.check_space, target.parent, self._size - spans.moved)
        journal = self._journal
        checkpoints = Checkpoints(journal, self._source_key(), target.name, spans, flush) if journal else None
        with operation.showing(spans, self._path), must_exist():
            await Pieces(operation, spans, self._reader, put).move_the_rest(checkpoints)
            last = self._reader(0, 0)
            return last, await operation.call(Transport.put, last, target, False, Finish.SEAL)

    async def _resume(self, spans: Spans) -> Url | None:
        operation = self._operation
        if self._resumable and not self._journal:
            path = upload_journal_path(self._path, operation.url.identity)
            self._journal = Journal.open(path)
            sweep_journals(os.path.dirname(path))
        record = self._journal.load() if self._journal else None
        if not record or not record.spans or record.source != self._source_key():
            return None
        if not TEMPORARY_NAME.fullmatch(record.partial):
            return None
        earlier = operation.url.parent.child(record.partial)
        stat = await look(operation, earlier)
        if not stat or not record.spans[-1].end <= (stat.size or 0) <= self._size:
            return None
        # A write through mmap may change no time of the source's.
        if not await blocks_match(operation, earlier, stat, self._file.fd, record.spans):
            return None
        spans.restore(record.spans)
        return self._leftovers.adopt(earlier)

    def _source_key(self) -> str:
        return source_key(self._path, self._stat)

    def _reader(self, start: int, end: int) -> Reader:
        return Reader(self._file, start, end, self._stat)

    async def _verify(self, reader: Reader, url: Url, stored: Stat | None) -> None:
        reader.check_unchanged()
        self.verified = ("version",)
        if not stored:
            return
        if stored.doubt and not await self._shows_our_bytes(url, stored):
            raise TransferError(Kind.TRANSFER, stored.doubt)
        if stored.size is not None:
            if stored.size != self._size:
                message = f"the server has {stored.size:,} bytes of the {self._size:,} that were sent"
                raise TransferError(Kind.CORRUPT, message, passing=True)
            self.verified = ("size", "version")
        if stored.digests:
            verifier = Verifier(self._file.fd, self._size, None, stored.digests)
            await verifier.check(self._size, reader.sums)
            self.verified += verifier.algorithms
        if stored.mode not in (None, permission_bits(self._stat)):
            self._operation.result.note("the server did not give every file the mode of its source")

    async def _shows_our_bytes(self, url: Url, stored: Stat) -> bool:
        """The size alone could be that of an older file."""
        whole = [Span(0, self._size)]
        return stored.size == self._size and await blocks_match(
            self._operation, url, stored, self._file.fd, whole
        )

    async def _remove_temporary(self) -> None:
        """One short try: what it misses, a later upload to the same directory sweeps away."""
        operation = self._operation
        if self._temporary:
            try:
                async with asyncio.timeout(CLEAN_UP_SECONDS):
                    await self._remove(self._temporary)
            except (TransferError, TimeoutError):
                self._leftovers.abandon(operation, self._temporary)
            self._temporary = None  # not before, since a cancellation must lead to another try

    async def _remove(self, temporary: Url) -> None:
        try:
            await self._operation.without_retries().call(Transport.remove, temporary)
        except TransferError as error:
            if not (self._in_the_air and error.kind is Kind.NOT_FOUND):
                raise
            self._in_the_air = False
            await asyncio.sleep(_LANDING_SECONDS)
            await self._remove(temporary)


async def _open_a_stream(operation: Operation) -> None:
    """The handshakes need not wait until the file has been created."""
    with contextlib.suppress(TransferError):
        await operation.host.get_ready(await operation.host.streams.bulk(operation.order))
