"""Gives the staged files of each changed tree their final names together, or leaves the tree as it was."""

import asyncio
import contextlib
import functools

from sluice.batch.mover import LEFT_AS_IT_WAS, Mover, Staged
from sluice.batch.transfer import File
from sluice.batch.work_queue import WorkQueue
from sluice.errors import Kind, TransferError, as_transfer_error, stopped_by
from sluice.file_transfer.leftovers import Leftovers
from sluice.file_transfer.operation import CLEAN_UP_SECONDS, briefly
from sluice.hosts.backoff import GaveUp
from sluice.metadata import FileKind
from sluice.tasks import for_each, with_grace
from sluice.transports.contract import FEW_ENTRIES, Transport, directory_in_the_way
from sluice.urls import Url

_GRACE_SECONDS = 20.0  # for renames that have begun when the batch is stopped
_FEW_FILES = 32  # so many are looked up by name
_MANY_FILES = 500  # with so many, a look at each would cost a server more than a listing does
_ENTRIES_A_FILE = 4  # a listing of so many costs about as much as a look at one name


class Publisher:
    def __init__(self, queue: WorkQueue, mover: Mover) -> None:
        self._queue = queue
        self._mover = mover

    async def publish(self) -> None:
        """Once every file of the batch has arrived or failed."""
        for staged in self._mover.staged.values():
            first = next(iter(staged))
            self._queue.add(first.transfer, first.destination, self._publish, staged)
        await self._queue.wait()
        # Before directories get their times, and modes that may close them.
        await self._mover.leftovers.sweep(lambda: True in self._queue.stopped)

    async def close(self) -> None:
        """Remove what a stopped batch has staged."""
        leftovers, trees = self._mover.leftovers, self._mover.staged.values()
        await briefly(for_each(trees, lambda staged: _discard(staged, leftovers)))
        await leftovers.remove_markers()

    async def _publish(self, staged: dict[File, Staged]) -> None:
        transfer = next(iter(staged)).transfer
        if not transfer.spoiled_by:
            await _check_for_obstacles(staged, self._mover.leftovers)
        if cause := transfer.spoiled_by:
            for file in staged:
                file.transfer.fail(stopped_by(cause, LEFT_AS_IT_WAS))
                file.transfer.result.note(LEFT_AS_IT_WAS)
                file.counter.arrived(0)
        else:
            await with_grace(for_each([*staged], functools.partial(self._commit, staged)), _GRACE_SECONDS)
        await _discard(staged, self._mover.leftovers)

    async def _commit(self, staged: dict[File, Staged], file: File) -> None:
        file.counter.arrived(0)
        try:
            if await _is_committed(file, staged[file]):
                self._mover.delivered(file, staged.pop(file).moved)
            else:  # its temporary name is gone or its rename refused, and the others are being published
                await self._mover.send(file, stage=False)
        except Exception as error:
            file.transfer.fail(as_transfer_error(error), file.destination)


async def _is_committed(file: File, staged: Staged) -> bool:
    try:
        await staged.upload.commit(file.transfer.operation(file.destination))
    except TransferError as error:
        if isinstance(error, GaveUp):
            raise
        return False
    return True


async def _check_for_obstacles(staged: dict[File, Staged], leftovers: Leftovers) -> None:
    """A rename that is bound to fail must not be found out after others have been made."""
    directories: dict[Url, dict[str, File]] = {}
    for file in staged:
        if not leftovers.knows_as_new(file.destination.parent):
            directories.setdefault(file.destination.parent, {})[file.destination.name] = file

    def see(file: File, kind: FileKind | None) -> None:
        moved, upload = staged[file]
        if kind == "directory":
            file.transfer.fail(directory_in_the_way(), file.destination)
        elif kind == "file":
            staged[file] = Staged(moved, upload._replace(session=upload.session._replace(replaces=True)))

    async def check(directory: Url) -> None:
        files = directories[directory]
        operation = next(iter(files.values())).transfer.operation(directory).optional()

        async def look(file: File) -> None:
            see(file, await operation.call(Transport.kind_of, file.destination))

        with contextlib.suppress(TransferError):  # one may be allowed to write where one may not look
            if len(staged) > _FEW_FILES and len(files) > 1:
                most, spare_server = FEW_ENTRIES + _ENTRIES_A_FILE * len(files), len(staged) < _MANY_FILES
                listing, is_whole = await operation.call(Transport.glance, directory, most, spare_server)
                for name, stat in listing:
                    if file := files.pop(name, None):
                        see(file, stat.kind)
                if is_whole:
                    return
            await for_each(files.values(), look)

    await for_each(directories, check, at_once=32)


async def _discard(staged: dict[File, Staged], leftovers: Leftovers) -> None:
    """A file with a journal stays, so that the next run need not send it again."""

    async def abort(file: File) -> None:
        operation = file.transfer.operation(file.destination).without_retries()
        try:
            async with asyncio.timeout(CLEAN_UP_SECONDS):
                await operation.call(Transport.abort, staged[file].upload.session)
        except TransferError as error:
            if error.kind is not Kind.NOT_FOUND:
                raise
        del staged[file]

    try:
        with contextlib.suppress(TransferError, TimeoutError):
            await for_each([file for file in staged if not staged[file].upload.journal], abort, at_once=64)
    finally:
        for _, upload in staged.values():
            leftovers.left_behind(upload.session.target)
    staged.clear()
