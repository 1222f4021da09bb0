"""Downloads one host's small files in groups, which costs each far less than a download of its own.

A group delivers only the plain case: one answer with the whole file, and no more to check than its size.
Any other file, and any that meets a failure, is left to `FileDownload`, which asks for it again.
"""

import asyncio
from collections import deque
from typing import NamedTuple

from sluice.errors import TransferError, as_transfer_error
from sluice.file_transfer.operation import Operation
from sluice.hosts.host import Host
from sluice.hosts.streams import Lease
from sluice.metadata import Stat
from sluice.storage.file_group import FileGroup, Member
from sluice.tasks import to_the_end
from sluice.transports.contract import Transport

# A plain file earns a point. One that a group would leave is asked for twice, so at most 3% may be such.
_COST_OF_A_MISS, _POINTS_NEEDED = 32, 8
_LEAST_POINTS, _MOST_POINTS = -2048, 512
_MOST_GROUPS = 9

type _Outcome = Stat | TransferError | None


class _Waiter(NamedTuple):
    member: Member
    operation: Operation
    future: asyncio.Future[_Outcome]


class SmallFiles:
    def __init__(self, host: Host, largest: int, flush: bool) -> None:
        self._host = host
        self._largest = min(largest, host.first_piece)
        self._flush = flush
        self._points = 0
        self._waiting: deque[_Waiter] = deque()
        self._calls: set[asyncio.Task[None]] = set()
        self._awaits_a_stream = False

    def may_take(self, operation: Operation, listed_size: int | None) -> bool:
        """A URL with a query may be good for one request, and an empty file has no range to ask for."""
        return not operation.url.query and (listed_size is None or 0 < listed_size <= self._largest)

    @property
    def is_on(self) -> bool:
        host = self._host
        has_proven_itself = self._points >= _POINTS_NEEDED and host.read_features <= host.support.proven
        return has_proven_itself and host.streams.takes_groups

    @property
    def most_at_once(self) -> int:
        """Files that keep the host's streams busy, with a group to spare."""
        return min(self._host.streams.allowed + 1, _MOST_GROUPS) * self._host.streams.loads.group_size

    def learn(self, stat: Stat | None) -> None:
        """From a file that a group may take, however it was fetched."""
        if stat and stat.size and stat.size <= self._largest and not (stat.source or stat.digests):
            self._points = min(self._points + 1, _MOST_POINTS)
        else:
            self._points = max(self._points - _COST_OF_A_MISS, _LEAST_POINTS)

    async def fetch(self, operation: Operation, path: str, listed: bool) -> Stat | None:
        """The file has its final name, or else this returns None and has left nothing."""
        future: asyncio.Future[_Outcome] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Waiter(Member(operation.url.path, path, listed), operation, future))
        self._host.streams.awaiting_groups += 1
        if not self._awaits_a_stream:
            self._start_a_call()
        try:
            outcome = await future
        except asyncio.CancelledError:
            await self._stop()
            raise
        if not isinstance(outcome, TransferError):
            return outcome
        if outcome.passing:
            await operation.wait_to_retry(outcome)
        return None

    async def _stop(self) -> None:
        """No file may get its name after its download has been cancelled."""
        calls = [*self._calls]
        for call in calls:
            call.cancel()
        self._awaits_a_stream = False
        _answer(self._take(len(self._waiting)), None)
        if calls:
            await to_the_end(asyncio.wait(calls))

    def _start_a_call(self) -> None:
        self._awaits_a_stream = True
        call = asyncio.create_task(self._call())
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)

    def _take(self, most: int) -> list[_Waiter]:
        taken = [self._waiting.popleft() for _ in range(min(most, len(self._waiting)))]
        self._host.streams.awaiting_groups -= len(taken)
        return taken

    async def _call(self) -> None:
        streams = self._host.streams
        try:
            lease = await streams.group()
        except TransferError:  # the host has failed for good, as each file will now hear
            lease = None
        self._awaits_a_stream = False
        if not (lease and self.is_on):
            _answer(self._take(len(self._waiting)), None)
            if lease:
                streams.release(lease)
            return
        # Streams that are up may fetch the rest before a new one has shaken hands.
        waiters = self._take(1 if lease.cold or lease.stream.is_reconnecting else streams.loads.group_size)
        if self._waiting:
            self._start_a_call()
        try:
            self._hand_out(await self._attempt(lease, waiters), waiters, lease)
        except Exception as error:
            self._points = min(self._points, 0) - _COST_OF_A_MISS
            _answer(waiters, as_transfer_error(error))
        finally:
            _answer(waiters, None)

    async def _attempt(self, lease: Lease, waiters: list[_Waiter]) -> list[Stat | None]:
        group = FileGroup([waiter.member for waiter in waiters], self._largest, self._flush)
        saved: list[Stat | None] = await self._host.attempt(lease, Transport.get_group.__name__, (group,))
        return saved

    def _hand_out(self, saved: list[Stat | None], waiters: list[_Waiter], lease: Lease) -> None:
        """Those that the call has not asked for go back to the front of the queue."""
        host = self._host
        lease.stream.is_reconnecting = not saved
        for (_, operation, future), stat in zip(waiters, saved, strict=False):
            self.learn(stat)
            if stat and stat.size:
                host.streams.loads.learn_size(stat.size)
                operation.count(stat.size, host, lease)
            if not future.done():
                future.set_result(stat)
        self._waiting.extendleft(reversed(unasked := waiters[len(saved) :]))
        host.streams.awaiting_groups += len(unasked)
        waiters.clear()
        if unasked and not self._awaits_a_stream:
            self._start_a_call()


def _answer(waiters: list[_Waiter], outcome: _Outcome) -> None:
    for waiter in waiters:
        if not waiter.future.done():
            waiter.future.set_result(outcome)
