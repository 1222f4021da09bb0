"""Moves one file of a request, whichever way it goes."""

import time
from collections import defaultdict
from typing import NamedTuple

from sluice.batch.caching import Caching
from sluice.batch.transfer import Transfer
from sluice.batch.uploaded_tree import UploadedTree
from sluice.errors import Kind, TransferError, stopped_by
from sluice.file_transfer.coordinator import Coordinator
from sluice.file_transfer.leftovers import Leftovers
from sluice.file_transfer.operation import Operation
from sluice.file_transfer.temporary import Temporary
from sluice.file_transfer.upload import FileUpload
from sluice.metadata import Stat
from sluice.transports.contract import Transport
from sluice.urls import LOCAL, Url

LEFT_AS_IT_WAS = "the tree at the destination keeps its old files"


class Staged(NamedTuple):
    """A file that has arrived, and waits for the rest of its tree."""

    transfer: Transfer
    source: Url
    destination: Url
    temporary: Temporary
    stat: Stat
    verified: tuple[str, ...]


class Files:
    def __init__(self, coordinator: Coordinator) -> None:
        self.leftovers = Leftovers()
        self.caching = Caching(coordinator)
        # Each tree's files, by their temporary names.
        self.staged: defaultdict[UploadedTree | None, dict[Url, Staged]] = defaultdict(dict)
        self._coordinator = coordinator
        self._options = coordinator.options
        self._sources: dict[Url, Url] = {}  # by destination

    def announce(self, size: int | None) -> None:
        progress = self._coordinator.progress
        progress.files_total += 1
        progress.bytes_total += size or 0

    def claim(self, transfer: Transfer, source: Url, destination: Url) -> None:
        """Raises TransferError if the file is not to be moved."""
        if cause := transfer.spoiled_by:
            raise stopped_by(cause, LEFT_AS_IT_WAS)
        rival = self._sources.setdefault(destination, source)
        if rival is not source and rival != source:
            raise TransferError(
                Kind.INVALID, f"{rival} and {source} would both become {destination}; rename one"
            )

    async def move(self, transfer: Transfer, source: Url, destination: Url, size: int | None) -> Stat:
        """The file must have been announced. If the source turns out to be a directory, nothing is moved."""
        self.claim(transfer, source, destination)
        return await self._move(transfer, source, destination, size, transfer.stages)

    async def move_listed(self, transfer: Transfer, source: Url, destination: Url, size: int | None) -> Stat:
        """For a source that is known to be a file."""
        stat = await self.move(transfer, source, destination, size)
        if stat.kind == "directory":
            raise TransferError(Kind.CHANGED, "it was listed as a file, but is now a directory", passing=True)
        return stat

    def stage(self, file: Staged) -> None:
        file.transfer.pending += 1
        self._coordinator.progress.bytes_staged += file.stat.size or 0
        self.staged[file.transfer.tree][file.temporary.url] = file

    async def published(self, file: Staged) -> None:
        operation = Operation(self._coordinator, file.destination, file.transfer.result, file.stat.size)
        self._unstage(file)
        await self._delivered(
            file.transfer, operation, file.source, file.destination, file.stat, file.verified
        )

    async def send_again(self, file: Staged) -> None:
        """For one whose temporary name is gone, or of no use. The others are being published already."""
        await self._move(file.transfer, file.source, file.destination, file.stat.size, stage=False)
        self._unstage(file)

    def _unstage(self, file: Staged) -> None:
        file.transfer.pending -= 1
        file.transfer.result.ended = time.time()
        self._coordinator.progress.bytes_staged -= file.stat.size or 0

    async def _move(
        self, transfer: Transfer, source: Url, destination: Url, size: int | None, stage: bool
    ) -> Stat:
        operation = Operation(
            self._coordinator, source if destination.origin is LOCAL else destination, transfer.result, size
        )
        verified: tuple[str, ...] = ()
        temporary = None
        if self._options.dry_run:
            stat = await Operation(self._coordinator, source, transfer.result).call(
                Transport.stat, source, False
            )
        elif destination.origin is not LOCAL:
            upload = FileUpload(operation, source.file_path, self.leftovers, self._options.durable, stage)
            stat, verified, temporary = await upload.run(), upload.verified, upload.staged
        else:
            if stage:
                temporary = Temporary(
                    self.leftovers.temporary_for(operation, destination.parent, destination.name)
                )
            stat, verified = await self._download(transfer, operation, destination, size, temporary)
        if stat.kind == "directory":
            self._coordinator.progress.files_total -= 1
            self._sources.pop(destination, None)
        elif temporary:
            operation.progressed()
            self.stage(Staged(transfer, source, destination, temporary, stat, verified))
        else:
            await self._delivered(transfer, operation, source, destination, stat, verified)
        return stat

    async def _delivered(
        self,
        transfer: Transfer,
        operation: Operation,
        source: Url,
        destination: Url,
        stat: Stat,
        verified: tuple[str, ...],
    ) -> None:
        path = transfer.local(source, destination).file_path
        operation.delivered(transfer.remote(source, destination), path, stat.size or 0, verified)
        await self.caching.keep(transfer, destination, path, stat)

    async def _download(
        self,
        transfer: Transfer,
        operation: Operation,
        destination: Url,
        size: int | None,
        temporary: Temporary | None,
    ) -> tuple[Stat, tuple[str, ...]]:
        durable = self._options.durable
        waiting = None
        while True:
            download = self.caching.downloader(operation, size)(
                operation,
                destination.file_path,
                flush=durable or transfer.upload,  # once a job's output is sent, the sandbox is gone
                resumable=durable,
                pinned=transfer.pinned,
                size=size,
            )
            try:
                return await download.run(temporary.url.file_path if temporary else None), download.verified
            except TransferError as error:
                # To a job's output, a mounted file system is the server, and a full one is waited for.
                if not (error.kind is Kind.NO_SPACE and transfer.upload and self._options.patient):
                    raise
                error.passing = True
                waiting = waiting or Operation(self._coordinator, destination, transfer.result)
                await waiting.recover(error, time.monotonic())
