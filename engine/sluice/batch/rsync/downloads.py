"""Routes downloads by what this machine has already."""

import functools
import os
import stat as modes

from sluice.batch.errand import Errand
from sluice.batch.files import Files
from sluice.batch.rsync.piles import Ends, Parcel, Way, place
from sluice.batch.rsync.planner import Planner
from sluice.batch.rsync.pull import Pull
from sluice.batch.rsync.server import Server
from sluice.batch.rsync.shipment import Shipment
from sluice.batch.rsync.trees import DownloadTrees
from sluice.batch.steps import Steps
from sluice.errors import Kind, TransferError
from sluice.metadata import Stat
from sluice.scheduling.coordinator import Coordinator
from sluice.scheduling.job import Job
from sluice.storage.record import Recorder
from sluice.storage.stage import sweep_stages
from sluice.tasks import in_thread

_UNKNOWN = Stat("file")
_MOSTLY_FILES = 8  # among so many requests; a directory costs more to try than to ask about


class Downloads(Planner):
    def __init__(self, coordinator: Coordinator, steps: Steps, files: Files, server: Server) -> None:
        super().__init__(coordinator, steps, files, server)
        options = coordinator.options
        record = None if options.dry_run else options.download_record
        self._recorder = Recorder(record) if record else None
        self._trees = DownloadTrees(self)
        self._swept: set[str] = set()

    def request(self, errand: Errand) -> None:
        """Requests for neighbours share one question to the server, and then runs."""
        parcel = self.hold(errand, errand.source, errand.destination, _UNKNOWN)
        parcel.name = errand.source.name
        self.route(parcel, Ends("", errand.source.parent), Way.LOOK)

    async def look(self, ends: Ends, parcels: list[Parcel]) -> None:
        job = Job(self.coordinator, ends.far, parcels[0].errand.result)
        if len(parcels) >= _MOSTLY_FILES and self.suits_sftp(len(parcels)):
            parcels = [parcel for parcel in parcels if not self._starts_unseen(parcel)]
        names = [parcel.name for parcel in parcels if parcel.name not in ("", ".", "..", "~")]
        found = await self.server.look(job, ends.far, names) if names else {}
        for parcel in parcels:
            stat = found.get(parcel.name)
            if stat and stat.kind == "file" and "/" not in (parcel.far.path[-1], parcel.path[-1]):
                self._take(parcel, stat)
            else:
                self.step([parcel], self.listing(functools.partial(self._examine, parcel, stat)), urgent=True)

    def _starts_unseen(self, parcel: Parcel) -> bool:
        """A file that is not here yet would go by SFTP whatever its size, so there is no need to ask."""
        if parcel.path.endswith("/") or _lstat(parcel.path):
            return False
        self.step([parcel], functools.partial(self._fetch_unseen, parcel))
        return True

    async def _fetch_unseen(self, parcel: Parcel) -> None:
        stat = await self.files.move(parcel.errand, parcel.far, parcel.near, None)
        if stat.kind == "directory":
            self.files.announce(None)
            await self.listing(functools.partial(self._examine, parcel, None))()
        else:
            parcel.learn(stat)
            self.arrived(parcel)
            self.release(parcel)

    async def _examine(self, parcel: Parcel, stat: Stat | None) -> None:
        errand = parcel.errand
        if not stat or stat.kind != "directory":
            job = Job(self.coordinator, parcel.far, errand.result)
            parcel.far, stat = await self.server.resolve(job, parcel.far)
        if stat.kind == "directory":
            self.coordinator.tally.files_total -= 1
            await self._trees.start(errand, stat)
            self.release(parcel)
        else:
            self._take(parcel, stat)

    def _take(self, parcel: Parcel, stat: Stat) -> None:
        if stat.kind != "file":
            raise TransferError(Kind.INVALID, "it is not a regular file")
        if parcel.near.path.endswith("/"):
            raise TransferError(Kind.INVALID, f"{parcel.far} is a file, but {parcel.near} names a directory")
        parcel.learn(stat)
        self.coordinator.tally.bytes_total += parcel.size
        self.add(parcel, 0, is_new=False)

    def add(self, parcel: Parcel, depth: int, is_new: bool) -> None:
        way, path = Way.FRESH, parcel.path
        if not is_new and (there := _lstat(path)):
            if modes.S_ISREG(there.st_mode):
                way = Way.COMPARE if there.st_size == parcel.size else Way.DELTA
            elif not modes.S_ISLNK(there.st_mode):
                what = "a directory" if modes.S_ISDIR(there.st_mode) else "not a regular file"
                self.finish(
                    parcel, TransferError(Kind.INVALID, f"the source is a file, but {path} is {what}")
                )
                return
        self.route(parcel, place(parcel, depth), way)

    def shipment(self, ends: Ends, way: Way, parcels: list[Parcel]) -> Shipment:
        return Pull(self.coordinator, self.server, ends, way, parcels, self.finish)

    async def prepare(self, shipment: Shipment) -> None:
        if (directory := shipment.ends.near) not in self._swept:
            self._swept.add(directory)
            sweep_stages(directory)

    def arrived(self, parcel: Parcel) -> None:
        if self._recorder:
            self._recorder.add(parcel.far, parcel.stat, parcel.path)

    async def conclude(self) -> None:
        await self._trees.finish()
        if self._recorder:
            await in_thread(self._recorder.save)


def _lstat(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:  # whatever stands in the way is reported when the file is written
        return None
