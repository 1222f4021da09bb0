"""Rate limits that hold across the processes of a batch."""

import asyncio
import fcntl
import os
import struct
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from sluice.storage import libc

_SLOT = struct.Struct("ddd")  # the rate, when the bytes granted so far are due, and their count
_CREDIT_SECONDS = 0.06  # a late wake-up is made good, but an idle spell is not saved up for a burst
_QUANTUM_SECONDS = 0.01
_LARGEST_REQUEST = 2048
_SMALLEST_QUANTUM, LARGEST_QUANTUM = 4096, 1024 * 1024


class Bucket(NamedTuple):
    """One limit. Its state is a slot in a memory file that workers inherit."""

    fd: int
    slot: int

    def read(self) -> tuple[float, float, float]:
        return _SLOT.unpack(os.pread(self.fd, _SLOT.size, self.slot * _SLOT.size).ljust(_SLOT.size, b"\0"))

    def _write(self, rate: float, due: float, granted: float) -> None:
        os.pwrite(self.fd, _SLOT.pack(rate, due, granted), self.slot * _SLOT.size)

    def set_rate(self, rate: float) -> None:
        fcntl.lockf(self.fd, fcntl.LOCK_EX)
        self._write(rate, *self.read()[1:])
        fcntl.lockf(self.fd, fcntl.LOCK_UN)

    def reserve(self, size: int, now: float) -> tuple[float, float]:
        """Book `size` bytes. Returns the seconds to wait for them, and the rate in force."""
        fcntl.lockf(self.fd, fcntl.LOCK_EX)
        rate, due, granted = self.read()
        due = (max(due, now - _CREDIT_SECONDS) if granted else now) + size / rate
        self._write(rate, due, granted + size)
        fcntl.lockf(self.fd, fcntl.LOCK_UN)
        return due - now, rate


class Buckets:
    """The coordinator's set of limits, each made once."""

    def __init__(self) -> None:
        self._fd: int | None = None
        self._made: dict[str, Bucket] = {}

    def fileno(self) -> int:
        if self._fd is None:
            self._fd = libc.memfd_create("sluice-limits")
        return self._fd

    def get(self, name: str, rate: float) -> Bucket:
        if name not in self._made:
            self._made[name] = Bucket(self.fileno(), len(self._made))
            self._made[name].set_rate(rate)
        return self._made[name]

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)


class Pacer:
    """Makes one worker's connections under the same limits take turns.

    Only one booking is outstanding at a time, so a changed rate takes effect at once.
    """

    def __init__(self, buckets: tuple[Bucket, ...], clock: Callable[[], float] = time.monotonic) -> None:
        self._buckets = buckets
        self._clock = clock
        self._queue: deque[tuple[int, asyncio.Future[None]]] = deque()
        self.rate = min(bucket.read()[0] for bucket in buckets)
        self._waited = self._waiting_until = 0.0
        self._prepaid = 0

    @property
    def seconds(self) -> float:
        """Spent waiting so far."""
        return self._waited - max(self._waiting_until - self._clock(), 0.0)

    @property
    def quantum(self) -> int:
        """How much to move between calls, for the rate to be smooth."""
        return min(max(int(self.rate * _QUANTUM_SECONDS), _SMALLEST_QUANTUM), LARGEST_QUANTUM)

    def book(self, size: int) -> float:
        now = self._clock()
        delays, rates = zip(*(bucket.reserve(size, now) for bucket in self._buckets), strict=True)
        self.rate = min(rates)
        return float(max(*delays, 0.0))

    async def pace(self, size: int) -> None:
        # A request goes ahead of queued data, or all files would end together and leave the link idle.
        if size <= self._prepaid and (size <= _LARGEST_REQUEST or not self._queue):
            self._prepaid -= size
            return
        waiter = asyncio.get_running_loop().create_future()
        self._queue.append((size, waiter))
        if len(self._queue) == 1:
            self._serve()
        try:
            await waiter
        except asyncio.CancelledError:
            if waiter.cancelled():
                self.book(size)  # they may have crossed the wire already
            raise

    def _serve(self, waited_for: object = None) -> None:
        """All whom one booking covers go on in the same turn of the loop, so their requests share packets."""
        while self._queue:
            size, waiter = self._queue[0]
            if not waiter.cancelled():
                unpaid = size > self._prepaid and waiter is not waited_for
                if unpaid and (delay := self._prepay(size)) > 0.001:
                    self._waited += delay
                    self._waiting_until = self._clock() + delay
                    asyncio.get_running_loop().call_later(delay, self._serve, waiter)
                    return
                self._prepaid -= size
                waiter.set_result(None)
            self._queue.popleft()

    def _prepay(self, size: int) -> float:
        """A booking takes four system calls, so small ones are made in bulk."""
        booked = max(size - self._prepaid, self.quantum if len(self._queue) > 1 else self.quantum // 8)
        self._prepaid += booked
        return self.book(booked)
