"""A download that takes what it can from the node cache, and leaves there what it had to fetch."""

import asyncio

from sluice.cache.claim import Claim
from sluice.cache.entry import ALGORITHM, Contents
from sluice.cache.filler import Filler
from sluice.cache.follower import Follower, Taken
from sluice.cache.node_cache import LOOK_SECONDS, NodeCache, entry_name, proofs
from sluice.errors import Kind, TransferError
from sluice.file_transfer.download import FileDownload, StartOver
from sluice.file_transfer.operation import Operation
from sluice.file_transfer.pieces import Pieces
from sluice.file_transfer.spans import Spans
from sluice.metadata import Stat
from sluice.storage.checksums import Digest
from sluice.storage.journal import Span
from sluice.storage.pieces import Writer
from sluice.tasks import Tasks


class CachedDownload(FileDownload):
    """Bytes from the network go to the job's own file, and the entry is a copy that trails them.

    So a miss needs no extra request, a cache that fails costs the job nothing, and an owner that wakes from
    suspension writes to no file that anyone else still reads.
    """

    def __init__(
        self,
        cache: NodeCache,
        operation: Operation,
        path: str,
        *,
        flush: bool,
        resumable: bool,
        pinned: Digest | None,
        size: int | None,
    ) -> None:
        super().__init__(operation, path, flush=flush, resumable=resumable, pinned=pinned, size=size)
        self.operation = operation
        self._cache = cache
        self._claim = Claim(cache.claims, entry_name(operation))
        self._worth_waiting = size is not None
        self._may_start_over = self._contradicted = False
        self._start: Taken | None = None
        self._filler: Filler | None = None

    async def fetch(self, resuming: bool) -> Stat:
        try:
            await self._take_from_cache(resuming)
            if self._start and self._start.whole:
                return self._hit(self._start.stat)
            stat = await super().fetch(resuming or bool(self._start))
            await self._finish_entry(stat)
            if self._start:
                self.operation.result.bytes_saved += sum(end - start for start, end, _ in self._start.spans)
            return stat
        except TransferError as error:
            if self._filler and error.kind in (Kind.CHANGED, Kind.CORRUPT, Kind.BAD_RANGE):
                await self._filler.discard()
            raise
        finally:
            if self._filler:
                self._filler.close()
                self._filler = None
            self._claim.release()

    async def _take_from_cache(self, resuming: bool) -> None:
        follower = Follower(self._cache, self.operation, self._claim, self.partial, self.pinned, self.empty)
        self._start = start = await follower.run(self._worth_waiting, only_whole=resuming)
        self._may_start_over = not (self._worth_waiting or resuming or self._claim.taken or follower.alone)
        self._contradicted = follower.contradicted
        if start and not (start.whole or (start.stat.ranges and self.ranged)):
            self._start = None
        if follower.touched and not self._start:
            self.empty()

    def _hit(self, stat: Stat) -> Stat:
        self.spans = Spans(stat.size or 0)
        self.verified = ("size", self.pinned[0] if self.pinned else "version")
        self.operation.result.cache_hits += 1
        self.operation.result.bytes_saved += self.spans.size
        return stat

    async def find_head_start(self, pieces: Pieces[Writer]) -> Stat | None:
        if not self._start:
            return await super().find_head_start(pieces)
        self.adopt(self._start.stat, pieces)
        same_sums = self.spans.algorithm == ALGORITHM
        self.spans.restore(span if same_sums else span._replace(sum=None) for span in self._start.spans)
        return self._start.stat

    async def fetch_large(self, stat: Stat, pieces: Pieces[Writer]) -> None:
        if self._may_start_over and self._key(stat) and not self._claim.take() and self._is_large(stat):
            self._worth_waiting = True
            raise StartOver
        async with Tasks() as tasks:
            tasks.start_helper(self._trail(stat))
            await super().fetch_large(stat, pieces)

    def _is_large(self, stat: Stat) -> bool:
        return (stat.size or 0) > self.operation.host.first_piece

    async def _trail(self, stat: Stat) -> None:
        while self._claim.taken:
            await asyncio.sleep(LOOK_SECONDS)
            await self._fill(stat, self.spans.snapshot())
            if self._claim.taken and not self._claim.held:
                self._claim.release()
                if self._cache.store.has(self._claim.name):  # another took over while we were suspended
                    self._worth_waiting = True
                    raise StartOver

    async def _fill(self, stat: Stat, written: list[Span]) -> None:
        if not (key := self._key(stat)):
            self._claim.release()
        elif self._claim.held:
            contents = Contents(repr(self.operation.url), key, self.spans.size, [])
            self._filler = self._filler or Filler(self._cache, self._claim.name, contents, self.partial.fd)
            await self._filler.catch_up(written)
            if self._filler.failure:
                self.operation.result.note(f"a file was not put in the node cache: {self._filler.failure}")
                self._claim.release()

    async def _finish_entry(self, stat: Stat) -> None:
        if len(self.verified) < 2:  # the size alone proves nothing
            if self._filler:
                await self._filler.discard()
            return
        if self._contradicted:  # the checksum was right, so the entry is not
            self._claim.take()
        await self._fill(stat, [Span(0, self.spans.size)])
        if self._filler and self._claim.held:
            self._filler.seal()

    def _key(self, stat: Stat) -> str | None:
        if not self._cache.takes(stat.size):
            return None
        return next(iter(proofs(self._claim.name, stat, self.pinned, self.is_young(stat))), None)
