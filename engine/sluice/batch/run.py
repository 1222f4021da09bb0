"""One batch, from its requests to their results."""

import asyncio
import contextlib
import functools
import os
import signal
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from sluice.batch.files import Files
from sluice.batch.grouping import group_uploads
from sluice.batch.probe import log_in
from sluice.batch.publishing import Publisher
from sluice.batch.transfer import Transfer
from sluice.batch.trees import Trees
from sluice.batch.work_queue import WorkQueue
from sluice.config.schema import Settings
from sluice.errors import Kind, TransferError, local_error, stopped_by
from sluice.events import Listener
from sluice.file_transfer.coordinator import Coordinator
from sluice.file_transfer.operation import Operation
from sluice.metadata import local_stat
from sluice.model import Download, Options, Probe, Request, Result
from sluice.storage.checksums import parse_checksum
from sluice.storage.partial import flush_directory
from sluice.tasks import Tasks, in_thread, to_the_end
from sluice.transports.contract import Transport
from sluice.urls import LOCAL, file_url, parse_url

if TYPE_CHECKING:
    from sluice.delta.requests import RsyncRequests
    from sluice.nodelocal.kept_files import KeptFiles


class Batch:
    def __init__(self, settings: Settings, options: Options, listener: Listener | None) -> None:
        self._settings = settings
        self._options = options
        self._coordinator = coordinator = Coordinator(settings, options, listener)
        self._queue = WorkQueue(coordinator.most_files, options.keep_going)
        self._files = Files(coordinator)
        self._trees = Trees(coordinator, self._queue, self._files)
        self._publisher = Publisher(coordinator, self._queue, self._files)
        self._kept: KeptFiles | None = None
        self._rsync: RsyncRequests | None = None

    async def run(self, requests: Iterable[Request]) -> list[Result]:
        try:
            transfers = [Transfer(request) for request in requests]
            with self._stopping_on_signals():
                async with Tasks() as tasks:
                    tasks.start_helper(self._coordinator.tick_forever())
                    await self._carry_out(transfers)
            return self._results(transfers)
        finally:
            await to_the_end(self._close())

    async def _carry_out(self, transfers: list[Transfer]) -> None:
        queue = self._queue
        understood = []
        for transfer in transfers:
            try:
                self._understand(transfer)
                understood.append(transfer)
            except TransferError as error:
                queue.fail(transfer, error)
        if not self._options.dry_run:
            group_uploads(understood)
        for transfer in understood:
            remote = transfer.remote(transfer.source, transfer.destination)
            self._files.announce(None)
            if remote.origin.scheme == "rsyncssh" and not isinstance(transfer.request, Probe):
                self._rsync_requests().add(transfer, remote)
            else:
                queue.add(transfer, remote, functools.partial(self._begin, transfer))
        await queue.wait()
        await self._publisher.publish()
        await self._trees.finish()
        if self._rsync:
            await self._rsync.finish()
        if True not in queue.stopped:
            await self._files.leftovers.sweep()
        if self._coordinator.unflushed:
            await in_thread(lambda: [*map(flush_directory, self._coordinator.unflushed)])
        self._coordinator.progress.report()

    def _understand(self, transfer: Transfer) -> None:
        request = transfer.request
        remote = parse_url(request.url)
        if remote.origin.scheme == "nodelocal":
            remote = self._kept_files().resolve(remote, transfer.upload)
        local = remote if isinstance(request, Probe) else file_url(request.path)
        transfer.source, transfer.destination = (local, remote) if transfer.upload else (remote, local)
        if isinstance(request, Download) and request.checksum is not None:
            transfer.pinned = parse_checksum(request.checksum)
        transfer.origin = remote.origin
        host = self._coordinator.host(remote.origin)
        host.patient |= transfer.upload and self._options.patient

    def _kept_files(self) -> "KeptFiles":
        if not self._kept:
            from sluice.nodelocal.kept_files import KeptFiles

            self._kept = KeptFiles(self._settings, self._options)
        return self._kept

    def _rsync_requests(self) -> "RsyncRequests":
        if not self._rsync:
            from sluice.delta.requests import RsyncRequests

            self._rsync = RsyncRequests(self._coordinator, self._queue, self._files, self._begin)
        return self._rsync

    async def _begin(self, transfer: Transfer) -> None:
        """Most requests are files, so a download just starts, and may learn that it is a directory."""
        request, source, destination = transfer.request, transfer.source, transfer.destination
        operation = Operation(self._coordinator, source, transfer.result)
        if isinstance(request, Probe):
            self._coordinator.progress.files_total -= 1
            await log_in(transfer, operation)
            return
        if tree := transfer.tree:
            await tree.survey(Operation(self._coordinator, tree.root, transfer.result), self._files.leftovers)
        stat = None
        if source.origin is LOCAL:
            try:
                stat = local_stat(os.stat(source.file_path))
            except OSError as error:
                raise local_error(error, source.file_path) from None
        elif destination.path.endswith("/") or os.path.isdir(destination.file_path):
            if not operation.host.traits.lists_directories:
                message = f"{destination.file_path} is a directory, and only dav:// and davs:// can list one"
                raise TransferError(Kind.INVALID, message)
            stat = await operation.call(Transport.stat, source, False)
        if stat and stat.kind == "directory":
            self._coordinator.progress.files_total -= 1
        elif destination.path.endswith("/"):
            raise TransferError(Kind.INVALID, f"{source} is a file, but {destination} names a directory")
        elif (await self._files.move(transfer, source, destination, None)).kind != "directory":
            return
        else:
            stat = await operation.call(Transport.stat, source, False)
        await self._trees.start(transfer, stat)

    @contextlib.contextmanager
    def _stopping_on_signals(self) -> Iterator[None]:
        loop = asyncio.get_running_loop()
        previous = {number: signal.getsignal(number) for number in self._options.stop_signals}
        for number in previous:
            cause = TransferError(Kind.INTERRUPTED, f"stopped by {signal.Signals(number).name}", passing=True)
            loop.add_signal_handler(number, self._stop, cause)
        try:
            yield
        finally:
            for number, handler in previous.items():
                loop.remove_signal_handler(number)
                signal.signal(number, handler)

    def _stop(self, cause: TransferError) -> None:
        for upload in (False, True):
            self._queue.stop(cause, upload)

    def _results(self, transfers: list[Transfer]) -> list[Result]:
        coordinator, now = self._coordinator, time.time()
        bottleneck, note = coordinator.workers.bottleneck, coordinator.limiter.note
        for transfer in transfers:
            result = transfer.result
            if transfer.pending and not result.error:
                transfer.fail(stopped_by(self._queue.stopped[transfer.upload]))
                result.ended = now
            result.started = result.started or result.ended
            result.bottleneck = bottleneck
            if note:
                transfer.note(note)
            if transfer.origin and (host := coordinator.hosts.get(transfer.origin)):
                result.streams, result.connect_seconds = host.streams.peak, host.connect_seconds
        results = [transfer.result for transfer in transfers]
        if self._kept:
            self._kept.finish(results)
        return results

    async def _close(self) -> None:
        self._stop(TransferError(Kind.INTERRUPTED, "cancelled"))
        await self._queue.wait()
        await self._publisher.close()
        self._files.caching.close()
        await self._files.leftovers.close()
        await self._coordinator.close()
        if self._kept:
            self._kept.close()
