"""Moves one file of a request, whichever way it goes."""

import time

from sluice.batch.caching import Caching
from sluice.batch.errand import Errand
from sluice.errors import Kind, TransferError
from sluice.metadata import Stat
from sluice.scheduling.coordinator import Coordinator
from sluice.scheduling.job import Job
from sluice.scheduling.leftovers import Leftovers
from sluice.scheduling.upload import FileUpload
from sluice.transports.contract import Transport
from sluice.urls import LOCAL, Url


class Files:
    def __init__(self, coordinator: Coordinator) -> None:
        self.leftovers = Leftovers()
        self.caching = Caching(coordinator)
        self._coordinator = coordinator
        self._options = coordinator.options
        self._sources: dict[Url, Url] = {}  # by destination

    def announce(self, size: int | None) -> None:
        tally = self._coordinator.tally
        tally.files_total += 1
        tally.bytes_total += size or 0

    def claim(self, source: Url, destination: Url) -> None:
        rival = self._sources.setdefault(destination, source)
        if rival is not source and rival != source:
            raise TransferError(
                Kind.INVALID, f"{rival} and {source} would both become {destination}; rename one"
            )

    async def move(self, errand: Errand, source: Url, destination: Url, size: int | None) -> Stat:
        """The file must have been announced. If the source turns out to be a directory, nothing is moved."""
        self.claim(source, destination)
        path = errand.near(source, destination).file_path
        job = Job(
            self._coordinator, source if destination.origin is LOCAL else destination, errand.result, size
        )
        verified: tuple[str, ...] = ()
        if self._options.dry_run:
            stat = await Job(self._coordinator, source, errand.result).call(Transport.stat, source, False)
        else:
            stat, verified = await self._carry(errand, job, source, destination, size)
        if stat.kind == "directory":
            self._coordinator.tally.files_total -= 1
            self._sources.pop(destination, None)
        else:
            job.delivered(errand.far(source, destination), path, stat.size or 0, verified)
            await self.caching.keep(errand, destination, path, stat)
        return stat

    async def move_listed(self, errand: Errand, source: Url, destination: Url, size: int | None) -> Stat:
        """For a source that is known to be a file."""
        stat = await self.move(errand, source, destination, size)
        if stat.kind == "directory":
            raise TransferError(Kind.CHANGED, "it was listed as a file, but is now a directory", passing=True)
        return stat

    async def _carry(
        self, errand: Errand, job: Job, source: Url, destination: Url, size: int | None
    ) -> tuple[Stat, tuple[str, ...]]:
        durable = self._options.durable
        if destination.origin is not LOCAL:
            upload = FileUpload(job, source.file_path, self.leftovers, resumable=durable)
            return await upload.run(), upload.verified
        waiting = None
        while True:
            download = self.caching.downloader(job, size)(
                job,
                destination.file_path,
                flush=durable or errand.upload,  # once a job's output is sent, the sandbox is gone
                resumable=durable,
                pinned=errand.pinned,
                size=size,
            )
            try:
                return await download.run(), download.verified
            except TransferError as error:
                # To a job's output, a mounted file system is the server, and a full one is waited for.
                if not (error.kind is Kind.NO_SPACE and errand.upload and self._options.patient):
                    raise
                error.passing = True
                waiting = waiting or Job(self._coordinator, destination, errand.result)
                await waiting.recover(error, time.monotonic())
