"""One host's streams, and who gets the next free one."""

import asyncio
import contextlib
import heapq
import itertools
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from typing import NamedTuple

from sluice.errors import Kind, TransferError
from sluice.hosts.tuner import Tuner
from sluice.network.interfaces import Interface
from sluice.schemes import MIB, Scheme
from sluice.storage.pieces import Piece
from sluice.workers.worker import Worker

LARGEST_LIGHT = 4 * MIB  # a file's first piece; a file up to this size is never split
_IDLE_SECONDS = 5.0
_FIRST_GUESS = MIB // 2  # of a size, so that one stream does not take all the files before any has answered
_SIZES_REMEMBERED = 32
_WORTH_A_STREAM = 6 * MIB  # of queued files; less is gone before a handshake ends
_SLOW_CALL_SECONDS, _SLOW_CALL_ROUND_TRIPS = 0.5, 12  # the server is the cause, perhaps by its flushes
_DRAIN_SECONDS, _UNHINDERED_SECONDS = 0.05, 1.0
_NO_CAP = 1 << 30
_UNWANTED = TransferError(Kind.CONTACT, "the connection was closed", passing=True)
_numbers = itertools.count()


class Stream:
    """A connection. Some transports let it carry one large piece and many small requests at once."""

    def __init__(self, worker: Worker, interface: Interface | None) -> None:
        self.number = next(_numbers)
        self.worker = worker
        self.interface = interface
        self.connected = False
        self.retiring = False  # it takes no more work
        self.has_bulk = False
        self.load = 0  # bytes of small requests
        self.rate = 0.0  # of its last large piece
        self.used_at = 0.0

    @property
    def idle(self) -> bool:
        return not (self.has_bulk or self.load)


class Lease:
    """The right to one attempt on a stream. A `load` of 0 stands for a large piece."""

    __slots__ = ("began", "cold", "is_telling", "load", "piece", "stream")

    def __init__(self, stream: Stream, load: int, now: float) -> None:
        self.stream = stream
        self.load = load
        self.cold = not stream.connected
        self.piece: Piece | None = None
        self.began = now
        self.is_telling = True  # its failure is a sign of an outage, unlike that of a trial or a look


class _BulkWaiter(NamedTuple):
    spare: bool  # it would only take over part of a slow piece, so real work goes first
    order: int  # older files first, so that they finish one after another
    number: int
    warm_only: bool
    future: asyncio.Future[Lease]


