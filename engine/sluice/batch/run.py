"""One batch, from its requests to their results."""

import asyncio
import contextlib
import functools
import os
import signal
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from sluice.batch.errand import Errand
from sluice.batch.files import Files
from sluice.batch.grouping import group_uploads
from sluice.batch.probe import log_in
from sluice.batch.publishing import Publisher
from sluice.batch.steps import Steps
from sluice.batch.trees import Trees
from sluice.config.schema import Settings
from sluice.errors import Kind, TransferError, local_error, stopped_by
from sluice.events import Listener
from sluice.metadata import local_stat
from sluice.model import Download, Options, Probe, Request, Result
from sluice.scheduling.coordinator import Coordinator
from sluice.scheduling.job import Job
from sluice.storage.checksums import parse_checksum
from sluice.storage.partial import flush_directory
from sluice.tasks import Tasks, in_thread, to_the_end
from sluice.transports.contract import Transport
from sluice.urls import LOCAL, file_url, parse_url

if TYPE_CHECKING:
    from sluice.batch.nodelocal import KeptFiles
    from sluice.batch.rsync.requests import RsyncRequests


class Batch:
    def __init__(self, settings: Settings, options: Options, listener: Listener | None) -> None:
        self._settings = settings
        self._options = options
        self._coordinator = coordinator = Coordinator(settings, options, listener)
        self._steps = Steps(coordinator.most_files, options.keep_going)
        self._files = Files(coordinator)
        self._trees = Trees(coordinator, self._steps, self._files)
        self._publisher = Publisher(coordinator, self._steps, self._files)
        self._kept: KeptFiles | None = None
        self._rsync: RsyncRequests | None = None

    async def run(self, requests: Iterable[Request]) -> list[Result]:
        try:
            errands = [Errand(request) for request in requests]
            with self._stopping_on_signals():
                async with Tasks() as tasks:
                    tasks.start_helper(self._coordinator.tick_forever())
                    await self._carry_out(errands)
            return self._results(errands)
        finally:
            await to_the_end(self._close())

    async def _carry_out(self, errands: list[Errand]) -> None:
        steps = self._steps
        understood = []
        for errand in errands:
            try:
                self._understand(errand)
                understood.append(errand)
            except TransferError as error:
                steps.fail(errand, error)
        if not self._options.dry_run:
            group_uploads(understood)
        for errand in understood:
            far = errand.far(errand.source, errand.destination)
            self._files.announce(None)
            if far.origin.scheme == "rsyncssh" and not isinstance(errand.request, Probe):
                self._rsync_requests().add(errand, far)
            else:
                steps.add(errand, far, functools.partial(self._begin, errand))
        await steps.wait()
        await self._publisher.publish()
        await self._trees.finish()
        if self._rsync:
            await self._rsync.finish()
        if True not in steps.stopped:
            await self._files.leftovers.sweep()
        if self._coordinator.unflushed:
            await in_thread(lambda: [*map(flush_directory, self._coordinator.unflushed)])
        self._coordinator.tally.report()

    def _understand(self, errand: Errand) -> None:
        request = errand.request
        far = parse_url(request.url)
        if far.origin.scheme == "nodelocal":
            far = self._kept_files().resolve(far, errand.upload)
        near = far if isinstance(request, Probe) else file_url(request.path)
        errand.source, errand.destination = (near, far) if errand.upload else (far, near)
        if isinstance(request, Download) and request.checksum is not None:
            errand.pinned = parse_checksum(request.checksum)
        errand.origin = far.origin
        host = self._coordinator.host(far.origin)
        host.patient |= errand.upload and self._options.patient

    def _kept_files(self) -> "KeptFiles":
        if not self._kept:
            from sluice.batch.nodelocal import KeptFiles

            self._kept = KeptFiles(self._settings, self._options)
        return self._kept

    def _rsync_requests(self) -> "RsyncRequests":
        if not self._rsync:
            from sluice.batch.rsync.requests import RsyncRequests

            self._rsync = RsyncRequests(self._coordinator, self._steps, self._files, self._begin)
        return self._rsync

    async def _begin(self, errand: Errand) -> None:
        """Most requests are files, so a download just starts, and may learn that it is a directory."""
        request, source, destination = errand.request, errand.source, errand.destination
        job = Job(self._coordinator, source, errand.result)
        if isinstance(request, Probe):
            self._coordinator.tally.files_total -= 1
            await log_in(errand, job)
            return
        if tree := errand.tree:
            await tree.survey(Job(self._coordinator, tree.root, errand.result), self._files.leftovers)
        stat = None
        if source.origin is LOCAL:
            try:
                stat = local_stat(os.stat(source.file_path))
            except OSError as error:
                raise local_error(error, source.file_path) from None
        elif destination.path.endswith("/") or os.path.isdir(destination.file_path):
            if not job.host.traits.lists:
                message = f"{destination.file_path} is a directory, and only dav:// and davs:// can list one"
                raise TransferError(Kind.INVALID, message)
            stat = await job.call(Transport.stat, source, False)
        if stat and stat.kind == "directory":
            self._coordinator.tally.files_total -= 1
        elif destination.path.endswith("/"):
            raise TransferError(Kind.INVALID, f"{source} is a file, but {destination} names a directory")
        elif (await self._files.move(errand, source, destination, None)).kind != "directory":
            return
        else:
            stat = await job.call(Transport.stat, source, False)
        await self._trees.start(errand, stat)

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
            self._steps.stop(cause, upload)

    def _results(self, errands: list[Errand]) -> list[Result]:
        coordinator, now = self._coordinator, time.time()
        bottleneck, note = coordinator.workers.bottleneck, coordinator.limiter.note
        for errand in errands:
            result = errand.result
            if errand.pending and not result.error:
                errand.fail(stopped_by(self._steps.stopped[errand.upload]))
                result.ended = now
            result.started = result.started or result.ended
            result.bottleneck = bottleneck
            if note:
                errand.note(note)
            if errand.origin and (host := coordinator.hosts.get(errand.origin)):
                result.streams, result.connect_seconds = host.streams.peak, host.connect_seconds
        results = [errand.result for errand in errands]
        if self._kept:
            self._kept.finish(results)
        return results

    async def _close(self) -> None:
        self._stop(TransferError(Kind.INTERRUPTED, "cancelled"))
        await self._steps.wait()
        await self._publisher.close()
        self._files.caching.close()
        await self._files.leftovers.close()
        await self._coordinator.close()
        if self._kept:
            self._kept.close()
