"""Routes uploads by what the server has already, at the destination or where the job's input came from."""

import functools
import os

from sluice.batch.files import Files
from sluice.batch.transfer import Transfer
from sluice.batch.work_queue import WorkQueue
from sluice.bounds import MAX_TREE_DEPTH
from sluice.delta.directories import Directories
from sluice.delta.group_transfer import CHECKS, GroupTransfer
from sluice.delta.groups import PlannedFile, Roots, Strategy, place
from sluice.delta.planner import Planner
from sluice.delta.push import Push
from sluice.delta.record import DownloadRecord, RecordedFile
from sluice.delta.server import Server
from sluice.delta.staged_push import StagedPush
from sluice.delta.trees import UploadTrees
from sluice.errors import Kind, TransferError, local_error
from sluice.file_transfer.coordinator import Coordinator
from sluice.file_transfer.operation import Operation
from sluice.metadata import Stat, local_stat
from sluice.model import Upload
from sluice.tasks import for_each
from sluice.transports.contract import directory_in_the_way, file_in_the_way
from sluice.urls import Url


class Uploads(Planner):
    def __init__(self, coordinator: Coordinator, queue: WorkQueue, mover: Files, server: Server) -> None:
        super().__init__(coordinator, queue, mover, server)
        self._record = DownloadRecord(coordinator.options.download_record, server.origin)
        self._directories = Directories(server)
        self._trees = UploadTrees(self, self._directories)
        self._delayed: dict[Roots, list[PlannedFile]] = {}  # without SFTP, each changed tree goes in one run
        self._bases: dict[Roots, Url | None] = {}  # for such a run

    async def survey(self, transfer: Transfer) -> None:
        tree = transfer.tree
        assert tree
        operation = Operation(self.coordinator, tree.root, transfer.result)
        if self.server.sftp:
            await tree.survey(operation, self.mover.leftovers)
            return
        try:
            _, stat = await self.server.resolve(operation, tree.root)
        except TransferError as error:
            if error.passing:
                raise
            tree.is_new = error.kind is Kind.NOT_FOUND
        else:
            if stat.kind != "directory":
                raise file_in_the_way(tree.root.file_path)
        tree.together = not tree.is_new

    def request(self, transfer: Transfer) -> None:
        source, destination = transfer.source, transfer.destination
        stat = local_stat(_status(source.file_path))
        if stat.kind == "directory":
            self.coordinator.progress.files_total -= 1
            self.queue.add(
                transfer, destination, self.listing(functools.partial(self._trees.start, transfer, stat))
            )
        elif destination.path.endswith("/"):
            raise TransferError(Kind.INVALID, f"{source} is a file, but {destination} names a directory")
        elif stat.kind != "file":
            raise TransferError(Kind.INVALID, "it is not a regular file")
        else:
            self.coordinator.progress.bytes_total += stat.size or 0
            self.add(self.hold(transfer, destination, source, stat), MAX_TREE_DEPTH, is_new=False)

    def add(self, file: PlannedFile, depth: int, is_new: bool) -> None:
        if is_new:
            self._route(file, depth, None)
        else:
            self.route(file, place(file, depth), Strategy.LOOK)

    async def look(self, roots: Roots, files: list[PlannedFile]) -> None:
        operation = Operation(self.coordinator, roots.remote, files[0].transfer.result)
        try:
            found = await self.server.look(operation, roots.remote, [file.name for file in files])
        except TransferError as error:
            if error.passing or self.server.sftp:
                raise
            found = {file.name: Stat("file", file.size) for file in files}  # the key may only write
        for file in files:
            self._route(file, file.name.count("/"), found.get(file.name))

    def _route(self, file: PlannedFile, depth: int, there: Stat | None) -> None:
        """The record only picks a basis. Checksums, taken at both ends, decide what is the same."""
        try:
            if there and there.kind == "directory":
                raise directory_in_the_way()
            is_there = bool(there and there.kind == "file")
            recorded, looks_untouched = self._recall(file) if self._record and not is_there else (None, False)
        except TransferError as error:
            self.finish(file, error)
            return
        strategy, basis = Strategy.FRESH, None
        if there and is_there:
            strategy = Strategy.COMPARE if there.size == file.size else Strategy.DELTA
        elif recorded and recorded.name == file.remote.name and recorded.directory != file.remote.parent.path:
            strategy, basis = Strategy.COMPARE if looks_untouched else Strategy.DELTA, recorded.directory
        tree = file.transfer.tree
        if not (tree and tree.together):
            self.route(file, place(file, depth, basis), strategy)
        elif self.server.sftp:
            self.route(
                file,
                place(file, min(depth, tree.depth_of(file.remote)), basis)._replace(staged=True),
                strategy,
            )
        else:
            self._delay(file, tree.depth_of(file.remote), basis)

    def _delay(self, file: PlannedFile, depth: int, basis: str | None) -> None:
        with_basis, roots = place(file, depth, basis), place(file, depth)._replace(staged=True)
        self._delayed.setdefault(roots, []).append(file)
        if basis and with_basis.remote == roots.remote:
            self._bases.setdefault(roots, with_basis.basis)

    def _recall(self, file: PlannedFile) -> tuple[RecordedFile | None, bool]:
        path = file.path
        status = _status(path)
        recorded = self._record.find(path, status)
        return recorded, bool(recorded and recorded.looks_untouched(status))

    def sending(self, roots: Roots, strategy: Strategy, files: list[PlannedFile]) -> GroupTransfer:
        if roots.staged and self.server.sftp:
            return StagedPush(self, roots, strategy, files)
        return Push(self.coordinator, self.server, roots, strategy, files, self.finish)

    async def prepare(self, sending: GroupTransfer) -> None:
        ensure = functools.partial(self._directories.ensure, sending.operation)
        await ensure(sending.roots.remote)
        if isinstance(sending, StagedPush):  # rsync makes the directories of its files only in the stage
            await for_each({file.remote.parent for file in sending.files}, ensure)

    def finish(self, file: PlannedFile, outcome: tuple[str, ...] | TransferError) -> None:
        transfer = file.transfer
        if isinstance(transfer.request, Upload) and transfer.request.keep and outcome is CHECKS:
            keep = functools.partial(self.mover.caching.keep, transfer, file.remote, file.path, file.stat)
            self.queue.add(transfer, file.remote, keep)
        super().finish(file, outcome)

    async def conclude(self) -> None:
        for roots, files in self._delayed.items():
            basis = self._bases.get(roots)  # rsync would give a copy of an equal basis its final name at once
            self.send(roots._replace(basis=basis), Strategy.DELTA if basis else Strategy.COMPARE, files)
        await self.queue.wait()
        await self._trees.finish()


def _status(path: str) -> os.stat_result:
    try:
        return os.stat(path)
    except OSError as error:
        raise local_error(error, path) from None
