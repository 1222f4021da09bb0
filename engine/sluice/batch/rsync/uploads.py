"""Routes uploads by what the server has already, at the destination or where the job's input came from."""

import asyncio
import functools
import os
from collections.abc import Awaitable, Callable

from sluice.batch.errand import Errand
from sluice.batch.rsync.piles import Ends, Parcel, Way
from sluice.batch.rsync.planner import Planner, place
from sluice.batch.rsync.push import Push
from sluice.batch.rsync.shipment import CHECKS
from sluice.bounds import MAX_TREE_DEPTH
from sluice.errors import Kind, TransferError, local_error
from sluice.metadata import Stat, local_stat
from sluice.scheduling.job import Job
from sluice.storage.record import Brought, Record
from sluice.transports.contract import Transport
from sluice.urls import Url

_ANY_DIRECTORY = Stat("directory")


class Uploads(Planner):
    shipment = Push
    walk: Callable[[Errand, Stat], Awaitable[None]]
    record: Record

    @functools.cached_property
    def unmade(self) -> dict[Url, Stat]:
        """Without SFTP, directories wait to be made many at a time."""
        return {}

    @functools.cached_property
    def _made(self) -> set[Url]:
        return set()

    @functools.cached_property
    def _making(self) -> asyncio.Lock:
        return asyncio.Lock()

    def request(self, errand: Errand) -> None:
        source, destination = errand.source, errand.destination
        stat = local_stat(_status(source.file_path))
        if stat.kind == "directory":
            self.coordinator.tally.files_total -= 1
            self.steps.add(errand, destination, self.listing(functools.partial(self.walk, errand, stat)))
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
            brought, unchanged = self._recall(parcel) if self.record else (None, False)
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
        elif brought and brought.name == parcel.far.name:
            self.route(parcel, place(parcel, depth, brought.directory), Way.COPY if unchanged else Way.DELTA)
        else:
            self.route(parcel, place(parcel, depth), Way.FRESH)

    def _recall(self, parcel: Parcel) -> tuple[Brought | None, bool]:
        path = parcel.near.file_path
        status = _status(path)
        brought = self.record.find(path, status)
        return brought, bool(brought and brought.is_still(status))

    async def prepare(self, ends: Ends, job: Job) -> None:
        """rsync makes only the last of a destination's missing directories."""
        if not self.server.sftp:
            if ends.far not in self._made:
                self.unmade.setdefault(ends.far, _ANY_DIRECTORY)
            await self.make_directories(job)
        elif ends.far not in self._made:
            await job.call(Transport.make_directory, ends.far, 0o777)
        self._made.add(ends.far)

    def has_made(self, directory: Url) -> None:
        self._made.add(directory)

    async def make_directories(self, job: Job) -> None:
        """What is there is left as it is, and so a link to a directory is not replaced."""
        async with self._making:
            wanted = [*self.unmade.items()]
            await self.server.shape(job, wanted, ("--ignore-existing",))
            for url, _ in wanted:
                del self.unmade[url]


def _status(path: str) -> os.stat_result:
    try:
        return os.stat(path)
    except OSError as error:
        raise local_error(error, path) from None
