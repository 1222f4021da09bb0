"""Routes downloads by what this machine has already."""

import functools
import os
import stat as modes

from sluice.batch.files import Files
from sluice.batch.transfer import Transfer
from sluice.batch.work_queue import WorkQueue
from sluice.delta.group_transfer import GroupTransfer
from sluice.delta.groups import PlannedFile, Roots, Strategy, place
from sluice.delta.planner import Planner
from sluice.delta.pull import Pull
from sluice.delta.record import RecordWriter
from sluice.delta.server import Server
from sluice.delta.stage import sweep_stages
from sluice.delta.trees import DownloadTrees
from sluice.errors import Kind, TransferError
from sluice.file_transfer.coordinator import Coordinator
from sluice.file_transfer.operation import Operation
from sluice.metadata import Stat
from sluice.tasks import in_thread

_UNKNOWN = Stat("file")
_MOSTLY_FILES = 8  # among so many requests; a directory costs more to try than to ask about


class Downloads(Planner):
    def __init__(self, coordinator: Coordinator, queue: WorkQueue, mover: Files, server: Server) -> None:
        super().__init__(coordinator, queue, mover, server)
        options = coordinator.options
        record = None if options.dry_run else options.download_record
        self._recorder = RecordWriter(record) if record else None
        self._trees = DownloadTrees(self)
        self._swept: set[str] = set()

    def request(self, transfer: Transfer) -> None:
        """Requests for neighbours share one question to the server, and then runs."""
        file = self.hold(transfer, transfer.source, transfer.destination, _UNKNOWN)
        file.name = transfer.source.name
        self.route(file, Roots("", transfer.source.parent), Strategy.LOOK)

    async def look(self, roots: Roots, files: list[PlannedFile]) -> None:
        operation = Operation(self.coordinator, roots.remote, files[0].transfer.result)
        if len(files) >= _MOSTLY_FILES and self.suits_sftp(len(files)):
            files = [file for file in files if not self._starts_unseen(file)]
        names = [file.name for file in files if file.name not in ("", ".", "..", "~")]
        found = await self.server.look(operation, roots.remote, names) if names else {}
        for file in files:
            stat = found.get(file.name)
            if stat and stat.kind == "file" and "/" not in (file.remote.path[-1], file.path[-1]):
                self._take(file, stat)
            else:
                self.step([file], self.listing(functools.partial(self._examine, file, stat)), urgent=True)

    def _starts_unseen(self, file: PlannedFile) -> bool:
        """A file that is not here yet would go by SFTP whatever its size, so there is no need to ask."""
        if file.path.endswith("/") or _lstat(file.path):
            return False
        self.step([file], functools.partial(self._fetch_unseen, file))
        return True

    async def _fetch_unseen(self, file: PlannedFile) -> None:
        stat = await self.mover.move(file.transfer, file.remote, file.local, None)
        if stat.kind == "directory":
            self.mover.announce(None)
            await self.listing(functools.partial(self._examine, file, None))()
        else:
            file.learn(stat)
            self.arrived(file)
            self.release(file)

    async def _examine(self, file: PlannedFile, stat: Stat | None) -> None:
        transfer = file.transfer
        if not stat or stat.kind != "directory":
            operation = Operation(self.coordinator, file.remote, transfer.result)
            file.remote, stat = await self.server.resolve(operation, file.remote)
        if stat.kind == "directory":
            self.coordinator.progress.files_total -= 1
            await self._trees.start(transfer, stat)
            self.release(file)
        else:
            self._take(file, stat)

    def _take(self, file: PlannedFile, stat: Stat) -> None:
        if stat.kind != "file":
            raise TransferError(Kind.INVALID, "it is not a regular file")
        if file.local.path.endswith("/"):
            raise TransferError(Kind.INVALID, f"{file.remote} is a file, but {file.local} names a directory")
        file.learn(stat)
        self.coordinator.progress.bytes_total += file.size
        self.add(file, 0, is_new=False)

    def add(self, file: PlannedFile, depth: int, is_new: bool) -> None:
        strategy, path = Strategy.FRESH, file.path
        if not is_new and (there := _lstat(path)):
            if modes.S_ISREG(there.st_mode):
                strategy = Strategy.COMPARE if there.st_size == file.size else Strategy.DELTA
            elif not modes.S_ISLNK(there.st_mode):
                what = "a directory" if modes.S_ISDIR(there.st_mode) else "not a regular file"
                self.finish(file, TransferError(Kind.INVALID, f"the source is a file, but {path} is {what}"))
                return
        self.route(file, place(file, depth), strategy)

    def sending(self, roots: Roots, strategy: Strategy, files: list[PlannedFile]) -> GroupTransfer:
        return Pull(self.coordinator, self.server, roots, strategy, files, self.finish)

    async def prepare(self, sending: GroupTransfer) -> None:
        if (directory := sending.roots.local) not in self._swept:
            self._swept.add(directory)
            sweep_stages(directory)

    def arrived(self, file: PlannedFile) -> None:
        if self._recorder:
            self._recorder.add(file.remote, file.stat, file.path)

    async def conclude(self) -> None:
        await self._trees.finish()
        if self._recorder:
            await in_thread(self._recorder.save)


def _lstat(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:  # whatever stands in the way is reported when the file is written
        return None
