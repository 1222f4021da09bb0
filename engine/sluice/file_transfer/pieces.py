"""Moves one file's pieces over as many streams as its host gives, in either direction."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from sluice.errors import Kind, TransferError
from sluice.file_transfer.checkpoints import Checkpoints
from sluice.file_transfer.operation import Operation
from sluice.file_transfer.spans import Spans
from sluice.file_transfer.splitting import Running, Split, piece_size, plan_split
from sluice.hosts.streams import Lease
from sluice.storage.pieces import Piece
from sluice.tasks import Tasks

P = TypeVar("P", bound=Piece)

_LOOK_AGAIN_SECONDS = 0.05
_ENDS_ALL_PIECES = (Kind.CHANGED, Kind.CORRUPT, Kind.BAD_RANGE)


class Pieces(Generic[P]):
    def __init__(
        self,
        operation: Operation,
        spans: Spans,
        make: Callable[[int, int], P],
        send: Callable[[Lease, P], Awaitable[object]],
    ) -> None:
        self.joinable = True  # whether what one attempt moved may be joined to what another does
        self.failed = False
        self._operation = operation
        self._spans = spans
        self._make = make
        self._send = send
        self._leases: dict[Piece, Lease] = {}
        self._checkpoints: Checkpoints | None = None
        self._recovering = 0
        self._changed: asyncio.Event | None = None
        self._free_rate = 0.0
        self._moved_at_last_split = -1

    def begin(self, lease: Lease, piece: P) -> Awaitable[None]:
        """Claim the piece's span now. The result must be awaited."""
        self._spans.running.append(piece)
        self._leases[piece] = lease
        return self._move(lease, piece)

    async def _move(self, lease: Lease, piece: P) -> None:
        failure = None
        try:
            await self._send(lease, piece)
        except TransferError as error:
            if not self.joinable or error.kind in _ENDS_ALL_PIECES:
                raise
            failure = error
        finally:
            del self._leases[piece]
            self._spans.finish(piece)
            if self._changed:
                self._changed.set()
        if piece.position > piece.start and self.joinable:
            self._operation.progressed()
            self._free_rate = (piece.position - piece.start) / max(time.monotonic() - lease.began, 1e-6)
        if failure:
            self.failed = True
            self._recovering += 1
            try:
                await self._operation.recover(failure, lease.began)
            finally:
                self._recovering -= 1

    async def wait_for_those_running(self) -> None:
        self._changed = asyncio.Event()
        if self._leases:
            await self._changed.wait()

    async def move_the_rest(self, checkpoints: Checkpoints | None = None) -> None:
        """Returns once every byte is in place. Each retry starts at the first byte that is not."""
        self._changed = changed = asyncio.Event()
        self._checkpoints = checkpoints
        async with Tasks() as tasks:
            if checkpoints:
                tasks.start_helper(checkpoints.keep_up(on_saved=changed.set))
            while not self._spans.complete:
                changed.clear()
                if self._may_hand_out() and await self._hand_out(tasks):
                    continue
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_LOOK_AGAIN_SECONDS):
                        await changed.wait()

    def _may_hand_out(self) -> bool:
        checkpoints = self._checkpoints
        return not self._recovering and (
            not checkpoints or checkpoints.allow_more(self._operation.host.tuner)
        )

    async def _hand_out(self, tasks: Tasks) -> bool:
        lease = await self._lease()
        if not lease:
            return False
        started = asyncio.get_running_loop().create_future()
        try:
            if not self._spans.first_gap():
                await self._split_slowest(lease)
            if not self._may_hand_out() or not (gap := self._spans.first_gap()):
                return False
            piece = self._make(gap[0], self._end_within(gap, lease))
            tasks.start(self._run(started, lease, piece))
            await asyncio.shield(started)
            return True
        finally:
            if not started.done():
                started.cancel()
                self._operation.host.streams.release(lease)

    async def _run(self, started: asyncio.Future[None], lease: Lease, piece: P) -> None:
        """A task that is cancelled before it starts runs no code, so the lease changes hands only here."""
        if not started.done():
            started.set_result(None)
            await self.begin(lease, piece)

    async def _lease(self) -> Lease | None:
        streams = self._operation.host.streams
        if self._spans.first_gap():
            return await streams.bulk(self._operation.order)
        if not (split := self._plan_split(self._free_rate)):
            return None
        worth_connecting = split.seconds > self._operation.host.tuner.connection_cost
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LOOK_AGAIN_SECONDS):
                return await streams.bulk(self._operation.order, spare=True, warm_only=not worth_connecting)
        return None

    def _plan_split(self, free_rate: float) -> Split | None:
        # If nothing has moved since the last split, another would only keep the stall from being noticed.
        if self._spans.moved == self._moved_at_last_split:
            return None
        now = time.monotonic()
        running = [
            Running(
                piece.end - max(piece.position, piece.reserved),
                piece.position - piece.start,
                now - lease.began,
                lease.cold,
            )
            for piece, lease in self._leases.items()
        ]
        return plan_split(running, free_rate, self._operation.host.tuner.round_trip)

    async def _split_slowest(self, free: Lease) -> None:
        if split := self._plan_split(free.stream.rate or self._free_rate):
            piece, lease = [*self._leases.items()][split.slow]
            self._moved_at_last_split = self._spans.moved
            # An HTTP response can be cut short only by dropping its connection.
            if not split.keep or not self._operation.host.traits.shortens_reads:
                self._operation.host.streams.retire(lease.stream)
            await lease.stream.worker.shorten(piece, max(piece.position, piece.reserved) + split.keep)

    def _end_within(self, gap: tuple[int, int], lease: Lease) -> int:
        host, spans = self._operation.host, self._spans
        # Each piece costs round trips, so a file is spread only over the streams that others leave it.
        streams = min(host.tuner.bulk, host.tuner.total) / (1 + host.streams.files_waiting)
        at_once = spans.size - spans.moved
        if self._checkpoints:
            at_once = min(at_once, self._checkpoints.lead(host.tuner))
        size = host.settings.limits.piece_size or piece_size(
            at_once, max(streams, 1), lease.stream.rate, host.tuner.round_trip
        )
        start, end = gap
        return end if end - start < size * 5 // 4 else start + size
