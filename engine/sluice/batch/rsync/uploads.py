"""Routes uploads by what the server has already, at the destination or where the job's input came from."""

import functools
import os

from sluice.batch.errand import Errand
from sluice.batch.files import Files
from sluice.batch.rsync.directories import Directories
from sluice.batch.rsync.piles import Ends, Parcel, Way, place
from sluice.batch.rsync.planner import Planner
from sluice.batch.rsync.push import Push
from sluice.batch.rsync.server import Server
from sluice.batch.rsync.shipment import CHECKS
from sluice.batch.rsync.trees import UploadTrees
from sluice.batch.steps import Steps
from sluice.bounds import MAX_TREE_DEPTH
from sluice.errors import Kind, TransferError, local_error
from sluice.metadata import Stat, local_stat
from sluice.model import Upload
from sluice.scheduling.coordinator import Coordinator
from sluice.scheduling.job import Job
from sluice.storage.record import Brought, Record


class Uploads(Planner):
    shipment = Push

    def __init__(self, coordinator: Coordinator, steps: Steps, files: Files, server: Server) -> None:
        super().__init__(coordinator, steps, files, server)
        self._record = Record(coordinator.options.download_record, server.origin)
        self._directories = Directories(server)
        self._trees = UploadTrees(self, self._directories)

    def request(self, errand: Errand) -> None:
        source, destination = errand.source, errand.destination
        stat = local_stat(_status(source.file_path))
        if stat.kind == "directory":
            self.coordinator.tally.files_total -= 1
            self.steps.add(
                errand, destination, self.listing(functools.partial(self._trees.start, errand, stat))
            )
        elif destination.path.endswith("/"):
            raise TransferError(Kind.INVALID, f"{source} is a file, but {destination} names a directory")
        elif stat.kind != "file":
            raise TransferError(Kind.INVALID, "it is not a regular file")
        else:
            self.coordinator.tally.bytes_total += stat.size or 0
            self.add(self.hold(errand, destination, source, stat), MAX_TREE_DEPTH, is_new=False)

    def add(self, parcel: Parcel, depth: int, is_new: bool) -> None:
        if is_new:
            self._route(parcel, depth, None)
        else:
            self.route(parcel, place(parcel, depth), Way.LOOK)

    async def look(self, ends: Ends, parcels: list[Parcel]) -> None:
        job = Job(self.coordinator, ends.far, parcels[0].errand.result)
        try:
            found = await self.server.look(job, ends.far, [parcel.name for parcel in parcels])
        except TransferError as error:
            if error.passing or self.server.sftp:
                raise
            found = {parcel.name: Stat("file", parcel.size) for parcel in parcels}  # the key may only write
        for parcel in parcels:
            self._route(parcel, parcel.name.count("/"), found.get(parcel.name))

    def _route(self, parcel: Parcel, depth: int, there: Stat | None) -> None:
        try:
            if there and there.kind == "directory":
                raise TransferError(Kind.INVALID, "a directory on the server has this file's name")
            brought, unchanged = self._recall(parcel) if self._record else (None, False)
        except TransferError as error:
            self.finish(parcel, error)
            return
        if there and there.kind == "file":
            same = brought and unchanged and brought.is_still_at(parcel.far, there)
            if not (same and there.mode == parcel.stat.mode):
                self.route(
                    parcel, place(parcel, depth), Way.COMPARE if there.size == parcel.size else Way.DELTA
                )
            elif self.claim(parcel):
                self.finish(parcel, CHECKS)
        elif brought and brought.name == parcel.far.name and brought.directory != parcel.far.parent.path:
            self.route(parcel, place(parcel, depth, brought.directory), Way.COPY if unchanged else Way.DELTA)
        else:
            self.route(parcel, place(parcel, depth), Way.FRESH)

    def _recall(self, parcel: Parcel) -> tuple[Brought | None, bool]:
        path = parcel.path
        status = _status(path)
        brought = self._record.find(path, status)
        return brought, bool(brought and brought.is_still(status))

    async def prepare(self, ends: Ends, job: Job) -> None:
        await self._directories.ensure(job, ends.far)

    def finish(self, parcel: Parcel, outcome: tuple[str, ...] | TransferError) -> None:
        errand = parcel.errand
        if isinstance(errand.request, Upload) and errand.request.keep and outcome is CHECKS:
            keep = functools.partial(self.files.caching.keep, errand, parcel.far, parcel.path, parcel.stat)
            self.steps.add(errand, parcel.far, keep)
        super().finish(parcel, outcome)

    async def conclude(self) -> None:
        await self._trees.finish()


def _status(path: str) -> os.stat_result:
    try:
        return os.stat(path)
    except OSError as error:
        raise local_error(error, path) from None
