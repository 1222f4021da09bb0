"""The work on one file or directory. This is where a retry is decided."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, Concatenate, ParamSpec, TypeVar

from sluice.errors import Kind, TransferError
from sluice.file_transfer.coordinator import Coordinator
from sluice.file_transfer.spans import Spans
from sluice.hosts.backoff import Backoff, GaveUp, give_up
from sluice.hosts.host import Host, HostFault
from sluice.hosts.streams import Lease
from sluice.model import Result
from sluice.urls import Url

P = ParamSpec("P")
T = TypeVar("T")
Method = Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]

_MOST_RESTARTS = 3
_orders = itertools.count()


class Operation:
    """`url` is the far side, and `result` that of the request which the job serves."""

    __slots__ = ("_backoff", "_restarts", "_size", "coordinator", "host", "order", "result", "url")

    def __init__(self, coordinator: Coordinator, url: Url, result: Result, size: int | None = None) -> None:
        """`size` is what the tally has been told already."""
        self.coordinator = coordinator
        self.host: Host = coordinator.host(url.origin)
        self.url = url
        self.result = result
        self.order = next(_orders)
        self._size = size or 0
        self._backoff: Backoff | None = None
        self._restarts = 0

    def one_try(self) -> "Operation":
        """For work that is thrown away if it fails: its gains do not renew this job's attempts."""
        operation = _Try(self.coordinator, self.url, self.result)
        operation.order = self.order
        return operation

    def without_retries(self) -> "Operation":
        """For work that is not worth a wait."""
        return _Once(self.coordinator, self.url, self.result)

    def retrying_only_outages(self) -> "Operation":
        """For a question that the work can do without, and that a server may answer with any error."""
        return _Question(self.coordinator, self.url, self.result)

    async def call(self, method: Method[P, T], *args: P.args, **_: P.kwargs) -> T:
        """Call a method of `Transport` until it works or has failed for good."""
        while True:
            lease = await self.host.streams.brief()
            try:
                return await self.attempt(lease, method, *args, **_)
            except TransferError as error:
                await self.recover(error, lease.began)

    async def attempt(self, lease: Lease, method: Method[P, T], *args: P.args, **_: P.kwargs) -> T:
        """One call, which gives the lease back. Arguments go by position."""
        try:
            outcome: T = await self.host.attempt(lease, method.__name__, args)
            return outcome
        finally:
            if (piece := lease.piece) and piece.position > piece.start:
                self.result.moved += piece.position - piece.start
                if (interface := lease.stream.interface) and interface.name not in self.result.interfaces:
                    self.result.interfaces += (interface.name,)

    def progressed(self) -> None:
        """Call this for gains that will be kept, so that a failure that repeats is still given up on."""
        self.host.hopeless = False
        if self._backoff:
            self._backoff.progressed()

    async def recover(self, error: TransferError, began: float) -> None:
        """Wait until it is worth trying again, or raise."""
        if isinstance(error, HostFault):
            self.result.retries += 1
            return
        self._backoff = self._backoff or Backoff(self.host.settings.retry, self.host.patient)
        if self.host.hopeless and error.passing and not isinstance(error, GaveUp):
            raise give_up(error, "gave up, as on other files")
        try:
            delay = self._backoff.failed(error, began, time.monotonic())
        except GaveUp:
            self.host.hopeless = True
            raise
        await self._wait_to_retry(error, delay)

    async def restart(self, error: TransferError) -> int:
        """Allow a few fresh starts, after a change or a mismatch. Returns how many there have been."""
        self._restarts += 1
        if self._restarts > (1 if error.kind is Kind.CORRUPT else _MOST_RESTARTS):
            advice = "; try again once nothing is writing to it" if error.kind is Kind.CHANGED else ""
            raise give_up(error, f"this happened {self._restarts} times{advice}")
        await self._wait_to_retry(error, 0.1 * self._restarts)
        return self._restarts

    async def _wait_to_retry(self, error: TransferError, delay: float) -> None:
        self.result.retries += 1
        self.coordinator.progress.retrying(repr(self.url), error, delay)
        await asyncio.sleep(delay)

    def expect(self, size: int) -> None:
        self.coordinator.progress.bytes_total += size - self._size
        self._size = size

    @contextlib.contextmanager
    def showing(self, spans: Spans, path: str) -> Iterator[None]:
        active = self.coordinator.progress.active
        active[spans] = path
        try:
            yield
        finally:
            del active[spans]

    def delivered(self, url: Url, path: str, size: int, verified: tuple[str, ...]) -> None:
        result = self.result
        if not result.files:
            result.verified = verified
        elif verified != result.verified:
            result.verified = tuple(check for check in result.verified if check in verified)
        result.files += 1
        result.size += size
        self.progressed()
        self.expect(size)
        self.coordinator.progress.file_done(url, path, size)


class _Once(Operation):
    __slots__ = ()

    async def recover(self, error: TransferError, began: float) -> None:
        raise error


class _Question(Operation):
    __slots__ = ()

    async def recover(self, error: TransferError, began: float) -> None:
        if error.kind is Kind.TRANSFER and not isinstance(error, HostFault):
            raise error
        await super().recover(error, began)


class _Try(Operation):
    __slots__ = ()

    async def recover(self, error: TransferError, began: float) -> None:
        """A failure to store may be that of an earlier write, reported late, so no piece can be trusted."""
        if error.kind is Kind.NO_SPACE:
            raise error
        await super().recover(error, began)
