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
from sluice.batch.rsync.shipment import CHECKS, Shipment
from sluice.batch.rsync.staged_push import StagedPush
from sluice.batch.rsync.trees import UploadTrees
from sluice.batch.steps import Steps
from sluice.bounds import MAX_TREE_DEPTH
from sluice.errors import Kind, TransferError, local_error
from sluice.metadata import Stat, local_stat
from sluice.model import Upload
from sluice.scheduling.coordinator import Coordinator
from sluice.scheduling.job import Job
from sluice.storage.record import Brought, Record
from sluice.tasks import for_each
from sluice.transports.contract import directory_in_the_way, file_in_the_way
from sluice.urls import Url


class Uploads(Planner):
    def __init__(self, coordinator: Coordinator, steps: Steps, files: Files, server: Server) -> None:
        super().__init__(coordinator, steps, files, server)
        self._record = Record(coordinator.options.download_record, server.origin)
        self._directories = Directories(server)
        self._trees = UploadTrees(self, self._directories)
        self._delayed: dict[Ends, list[Parcel]] = {}  # without SFTP, each changed tree goes in one run
        self._bases: dict[Ends, Url | None] = {}  # for such a run

    async def survey(self, errand: Errand) -> None:
        tree = errand.tree
        assert tree
        job = Job(self.coordinator, tree.root, errand.result)
        if self.server.sftp:
            await tree.survey(job, self.files.leftovers)
            return
        try:
            _, stat = await self.server.resolve(job, tree.root)
        except TransferError as error:
            if error.passing:
                raise
            tree.is_new = error.kind is Kind.NOT_FOUND
        else:
            if stat.kind != "directory":
                raise file_in_the_way(tree.root.file_path)
        tree.together = not tree.is_new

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
        """The record only picks a basis. Checksums, taken at both ends, decide what is the same."""
        try:
            if there and there.kind == "directory":
                raise directory_in_the_way()
            is_there = bool(there and there.kind == "file")
            brought, looks_untouched = (
                self._recall(parcel) if self._record and not is_there else (None, False)
            )
        except TransferError as error:
            self.finish(parcel, error)
            return
        way, basis = Way.FRESH, None
        if there and is_there:
            way = Way.COMPARE if there.size == parcel.size else Way.DELTA
        elif brought and brought.name == parcel.far.name and brought.directory != parcel.far.parent.path:
            way, basis = Way.COMPARE if looks_untouched else Way.DELTA, brought.directory
        tree = parcel.errand.tree
        if not (tree and tree.together):
            self.route(parcel, place(parcel, depth, basis), way)
        elif self.server.sftp:
            self.route(
                parcel, place(parcel, min(depth, tree.depth_of(parcel.far)), basis)._replace(staged=True), way
            )
        else:
            self._delay(parcel, tree.depth_of(parcel.far), basis)

    def _delay(self, parcel: Parcel, depth: int, basis: str | None) -> None:
        with_basis, ends = place(parcel, depth, basis), place(parcel, depth)._replace(staged=True)
        self._delayed.setdefault(ends, []).append(parcel)
        if basis and with_basis.far == ends.far:
            self._bases.setdefault(ends, with_basis.basis)

    def _recall(self, parcel: Parcel) -> tuple[Brought | None, bool]:
        path = parcel.path
        status = _status(path)
        brought = self._record.find(path, status)
        return brought, bool(brought and brought.looks_untouched(status))

    def shipment(self, ends: Ends, way: Way, parcels: list[Parcel]) -> Shipment:
        if ends.staged and self.server.sftp:
            return StagedPush(self, ends, way, parcels)
        return Push(self.coordinator, self.server, ends, way, parcels, self.finish)

    async def prepare(self, shipment: Shipment) -> None:
        ensure = functools.partial(self._directories.ensure, shipment.job)
        await ensure(shipment.ends.far)
        if isinstance(shipment, StagedPush):  # rsync makes the directories of its files only in the stage
            await for_each({parcel.far.parent for parcel in shipment.parcels}, ensure)

    def finish(self, parcel: Parcel, outcome: tuple[str, ...] | TransferError) -> None:
        errand = parcel.errand
        if isinstance(errand.request, Upload) and errand.request.keep and outcome is CHECKS:
            keep = functools.partial(self.files.caching.keep, errand, parcel.far, parcel.path, parcel.stat)
            self.steps.add(errand, parcel.far, keep)
        super().finish(parcel, outcome)

    async def conclude(self) -> None:
        for ends, parcels in self._delayed.items():
            basis = self._bases.get(ends)  # rsync would give a copy of an equal basis its final name at once
            self.ship(ends._replace(basis=basis), Way.DELTA if basis else Way.COMPARE, parcels)
        await self.steps.wait()
        await self._trees.finish()


def _status(path: str) -> os.stat_result:
    try:
        return os.stat(path)
    except OSError as error:
        raise local_error(error, path) from None
