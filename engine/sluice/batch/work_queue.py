"""Runs a batch's steps, a bounded number at once, without one slow host holding up the others."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable

from sluice.batch.transfer import Transfer
from sluice.errors import TransferError, as_transfer_error
from sluice.urls import Origin, Url

Work = Callable[[], Awaitable[object]]


class _HostQueue:
    def __init__(self, upload: bool) -> None:
        self.upload = upload
        self.items: deque[tuple[Transfer, Url, Work]] = deque()
        self.runners: set[asyncio.Task[None]] = set()


class WorkQueue:
    def __init__(self, most: int, keep_going: bool) -> None:
        self._most = most
        self._keep_going = keep_going
        self._queues: dict[tuple[Origin, bool], _HostQueue] = {}
        self._active: set[_HostQueue] = set()  # those with steps queued or running
        self._starved: dict[_HostQueue, None] = {}  # those with steps but no runner, in the order they came
        self._running = 0
        self._idle = asyncio.Event()
        self._idle.set()
        self.stopped: dict[bool, TransferError] = {}  # why downloads (False) or uploads (True) were stopped

    def add(self, transfer: Transfer, url: Url, work: Work, urgent: bool = False) -> None:
        """`url` picks the queue, and is named if the work fails."""
        transfer.pending += 1
        if transfer.upload in self.stopped:
            return
        key = (url.origin, transfer.upload)
        queue = self._queues.get(key) or self._queues.setdefault(key, _HostQueue(transfer.upload))
        (queue.items.appendleft if urgent else queue.items.append)((transfer, url, work))
        self._active.add(queue)
        self._idle.clear()
        self._staff(queue)

    def fail(self, transfer: Transfer, error: TransferError, url: Url | None = None) -> None:
        """After one download has failed for good, the others stop. Uploads all get their chance."""
        named = transfer.fail(error, url)
        if not (transfer.upload or self._keep_going):
            self.stop(named, upload=False)

    def stop(self, cause: TransferError, upload: bool) -> None:
        if upload in self.stopped:
            return
        self.stopped[upload] = cause
        for queue in [queue for queue in self._active if queue.upload == upload]:
            queue.items.clear()
            for runner in queue.runners - {asyncio.current_task()}:
                runner.cancel()
            self._tidy(queue)

    async def wait(self) -> None:
        while self._active:
            await self._idle.wait()

    @property
    def _share(self) -> int:
        return max(self._most // max(len(self._active), 1), 1)

    def _staff(self, queue: _HostQueue) -> None:
        if self._running < self._most and len(queue.runners) < self._share:
            self._running += 1
            self._starved.pop(queue, None)
            runner = asyncio.create_task(self._run(queue))
            queue.runners.add(runner)
            runner.add_done_callback(lambda ended: self._runner_ended(queue, ended))
        elif not queue.runners:
            self._starved[queue] = None

    async def _run(self, queue: _HostQueue) -> None:
        while queue.items:
            transfer, url, work = queue.items.popleft()
            result = transfer.result
            result.started = result.started or time.time()
            try:
                await work()
            except Exception as error:
                self.fail(transfer, as_transfer_error(error), url)
            transfer.pending -= 1
            result.ended = time.time()
            if len(self._active) > 1 and len(queue.runners) > self._share:
                return  # another host needs the place
            if self._running < self._most and len(queue.items) > 1:
                self._staff(queue)

    def _runner_ended(self, queue: _HostQueue, runner: asyncio.Task[None]) -> None:
        queue.runners.remove(runner)
        self._running -= 1
        self._tidy(queue)
        if self._starved:
            self._staff(next(iter(self._starved)))
        if queue.items:
            self._staff(queue)

    def _tidy(self, queue: _HostQueue) -> None:
        if not queue.items:
            self._starved.pop(queue, None)
            if not queue.runners:
                self._active.discard(queue)
        if not self._active:
            self._idle.set()