class Streams:
    def __init__(
        self,
        traits: Scheme,
        tuner: Tuner,
        open_stream: Callable[[], Stream | None],
        connect: Callable[[Lease], None],
        clock: Callable[[], float],
    ) -> None:
        """`connect` makes a stream shake hands that has no work yet, and gives the lease back."""
        self.all: list[Stream] = []
        self.leases: set[Lease] = set()
        self.paused_until = 0.0
        self.peak = 0
        self._traits = traits
        self._tuner = tuner
        self._open_stream = open_stream
        self._connect = connect
        self._clock = clock
        self._shared = traits.requests_per_stream > 1
        self._capacity = 2 * LARGEST_LIGHT
        self._free: dict[Stream, None] = {}  # those that may take more work
        self._usual_size = 0  # of recent first pieces, which stands in for a size that is not known
        self._sizes_seen = 0
        self._bulk_running = 0
        self._bulk: list[_BulkWaiter] = []
        self._light: deque[tuple[int | None, asyncio.Future[Lease]]] = deque()
        self._failure: TransferError | None = None
        self._most_calls = _NO_CAP
        self._peak_calls = 0
        self._shared_at = float("-inf")
        self._is_slow = False
        self._expected = 0

    @property
    def waiting(self) -> bool:
        return bool(self._light or self._bulk)

    @property
    def files_waiting(self) -> int:
        """Large ones, each for its next piece."""
        return sum(not (waiter.spare or waiter.future.done()) for waiter in self._bulk)

    @property
    def wanting(self) -> bool:
        """Work waits for no other reason than the tuner's counts, and those are in force."""
        tuner = self._tuner
        settled = self._bulk_running <= tuner.bulk and all(stream.connected for stream in self.all)
        return settled and bool(self._light or (self._bulk and not self._bulk[0].spare))

    def learn_size(self, size: int) -> None:
        self._sizes_seen = min(self._sizes_seen + 1, _SIZES_REMEMBERED)
        self._usual_size += (min(size, LARGEST_LIGHT) - self._usual_size) // self._sizes_seen

    def _load_of(self, size: int | None) -> int:
        if not self._shared:
            return self._capacity
        if size is None:
            size = self._usual_size if self._sizes_seen else _FIRST_GUESS
        return min(max(size, self._capacity // self._traits.requests_per_stream), LARGEST_LIGHT)

    async def light(self, size: int | None = None, urgent: bool = False) -> Lease:
        if size:
            self.learn_size(size)
        load = self._load_of(size)
        if not (self._light or self._bulk or self._is_held()) and (stream := self._stream_for_light(load)):
            return self._lease(stream, load)
        future: asyncio.Future[Lease] = asyncio.get_running_loop().create_future()
        (self._light.appendleft if urgent else self._light.append)((size, future))
        return await self._wait(future, dispatch=urgent or len(self._light) == 1)

    async def brief(self) -> Lease:
        """For a call with no payload. It finishes a file or finds more, so it goes ahead of new files."""
        return await self.light(0, urgent=True)

    @contextlib.contextmanager
    def expecting(self, size: int) -> Iterator[None]:
        """For a file that will ask for a stream shortly, so that handshakes need not wait until it does."""
        self.learn_size(size)
        self._expected += 1
        try:
            yield
        finally:
            self._expected -= 1

    async def bulk(self, order: int, spare: bool = False, warm_only: bool = False) -> Lease:
        future: asyncio.Future[Lease] = asyncio.get_running_loop().create_future()
        heapq.heappush(self._bulk, _BulkWaiter(spare, order, next(_numbers), warm_only, future))
        return await self._wait(future, dispatch=True)

    async def _wait(self, future: asyncio.Future[Lease], dispatch: bool) -> Lease:
        if dispatch:
            self.dispatch()
        try:
            return await future
        except asyncio.CancelledError:
            if future.done() and not future.cancelled() and not future.exception():
                self.release(future.result())
            raise

    def release(self, lease: Lease) -> None:
        stream = lease.stream
        now = stream.used_at = self._clock()
        if (calls := len(self.leases)) > 1:
            self._shared_at, self._peak_calls = now, max(self._peak_calls, calls)
        self.leases.remove(lease)
        if lease.load:
            stream.load -= lease.load
            if self._shared and not lease.cold:
                slow = _SLOW_CALL_SECONDS + _SLOW_CALL_ROUND_TRIPS * self._tuner.round_trip
                self._is_slow = now - lease.began > slow
        else:
            stream.has_bulk = False
            self._bulk_running -= 1
        if not stream.retiring:
            self._free[stream] = None
        elif stream.idle:
            self.close(stream)
        if lease.load or not self._bulk:
            self.dispatch()
        else:  # the file that had the stream gets a moment to ask again, ahead of younger files
            asyncio.get_running_loop().call_soon(self.dispatch)

    def retire(self, stream: Stream) -> None:
        stream.retiring = True
        self._free.pop(stream, None)
        if stream.idle:
            self.close(stream)

    def close(self, stream: Stream, error: TransferError = _UNWANTED) -> None:
        stream.retiring = True
        self._free.pop(stream, None)
        if stream in self.all:
            self.all.remove(stream)
            stream.worker.close(stream.number, error)

    def pause(self, seconds: float) -> None:
        self.paused_until = max(self.paused_until, self._clock() + seconds)

    def fail(self, error: TransferError) -> None:
        """The host cannot be used. Everyone who waits, now or later, gets this error."""
        self._failure = error
        self.dispatch()

    def was_shared_since(self, then: float) -> bool:
        """Whether the server has seen more than one request or connection of ours at once."""
        return self._shared_at >= then or bool(self.leases) or len(self.all) > 1

    @contextlib.asynccontextmanager
    async def one_at_a_time(self) -> AsyncIterator[None]:
        """Waits for the calls that are running, and allows one call on one connection meanwhile."""
        until = self._clock() + _UNHINDERED_SECONDS
        while self.leases and self._clock() < until:  # files that are about to fail may yet end the batch
            await asyncio.sleep(_DRAIN_SECONDS)
        before, self._most_calls = self._most_calls, 0
        try:
            while self.leases:
                await asyncio.sleep(_DRAIN_SECONDS)
            self.trim(1)
            await asyncio.sleep(_DRAIN_SECONDS + self._tuner.round_trip)  # until the server has noticed
            self._most_calls = 1
            self.dispatch()
            yield
        finally:
            self._most_calls = before  # the next tick or call hands out the rest

    def allow_fewer_calls(self) -> None:
        self._most_calls = max(min(self._most_calls, self._peak_calls) // 4, 1)

    def trim(self, allowed: int) -> None:
        """Give back what is idle, or more than is allowed."""
        idle_since = self._clock() - _IDLE_SECONDS
        for stream in [stream for stream in self.all if stream.idle and stream.used_at < idle_since]:
            self.close(stream)
        active = sorted(
            (stream for stream in self.all if not stream.retiring), key=lambda stream: stream.idle
        )
        for stream in active[min(allowed, self._most_calls or 1) :]:
            self.retire(stream)

    def _is_held(self) -> bool:
        if self._failure or len(self.leases) >= self._most_calls:
            return True
        return self.paused_until > 0 and self._clock() < self.paused_until

    def dispatch(self) -> None:
        if self._failure:
            for future in [waiter.future for waiter in self._bulk] + [future for _, future in self._light]:
                if not future.done():
                    future.set_exception(self._failure.reworded(self._failure.message))
            self._bulk.clear()
            self._light.clear()
        elif not self._is_held():
            if self._light and len(self.leases) == self._bulk_running:  # small files always get one stream
                self._grant_light()
            while self._grant_bulk() | self._grant_light():
                pass
            while self._expected and self._add_a_stream_for_the_queue():
                pass

    def _grant_bulk(self) -> bool:
        while self._bulk and self._bulk[0].future.done():
            heapq.heappop(self._bulk)
        if not self._bulk or self._bulk_running >= self._tuner.bulk or len(self.leases) >= self._most_calls:
            return False
        free = (stream for stream in self._free if not stream.has_bulk)
        stream = max(free, key=lambda stream: (stream.connected, stream.rate), default=None)
        if not (stream := stream or (None if self._bulk[0].warm_only else self._open())):
            return False
        heapq.heappop(self._bulk).future.set_result(self._lease(stream, 0))
        return True

    def _grant_light(self) -> bool:
        while self._light and self._light[0][1].done():
            self._light.popleft()
        if not self._light or len(self.leases) >= self._most_calls:
            return False
        load = self._load_of(self._light[0][0])
        if not (stream := self._stream_for_light(load)):
            return self._add_a_stream_for_the_queue()
        self._light.popleft()[1].set_result(self._lease(stream, load))
        return True

    def _stream_for_light(self, load: int) -> Stream | None:
        if not self._shared:
            if len(self.leases) - self._bulk_running >= self._tuner.light:
                return None
            return next(reversed(self._free), None) or self._open()
        best = None
        for stream in self._free:
            if stream.load + load <= self._capacity and (not best or _rank(stream) < _rank(best)):
                best = stream
        if best and (best.connected or not any(stream.connected for stream in self._free)):
            return best
        return None if self._free else self._open()

    def _add_a_stream_for_the_queue(self) -> bool:
        """Streams that are up may clear the queue before a new one has shaken hands, so it gets none yet."""
        if not self._shared or len(self._free) >= self._tuner.light:
            return False
        coming = sum(not stream.connected for stream in self._free) * self._capacity
        is_long = (len(self._light) + self._expected) * self._usual_size > coming + _WORTH_A_STREAM
        if not (is_long or self._is_slow) or not (new := self._open()):
            return False
        self._connect(self._lease(new, 1))
        return True

    def _lease(self, stream: Stream, load: int) -> Lease:
        if load:
            stream.load += load
        else:
            stream.has_bulk = True
            self._bulk_running += 1
        if not self._shared:
            del self._free[stream]
        lease = Lease(stream, load, self._clock())
        self.leases.add(lease)
        return lease

    def _open(self) -> Stream | None:
        connecting = sum(not stream.connected for stream in self.all)
        proven = connecting < len(self.all)
        if connecting >= (self._traits.most_handshakes if proven else self._traits.first_streams):
            return None
        if len(self.all) >= min(self._tuner.total, self._most_calls) or not (stream := self._open_stream()):
            return None
        self.all.append(stream)
        self._free[stream] = None
        self.peak = max(self.peak, len(self.all))
        return stream


def _rank(stream: Stream) -> tuple[bool, bool, int]:
    return not stream.connected, stream.has_bulk, stream.load
