"""One origin as the coordinator sees it: its streams, its speed and its health."""

import asyncio
import contextlib
import functools
import time
from collections import Counter
from typing import TYPE_CHECKING, Any

from sluice.bounds import MAX_RETRY_AFTER
from sluice.errors import Kind, TransferError
from sluice.hosts.backoff import Backoff
from sluice.hosts.interfaces import Interfaces
from sluice.hosts.streams import LARGEST_LIGHT, Lease, Stream, Streams
from sluice.hosts.tuner import Tuner
from sluice.network.connector import Route
from sluice.storage.pieces import Piece, Writer
from sluice.transports.contract import Transport
from sluice.urls import Origin

if TYPE_CHECKING:
    from sluice.file_transfer.coordinator import Coordinator

_CANNOT_CONNECT = (Kind.RESOLUTION, Kind.CONTACT, Kind.IDENTITY, Kind.AUTHENTICATION, Kind.STALLED)
_BROKEN_STREAM = (Kind.CONTACT, Kind.STALLED)
_NO_SERVICE = (*_BROKEN_STREAM, Kind.BUSY)
_BUSY_PAUSE = 0.2
_WORK_PER_CALL = 16 * 1024  # so that empty files count as throughput too


class HostFault(TransferError):
    """No fault of the file's. The host holds back its streams until it is worth trying again."""

    def __init__(self, cause: TransferError) -> None:
        super().__init__(cause.kind, cause.message)
        self.cause = cause


