"""One local file to a server: under a temporary name where it can rename, checked, then published."""

import asyncio
import contextlib
import os
import time
from collections.abc import Iterator

from sluice.errors import Kind, TransferError, local_error
from sluice.metadata import Stat, local_stat
from sluice.scheduling.backoff import GaveUp
from sluice.scheduling.checkpoints import Checkpoints, may_go_on_later
from sluice.scheduling.host import HostFault
from sluice.scheduling.job import Job
from sluice.scheduling.leftovers import Leftovers
from sluice.scheduling.pieces import Pieces
from sluice.scheduling.spans import Spans
from sluice.scheduling.streams import LARGEST_LIGHT, Lease
from sluice.scheduling.verification import Verifier
from sluice.storage.checksums import EMPTY_SUMS
from sluice.storage.journal import Journal, source_key, sweep_journals, upload_journal_path
from sluice.storage.partial import TEMPORARY_NAME
from sluice.storage.pieces import OpenFile, Reader
from sluice.tasks import Tasks, to_the_end
from sluice.transports.contract import Finish, Transport
from sluice.urls import Url

_MOST_EARLY_STREAMS = 16
_CLEAN_UP_SECONDS = 3.0
_LANDING_SECONDS = 0.5
_TOO_LARGE_TO_READ_TWICE = 1024**3


