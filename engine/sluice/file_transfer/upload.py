"""One local file to a server, in an upload session: sent, confirmed, then committed."""

import asyncio
import contextlib
import functools
import os
import time

from sluice.errors import Kind, TransferError, local_errors
from sluice.file_transfer.checkpoints import Checkpoints, may_go_on_later
from sluice.file_transfer.commit import Uncommitted, are_alike, look, must_exist
from sluice.file_transfer.leftovers import Leftovers
from sluice.file_transfer.operation import Operation, briefly
from sluice.file_transfer.pieces import Pieces
from sluice.file_transfer.progress import FileCounter
from sluice.file_transfer.sampling import blocks_match
from sluice.file_transfer.sources import Sources
from sluice.file_transfer.spans import Spans
from sluice.file_transfer.verification import Verified, Verifier
from sluice.hosts.backoff import needs_restart
from sluice.hosts.host import Feature, HostFault
from sluice.hosts.streams import LARGEST_LIGHT, Lease
from sluice.metadata import Stat, local_stat
from sluice.storage.checksums import EMPTY_SUMS
from sluice.storage.journal import Journal, JournalEntry, Span, open_upload_journal, source_key
from sluice.storage.partial import TEMPORARY_NAME, permission_bits
from sluice.storage.pieces import OpenFile, Reader
from sluice.tasks import Tasks, to_the_end
from sluice.transports.contract import PartRules, Receipt, Transport, UploadSession

_MOST_EARLY_STREAMS = 16
_LANDING_SECONDS = 0.5
_TOO_LARGE_TO_READ_TWICE = 1024**3