class Host:
    def __init__(self, coordinator: "Coordinator", origin: Origin) -> None:
        self.origin = origin
        self.traits = origin.traits
        self.settings = settings = coordinator.settings.for_host(origin.host)
        self.first_piece = min(settings.limits.piece_size or LARGEST_LIGHT, LARGEST_LIGHT)
        self.patient = False
        self.hopeless = False  # a file has used up its attempts, and nothing has worked since
        self.connect_seconds = 0.0
        self.renames: bool | None = self.traits.temporary_names
        self.takes_pieces = self.traits.uploads_in_parts  # until the server shows otherwise
        self._coordinator = coordinator
        self._interfaces = Interfaces(settings.network.interfaces if origin.host else ())
        self.tuner = Tuner(
            self.traits,
            settings.limits.streams_per_host,
            coordinator.most_streams(self.traits),
            interfaces=max(len(self._interfaces.all), 1),
            limit=coordinator.limiter.rate_to(origin.host),
        )
        self.streams = Streams(self.traits, self.tuner, self._open_stream, self._connect_ahead)
        self.connecting: set[asyncio.Task[None]] = set()  # each ends with its stream at the latest
        self.warm_at = 0.0  # when the newest stream will be past its handshakes and slow start
        self._work = 0
        self._outage: Backoff | None = None  # while the server lets us in, but serves nothing

    @functools.cached_property
    def _backoff(self) -> Backoff:
        return Backoff(self.settings.retry, self.patient)

    @property
    def needs_ticks(self) -> bool:
        """Under a node's cap, even a host with no streams left must say so."""
        return bool(self.streams.all or self.streams.waiting or self.settings.limits.node_streams_per_host)

    @property
    def wanted_streams(self) -> int:
        if not self.streams.waiting:
            return sum(not stream.idle for stream in self.streams.all)
        return min(self.tuner.bulk + self.tuner.light, self.tuner.total)

    async def attempt(self, lease: Lease, method: str, args: tuple[Any, ...]) -> Any:
        """Make one call on the leased stream, and give the lease back."""
        stream = lease.stream
        piece = lease.piece = args[0] if args and isinstance(args[0], Piece) else None
        try:
            outcome = await stream.worker.run(stream.number, method, args)
            self._outage = None
            return outcome
        except TransferError as error:
            raise self._judge(lease, error) from None
        finally:
            moved = piece.position - piece.start if piece else 0
            self._work += moved + _WORK_PER_CALL
            if piece and not lease.load:
                stream.rate = moved / max(time.monotonic() - lease.began, 1e-6)
            self.streams.release(lease)

    def _judge(self, lease: Lease, error: TransferError) -> TransferError:
        """Learn from a failure, and return the error that the file should see."""
        stream, now = lease.stream, time.monotonic()
        first_to_know = stream in self.streams.all
        if error.kind in _BROKEN_STREAM or stream.worker.dead or not stream.connected:
            self.streams.close(stream, error)
        if stream.worker.dead:
            return HostFault(error)
        if error.kind is Kind.BUSY:
            self._slow_down(error, lease.began, now)
        if stream.connected or error.kind not in _CANNOT_CONNECT:
            self._watch_for_outage(lease, error, now)
            return error
        if first_to_know:
            self._failed_to_connect(stream, error, lease.began, now)
        return HostFault(error)

    def _watch_for_outage(self, lease: Lease, error: TransferError, now: float) -> None:
        """Queued files would otherwise each sit out their own attempts, which for a crowd takes hours."""
        piece, streams = lease.piece, self.streams
        confirmed = (
            isinstance(piece, Writer) or self.traits.acknowledges_writes
        )  # a PUT's bytes may lie in a buffer
        if error.kind not in _NO_SERVICE or (piece and confirmed and piece.position > piece.start):
            self._outage = None
        elif streams.waiting and all(other.began >= lease.began for other in streams.leases):
            self._outage = self._outage or Backoff(self.settings.retry, self.patient)
            self._hold_back(self._outage, error, lease.began, now)

    def _hold_back(self, backoff: Backoff, error: TransferError, began: float, now: float) -> None:
        try:
            delay = backoff.failed(error, began, now)
        except TransferError as final:
            self.streams.fail(final)
            return
        self.streams.paused_until = max(self.streams.paused_until, now + delay)
        self._coordinator.progress.retrying(repr(self.origin), error, delay)

    def _slow_down(self, error: TransferError, began: float, now: float) -> None:
        """The whole host waits, then goes on with fewer streams. Each file still counts its own attempts."""
        if began >= self.streams.paused_until:
            self.tuner.crowded(len(self.streams.all) // 2, now)
        wait = min(error.retry_after or _BUSY_PAUSE, MAX_RETRY_AFTER)
        self.streams.paused_until = max(self.streams.paused_until, now + wait)

    def _failed_to_connect(self, stream: Stream, error: TransferError, began: float, now: float) -> None:
        alive = [other for other in self.streams.all if other.connected]
        self._interfaces.avoid(stream.interface, now)
        if any(other.interface == stream.interface for other in alive):
            self.tuner.crowded(len(self.streams.all), now)
        elif not alive:
            self.tuner.start_afresh()
            self._hold_back(self._backoff, error, began, now)

    def _open_stream(self) -> Stream | None:
        coordinator = self._coordinator
        if not coordinator.may_open_stream(self):
            return None
        interface = self._interfaces.choose(self.streams.all, time.monotonic())
        workers = coordinator.workers.usable if self.origin.host else [coordinator.workers.local]
        counts = Counter(stream.worker for stream in self.streams.all if not stream.retiring)
        stream = Stream(
            min((worker for worker in workers if not worker.dead), key=counts.__getitem__), interface
        )
        buckets = coordinator.limiter.buckets_for(self.origin.host, interface)
        route = Route(self.origin, self.settings, coordinator.options, interface, buckets)
        stream.worker.open(stream.number, route, functools.partial(self._connected, stream))
        return stream

    def _connect_ahead(self, lease: Lease) -> None:
        task = asyncio.create_task(self.get_ready(lease))
        self.connecting.add(task)
        task.add_done_callback(self.connecting.discard)

    async def get_ready(self, lease: Lease) -> None:
        """A failure has taught the host what it can, and is no file's."""
        with contextlib.suppress(TransferError):
            await self.attempt(lease, Transport.get_ready.__name__, ())

    def _connected(self, stream: Stream, round_trip: float, seconds: float) -> None:
        stream.connected = True
        self.connect_seconds = self.connect_seconds or seconds
        self._backoff.progressed()
        self.tuner.connected(round_trip)
        self.warm_at = time.monotonic() + 12 * self.tuner.round_trip
        self.streams.dispatch()

    def tick(self, now: float, allowed: int) -> None:
        streams = self.streams
        down = self._interfaces.gone_down(now)
        for stream in [*streams.all]:
            if stream.worker.dead:
                streams.close(stream)
            elif stream.interface in down:
                cause = f"the interface {stream.interface.name} is down"
                streams.close(stream, TransferError(Kind.CONTACT, cause, passing=True))
        streams.trim(now, min(allowed, self.tuner.total))
        self._even_out()
        moving = sum(lease.piece.position - lease.piece.start for lease in streams.leases if lease.piece)
        worth_it = self._coordinator.progress.seconds_left > self.tuner.payback_seconds
        # While streams gather speed, any count would seem better than the last.
        wanting = streams.wanting and worth_it and now >= self.warm_at
        self.tuner.observe(now, self._work + moving, wanting, self._coordinator.workers.saturated)
        streams.dispatch()

    def _even_out(self) -> None:
        """A stream cannot move to a new worker, but it can retire and be replaced there."""
        workers = self._coordinator.workers.usable
        if len(workers) < 2 or not self.origin.host:
            return
        active = [stream for stream in self.streams.all if not stream.retiring]
        if len(active) < len(self.streams.all):
            return
        fair = -(-len(active) // len(workers))
        for worker in workers:
            for stream in [stream for stream in active if stream.worker is worker][fair:]:
                self.streams.retire(stream)