class FileUpload:
    def __init__(self, job: Job, path: str, leftovers: Leftovers, resumable: bool) -> None:
        self.verified: tuple[str, ...] = ()
        self._job = job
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
                    self._journal.close(keep)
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
            self._job.expect(self._size)
            if self._stat.settles_in:
                await asyncio.sleep(self._stat.settles_in)
            try:
                if await self._send():
                    return self._stat
            except TransferError as error:
                if error.kind in (Kind.CHANGED, Kind.CORRUPT) and not isinstance(error, GaveUp):
                    await self._job.restart(error)
                    old, self._file = self._file, self._open()  # another file may have the name by now
                    os.close(old.fd)
                else:
                    if error.kind is Kind.NO_SPACE:  # do not sit on the server's last bytes while waiting
                        await self._start_afresh()
                    await self._job.recover(error, began)
            await self._start_afresh()

    async def _start_afresh(self) -> None:
        """Under a new name, since a write from a broken connection may still reach the old one."""
        if self._journal:
            self._journal.clear()
        await self._remove_temporary()

    async def _send(self) -> bool:
        """False if it must be done again in a plainer way: in one piece, or straight to the final name."""
        job, host = self._job, self._job.host
        in_pieces = host.takes_pieces and self._size > host.first_piece
        target = self._leftovers.temporary_for(job) if await self._leftovers.may_rename(job) else None
        self._temporary = target
        recognizable = False  # the file could not be taken for the one that it replaces
        if target and in_pieces:
            early = 0 if host.streams.all else min(self._size // LARGEST_LIGHT, _MOST_EARLY_STREAMS)
            try:
                async with Tasks() as tasks:
                    for _ in range(early):
                        tasks.start_helper(_open_a_stream(job))
                    replaced = tasks.start(self._look(job.url))
                    reader, stored = await self._send_in_pieces(target)
                recognizable = not _are_alike(replaced.result(), stored)
            except TransferError as error:
                if error.kind is not Kind.UNSUPPORTED:
                    raise
                host.takes_pieces = False
                return False
        else:
            reader, stored = await self._send_whole(target or job.url)
        await self._verify(reader, stored)
        return not self._temporary or await self._rename(self._temporary, stored if recognizable else None)

    async def _rename(self, temporary: Url, mark: Stat | None) -> bool:
        """If an answer is lost, the next try finds nothing to rename. `mark` then shows that it worked."""
        job = self._job
        try:
            with _temporary_must_exist():
                await job.call(Transport.rename, temporary, job.url)
        except TransferError as error:
            if error.kind is Kind.UNSUPPORTED and not job.host.traits.puts_pieces:
                job.host.renames = False
                return False
            if not (error.kind is Kind.CHANGED and mark and _are_alike(await self._look(job.url), mark)):
                raise
        self._temporary = None
        return True

    async def _look(self, url: Url) -> Stat | None:
        try:
            return await self._job.call(Transport.stat, url, False)
        except TransferError as error:
            if error.passing:
                raise
            return None

    async def _send_whole(self, target: Url) -> tuple[Reader, Stat | None]:
        job, streams = self._job, self._job.host.streams
        # Which digest the server gives is known only afterwards.
        algorithms = [*EMPTY_SUMS] if self._size >= _TOO_LARGE_TO_READ_TWICE else []
        reader = Reader(self._file, 0, self._size, self._stat, algorithms)
        spans = Spans(self._size)
        spans.running.append(reader)
        lease = await (streams.bulk(job.order) if self._size > LARGEST_LIGHT else streams.light(self._size))
        try:
            with job.showing(spans, self._path) if self._size > LARGEST_LIGHT else contextlib.nullcontext():
                return reader, await self._create(lease, reader, target, Finish.SEAL)
        except HostFault:
            if not lease.stream.connected:
                self._temporary = None
            raise

    async def _create(self, lease: Lease, reader: Reader, target: Url, finish: Finish) -> Stat | None:
        try:
            return await self._job.attempt(lease, Transport.put, reader, target, True, finish)
        except asyncio.CancelledError:
            self._in_the_air = True
            raise

    async def _send_in_pieces(self, fresh: Url) -> tuple[Reader, Stat | None]:
        job = self._job.one_try()
        spans = Spans(self._size)
        target = self._temporary = await self._resume(spans) or fresh

        async def put(lease: Lease, reader: Reader) -> None:
            await job.attempt(lease, Transport.put, reader, target, False, Finish.OPEN)

        async def flush() -> None:
            await job.call(Transport.put, self._reader(0, 0), target, False, Finish.FLUSH)

        if target is fresh:
            await self._create(await job.host.streams.brief(), self._reader(0, 0), target, Finish.OPEN)
        await self._job.call(Transport.check_room, target.parent, self._size - spans.moved)
        journal = self._journal
        checkpoints = Checkpoints(journal, self._source_key(), target.name, spans, flush) if journal else None
        with job.showing(spans, self._path), _temporary_must_exist():
            await Pieces(job, spans, self._reader, put).move_the_rest(checkpoints)
            last = self._reader(0, 0)
            return last, await job.call(Transport.put, last, target, False, Finish.SEAL)

    async def _resume(self, spans: Spans) -> Url | None:
        job = self._job
        if self._resumable and not self._journal:
            path = upload_journal_path(self._path, job.url.identity)
            self._journal = Journal.open(path)
            sweep_journals(os.path.dirname(path))
        record = self._journal.load() if self._journal else None
        if not record or not record.spans or record.source != self._source_key():
            return None
        if not TEMPORARY_NAME.fullmatch(record.partial):
            return None
        earlier = job.url.parent.child(record.partial)
        stat = await self._look(earlier)
        if not stat or not record.spans[-1].end <= (stat.size or 0) <= self._size:
            return None
        spans.restore(record.spans)
        return self._leftovers.adopt(earlier)

    def _source_key(self) -> str:
        return source_key(self._path, self._stat)

    def _reader(self, start: int, end: int) -> Reader:
        return Reader(self._file, start, end, self._stat)

    async def _verify(self, reader: Reader, stored: Stat | None) -> None:
        reader.check_unchanged()
        self.verified = ("version",)
        if stored and stored.size is not None:
            if stored.size != self._size:
                message = f"the server has {stored.size:,} bytes of the {self._size:,} that were sent"
                raise TransferError(Kind.CORRUPT, message, passing=True)
            self.verified = ("size", "version")
        if stored and stored.digests:
            verifier = Verifier(stored.digests[0], "the server's", self._file.fd)
            summed = reader.sums.get(verifier.algorithm)
            await verifier.check(self._size, None if summed is None else f"{summed:08x}")
            self.verified += (verifier.algorithm,)

    async def _remove_temporary(self) -> None:
        """One short try: what it misses, a later upload to the same directory sweeps away."""
        job = self._job
        if self._temporary:
            try:
                async with asyncio.timeout(_CLEAN_UP_SECONDS):
                    await self._remove(self._temporary)
            except (TransferError, TimeoutError):
                self._leftovers.abandon(job, self._temporary)
            self._temporary = None  # not before, since a cancellation must lead to another try

    async def _remove(self, temporary: Url) -> None:
        job = self._job
        try:
            await job.attempt(await job.host.streams.brief(), Transport.remove, temporary)
        except TransferError as error:
            if not (self._in_the_air and error.kind is Kind.NOT_FOUND):
                raise
            self._in_the_air = False
            await asyncio.sleep(_LANDING_SECONDS)
            await self._remove(temporary)


def _are_alike(one: Stat | None, other: Stat | None) -> bool:
    return bool(one and other and one.same_as(other))


async def _open_a_stream(job: Job) -> None:
    """The handshakes need not wait until the file has been created."""
    with contextlib.suppress(TransferError):
        await job.host.get_ready(await job.host.streams.bulk(job.order))


@contextlib.contextmanager
def _temporary_must_exist() -> Iterator[None]:
    try:
        yield
    except TransferError as error:
        if error.kind is not Kind.NOT_FOUND:
            raise
        raise TransferError(
            Kind.CHANGED, "our temporary file vanished from the server", passing=True
        ) from None
