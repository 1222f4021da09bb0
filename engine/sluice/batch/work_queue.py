"""Runs a batch's work, a bounded number at once, without one slow host holding up the others."""

import asyncio
import functools
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from sluice.batch.transfer import File, Transfer
from sluice.errors import TransferError, as_transfer_error
from sluice.urls import Origin, Url

type Work[*Args] = Callable[[*Args], Awaitable[object]]


class _HostQueue:
    def __init__(self, upload: bool) -> None:
        self.upload = upload
        self.items: deque[tuple[Transfer, Url, Callable[..., Awaitable[object]], Any]] = deque()
        self.runners: set[asyncio.Task[None]] = set()


class WorkQueue:
    def __init__(self, most: int, keep_going: bool, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._most = most
        self._keep_going = keep_going
        self._queues: dict[tuple[Origin, bool], _HostQueue] = {}
        self._active: set[_HostQueue] = set()  # those with work queued or running
        self._starved: dict[_HostQueue, None] = {}  # those with work but no runner, in the order they came
        self._running = 0
        self._idle = asyncio.Event()
        self._idle.set()
        self.stopped: dict[bool, TransferError] = {}  # why downloads (False) or uploads (True) were stopped

    def add[*Args](
        self, transfer: Transfer, url: Url, work: Work[*Args], *args: *Args, urgent: bool = False
    ) -> None:
        """`url` picks the queue, and is named if the work fails."""
        transfer.hold()
        if transfer.upload in self.stopped:
            return
        key = (url.origin, transfer.upload)
        queue = self._queues.get(key) or self._queues.setdefault(key, _HostQueue(transfer.upload))
        (queue.items.appendleft if urgent else queue.items.append)((transfer, url, work, args))
        self._active.add(queue)
        self._idle.clear()
        self._add_runner(queue)

    def add_shared[*Args](self, files: Sequence[File], work: Work[*Args], *args: *Args) -> None:
        shared = functools.partial(self.on_behalf_of, files, work, *args)
        self.add(files[0].transfer, files[0].remote, shared, urgent=True)

    async def on_behalf_of[*Args](self, files: Sequence[File], work: Work[*Args], *args: *Args) -> None:
        """A failure of the work is that of every file which is not done, or else of all: it is never lost."""
        try:
            await work(*args)
        except Exception as error:
            for file in [file for file in files if not file.done] or files:
                self.fail_file(file, as_transfer_error(error))

    def fail(self, transfer: Transfer, error: TransferError, url: Url | None = None) -> None:
        """After one download has failed for good, the others stop. Uploads all get their chance."""
        named = transfer.fail(error, url)
        if not (transfer.upload or self._keep_going):
            self.stop(named, upload=False)

    def fail_file(self, file: File, error: TransferError) -> None:
        self.fail(file.transfer, error, file.remote)
        file.close()

    def stop(self, cause: TransferError, upload: bool) -> None:
        if upload in self.stopped:
            return
        self.stopped[upload] = cause
        for queue in [queue for queue in self._active if queue.upload == upload]:
            queue.items.clear()
            for runner in queue.runners - {asyncio.current_task()}:
                runner.cancel()
            self._retire_if_empty(queue)

    def queued(self, origin: Origin) -> int:
        queues = (self._queues.get((origin, upload)) for upload in (False, True))
        return sum(len(queue.items) for queue in queues if queue)

    async def wait(self) -> None:
        while self._active:
            await self._idle.wait()

    @property
    def _share(self) -> int:
        return max(self._most // max(len(self._active), 1), 1)

    def _add_runner(self, queue: _HostQueue) -> None:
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
            transfer, url, work, args = queue.items.popleft()
            transfer.begin(self._clock())
            try:
                await work(*args)
            except Exception as error:
                self.fail(transfer, as_transfer_error(error), url)
            transfer.release(self._clock())
            if len(self._active) > 1 and len(queue.runners) > self._share:
                return  # another host needs the place
            if self._running < self._most and len(queue.items) > 1:
                self._add_runner(queue)

    def _runner_ended(self, queue: _HostQueue, runner: asyncio.Task[None]) -> None:
        queue.runners.remove(runner)
        self._running -= 1
        self._retire_if_empty(queue)
        if self._starved:
            self._add_runner(next(iter(self._starved)))
        if queue.items:
            self._add_runner(queue)

    def _retire_if_empty(self, queue: _HostQueue) -> None:
        if not queue.items:
            self._starved.pop(queue, None)
            if not queue.runners:
                self._active.discard(queue)
        if not self._active:
            self._idle.set()
