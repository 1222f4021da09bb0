"""Moves one file of a request, whichever way it goes."""

from sluice.batch.caching import Caching
from sluice.batch.errand import Errand
from sluice.errors import Kind, TransferError
from sluice.metadata import Stat
from sluice.scheduling.coordinator import Coordinator
from sluice.scheduling.download import FileDownload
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
        mover: FileDownload | FileUpload
        if destination.origin is LOCAL:
            job = Job(self._coordinator, source, errand.result, size)
            durable = self._options.durable
            mover = self.caching.downloader(job, size)(
                job,
                destination.file_path,
                flush=durable or errand.upload,  # once a job's output is sent, the sandbox is gone
                resumable=durable,
                pinned=errand.pinned,
                size=size,
            )
        else:
            job = Job(self._coordinator, destination, errand.result, size)
            mover = FileUpload(job, path, self.leftovers, resumable=self._options.durable)
        if self._options.dry_run:
            stat = await Job(self._coordinator, source, errand.result).call(Transport.stat, source, False)
        else:
            stat = await mover.run()
        if stat.kind == "directory":
            self._coordinator.tally.files_total -= 1
            self._sources.pop(destination, None)
        else:
            job.delivered(errand.far(source, destination), path, stat.size or 0, mover.verified)
            await self.caching.keep(errand, destination, path, stat)
        return stat
