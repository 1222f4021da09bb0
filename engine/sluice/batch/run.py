"""One batch, from its requests to their results."""

import asyncio
import contextlib
import signal
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from sluice.batch.coordinator import Coordinator
from sluice.batch.grouping import announce_uploads, group_uploads
from sluice.batch.mover import Mover
from sluice.batch.planner import Planner, planner_named
from sluice.batch.probe import check
from sluice.batch.publishing import Publisher
from sluice.batch.transfer import Transfer
from sluice.config.schema import Settings
from sluice.errors import Kind, TransferError, stopped_by
from sluice.events import Listener
from sluice.hosts.host import Host
from sluice.model import Download, Options, Probe, Request, Result, Upload
from sluice.storage.checksums import parse_checksum
from sluice.tasks import Tasks, to_the_end
from sluice.urls import file_url, parse_url

if TYPE_CHECKING:
    from sluice.nodelocal.kept_files import KeptFiles


class Batch:
    def __init__(self, settings: Settings, options: Options, listener: Listener | None) -> None:
        self._options = options
        self._coordinator = coordinator = Coordinator(settings, options, listener)
        self._queue = coordinator.queue
        self._mover = Mover(coordinator)
        self._publisher = Publisher(self._queue, self._mover)
        self._planners: dict[str, Planner] = {"": Planner(coordinator, self._mover)}
        self._understood: dict[Transfer, Host] = {}
        self._kept: KeptFiles | None = None

    async def run(self, requests: Iterable[Request]) -> list[Result]:
        try:
            hosts = self._coordinator.hosts
            transfers = [Transfer(it, Result(it), isinstance(it, Upload), hosts) for it in requests]
            with self._stopping_on_signals():
                async with Tasks() as tasks:
                    tasks.start_helper(self._coordinator.tick_forever())
                    await self._carry_out(transfers)
            return self._results(transfers)
        finally:
            await to_the_end(self._close())

    async def _carry_out(self, transfers: list[Transfer]) -> None:
        for transfer in transfers:
            try:
                self._understand(transfer)
            except TransferError as error:
                self._queue.fail(transfer, error)
        if not self._options.dry_run:
            group_uploads(self._understood)
            announce_uploads(self._understood, self._mover.leftovers)
        for transfer, host in self._understood.items():
            if isinstance(transfer.request, Probe):
                self._queue.add(
                    transfer,
                    transfer.source,
                    check,
                    transfer.operation(transfer.source),
                    transfer.request.write,
                )
            else:
                self._planner(host.traits.planner).add(transfer)
        await self._queue.wait()
        await self._publisher.publish()
        for planner in self._planners.values():
            await planner.finish()
        await self._mover.disk.flush_names()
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
        host = self._understood[transfer] = self._coordinator.hosts.get(remote.origin)
        host.patient |= transfer.upload and self._options.patient

    def _planner(self, name: str) -> Planner:
        if name not in self._planners:
            self._planners[name] = planner_named(name)(self._coordinator, self._mover)
        return self._planners[name]

    def _kept_files(self) -> KeptFiles:
        if not self._kept:
            from sluice.nodelocal.kept_files import KeptFiles

            self._kept = KeptFiles(self._coordinator.settings, self._options)
        return self._kept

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
        hosts = self._coordinator.hosts
        bottleneck, notes = hosts.workers.bottleneck, [*filter(None, [hosts.limiter.note]), *hosts.notes]
        for transfer in transfers:
            result = transfer.result
            if transfer.is_unfinished:
                transfer.fail(self._why_unfinished(transfer))
            transfer.begin(result.ended)
            result.bottleneck = bottleneck
            for note in notes:
                result.note(note)
            if host := self._understood.get(transfer):
                result.streams = max(result.streams, host.streams.peak)
                result.connect_seconds = host.connect_seconds
        results = [transfer.result for transfer in transfers]
        if self._kept:
            self._kept.finish(results)
        return results

    def _why_unfinished(self, transfer: Transfer) -> TransferError:
        cause, host = self._queue.stopped[transfer.upload], self._understood.get(transfer)
        if cause.kind is Kind.INTERRUPTED and host and host.last_failure:
            return cause.reworded(f"{cause}, after this failure: {host.last_failure}")
        return stopped_by(cause)

    async def _close(self) -> None:
        self._stop(TransferError(Kind.INTERRUPTED, "cancelled"))
        await self._queue.wait()
        await self._publisher.close()
        await self._mover.read_only.close_again()
        self._mover.cache.close()
        await self._mover.leftovers.close()
        await self._coordinator.hosts.close()
        if self._kept:
            self._kept.close()