class FileUpload:
    def __init__(
        self, operation: Operation, path: str, counter: FileCounter, leftovers: Leftovers, resumable: bool
    ) -> None:
        self.staged: Uncommitted | None = None
        self._operation = operation
        self._path = path
        self._counter = counter
        self._leftovers = leftovers
        self._resumable = resumable
        self._journal: Journal | None = None
        self._open_session: UploadSession | None = None  # while the server may hold something of it
        self._may_land_late = False  # a request that creates the file was cancelled, and may yet be served

    async def run(self, stage: bool) -> Verified:
        """With `stage`, a file that has a temporary name keeps it, for the caller to commit."""
        with local_errors(self._path):
            self._file = self._open()
            keep = False
            try:
                return await self._upload(stage)
            except BaseException as ending:
                keep = may_go_on_later(ending) and bool(self._journal and self._journal.load())
                raise
            finally:
                os.close(self._file.fd)
                if self._journal:
                    self._journal.close(keep or bool(self.staged and self.staged.journal))
                if self._open_session and not keep:
                    await to_the_end(self._abort())

    def _open(self) -> OpenFile:
        fd = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
        return OpenFile(self._path, self._path, os.getpid(), fd, os.fstat(fd).st_ino)

    async def _upload(self, stage: bool) -> Verified:
        while True:
            began = time.monotonic()
            self._stat = local_stat(os.fstat(self._file.fd))
            if self._stat.kind != "file":
                raise TransferError(Kind.INVALID, "it is not a regular file")
            self._size = self._stat.size or 0
            self._counter.expect(self._size)
            if self._stat.settles_in:
                await asyncio.sleep(self._stat.settles_in)
            try:
                if checks := await self._send(stage):
                    return Verified(self._stat, checks)
            except TransferError as error:
                if needs_restart(error):
                    await self._operation.restart(error)
                    old, self._file = self._file, self._open()  # another file may have the name by now
                    os.close(old.fd)
                else:
                    if error.kind is Kind.NO_SPACE:  # do not sit on the server's last bytes while waiting
                        await self._start_afresh()
                    await self._operation.recover(error, began)
            await self._start_afresh()

    async def _start_afresh(self) -> None:
        """In a new session, since a write from a broken connection may still reach the old one."""
        if self._journal:
            self._journal.clear()
        await self._abort()

    async def _send(self, stage: bool) -> tuple[str, ...] | None:
        """The checks that held. None if it must go again, in one part or with no temporary name."""
        operation, url, host = self._operation, self._operation.url, self._operation.host
        session, mark = UploadSession(url, self._stat), None
        if await self._leftovers.may_rename(operation, url.parent):
            temporary = self._leftovers.temporary_for(operation, url.parent, url.name)
            session = self._open_session = UploadSession(url, self._stat, temporary)
        if host.offers[Feature.PARTS] and self._size > host.first_piece:
            early = 0 if host.streams.all else min(self._size // LARGEST_LIGHT, _MOST_EARLY_STREAMS)
            try:
                async with Tasks() as tasks:
                    for _ in range(early):
                        tasks.start_helper(_open_a_stream(operation))
                    replaced = tasks.start(look(operation))
                    session, stored = await self._send_in_parts(session)
            except TransferError as error:
                if error.kind is not Kind.UNSUPPORTED:
                    raise
                host.offers[Feature.PARTS] = False
                return None
            reader, mark = self._reader(0, 0), None if are_alike(replaced.result(), stored) else stored
        else:
            reader, stored = await self._send_whole(session)
        checks = await self._verify(reader, stored)
        if session.temporary and stage:
            self._stage(Uncommitted(session, mark))
        elif session.temporary and not await Uncommitted(session, mark).commit(operation):
            return None
        self._open_session = None
        return checks

    def _stage(self, upload: Uncommitted) -> None:
        """A later run takes it for an upload that has every part, if it can open it to write."""
        journal = self._journal if (self._stat.mode or 0) & 0o600 == 0o600 else None
        if journal:
            journal.save(self._journal_entry(upload.session))
        self.staged = upload._replace(journal=journal.path if journal else None)

    def _journal_entry(self, session: UploadSession) -> JournalEntry:
        return JournalEntry(
            source_key(self._path, self._stat), session.target.name, None, [Span(0, self._size)]
        )

    async def _send_whole(self, session: UploadSession) -> tuple[Reader, Stat | None]:
        operation, streams = self._operation, self._operation.host.streams
        is_large = self._size > LARGEST_LIGHT
        # Which digest the server gives is known only afterwards.
        algorithms = [*EMPTY_SUMS] if self._size >= _TOO_LARGE_TO_READ_TWICE else []
        reader = Reader(self._file, 0, self._size, self._stat, algorithms)
        spans = Spans(self._size)
        spans.running.append(reader)
        lease = await (streams.bulk(operation.order) if is_large else streams.light(self._size))
        try:
            with self._counter.showing(spans, self._path) if is_large else contextlib.nullcontext():
                receipt = await operation.attempt(lease, Transport.put_part, reader, session)
        except (HostFault, asyncio.CancelledError) as ending:
            self._may_land_late = not isinstance(ending, HostFault)
            if not (self._may_land_late or lease.stream.connected):
                self._open_session = None
            raise
        if reader.unread:
            reader.sums = {}
        if receipt.doubt:
            return reader, await self._read_back(session, receipt.doubt)
        return reader, receipt.stored or await operation.call(Transport.confirm, session)

    async def _read_back(self, session: UploadSession, doubt: str) -> Stat:
        """The size alone could be that of an older file."""
        operation, whole = self._operation.branch(session.target), [Span(0, self._size)]
        stored = await look(operation, digests=True)
        if (
            stored
            and stored.size == self._size
            and await blocks_match(operation, stored, self._file.fd, whole)
        ):
            return stored
        self._reader(0, 0).check_unchanged()
        raise TransferError(Kind.TRANSFER, doubt)

    async def _send_in_parts(self, fresh: UploadSession) -> tuple[UploadSession, Stat | None]:
        # A failure to store may be that of an earlier write, reported late, so then no part can be trusted.
        operation = self._operation.branch(final=lambda error: error.kind is Kind.NO_SPACE)
        spans, receipts = Spans(self._size), dict[int, Receipt]()
        session = self._open_session = await self._resume(fresh, spans) or await self._begin(fresh)

        async def put(source: Operation, lease: Lease, reader: Reader) -> None:
            receipts[reader.start] = await source.attempt(lease, Transport.put_part, reader, session)

        await self._operation.call(Transport.check_space, session.url.parent, self._size - spans.moved)
        checkpoints = None
        if self._journal:
            flush = functools.partial(operation.call, Transport.flush, session)
            checkpoints = Checkpoints(self._journal, self._journal_entry(session), spans, flush)
        with self._counter.showing(spans, self._path), must_exist():
            pieces = Pieces(Sources(operation), spans, self._reader, put, session.parts or PartRules())
            await pieces.move_the_rest(checkpoints)
            session = session._replace(tags=tuple(it.tag for _, it in sorted(receipts.items()) if it.tag))
            if not session.temporary:  # until its commit, such a store has no file to confirm
                self._reader(0, 0).check_unchanged()
                await operation.call(Transport.commit, session)
            return session, await operation.call(Transport.confirm, session)

    async def _begin(self, session: UploadSession) -> UploadSession:
        """One try, since the next needs a temporary name of its own."""
        lease = await self._operation.host.streams.brief()
        try:
            return await self._operation.attempt(lease, Transport.begin, session)
        except asyncio.CancelledError:
            self._may_land_late = True
            raise

    async def _resume(self, fresh: UploadSession, spans: Spans) -> UploadSession | None:
        if self._resumable and fresh.temporary and not self._journal:
            self._journal = open_upload_journal(self._path, fresh.url.identity)
        entry = self._journal.load() if self._journal else None
        if not (entry and entry.spans and entry.source == source_key(self._path, self._stat)):
            return None
        earlier = self._operation.branch(fresh.url.parent.child(entry.partial))
        stat = await look(earlier) if TEMPORARY_NAME.fullmatch(entry.partial) else None
        if not stat or not entry.spans[-1].end <= (stat.size or 0) <= self._size:
            return None
        # A write through mmap may change no time of the source's.
        if not await blocks_match(earlier, stat, self._file.fd, entry.spans):
            return None
        spans.restore(entry.spans)
        return fresh._replace(temporary=self._leftovers.adopt(earlier.url), parts=PartRules())

    def _reader(self, start: int, end: int) -> Reader:
        return Reader(self._file, start, end, self._stat)

    async def _verify(self, reader: Reader, stored: Stat | None) -> tuple[str, ...]:
        reader.check_unchanged()
        if not stored:
            return ("version",)
        if stored.size not in (None, self._size):
            message = f"the server has {stored.size:,} bytes of the {self._size:,} that were sent"
            raise TransferError(Kind.CORRUPT, message, passing=True)
        checks: tuple[str, ...] = ("version",) if stored.size is None else ("size", "version")
        if stored.digests:
            verifier = Verifier(self._file.fd, self._size, None, stored.digests)
            await verifier.check(self._size, reader.sums)
            checks += verifier.algorithms
        if stored.mode not in (None, permission_bits(self._stat)):
            self._operation.result.note("the server did not give every file the mode of its source")
        return checks

    async def _abort(self) -> None:
        if session := self._open_session:
            if not await briefly(self._try_to_abort(session)):
                self._leftovers.abort_later(self._operation, session)
            self._open_session = None  # not before, since a cancellation must lead to another try

    async def _try_to_abort(self, session: UploadSession) -> None:
        try:
            await self._operation.without_retries().call(Transport.abort, session)
        except TransferError as error:
            if not (self._may_land_late and error.kind is Kind.NOT_FOUND):
                raise
            self._may_land_late = False
            await asyncio.sleep(_LANDING_SECONDS)
            await self._try_to_abort(session)


async def _open_a_stream(operation: Operation) -> None:
    """The handshakes need not wait until the session has begun."""
    with contextlib.suppress(TransferError):
        await operation.host.get_ready(await operation.host.streams.bulk(operation.order))
