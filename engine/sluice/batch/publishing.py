"""Gives the staged files of each changed tree their final names together, or leaves the tree as it was."""

import asyncio
import contextlib
import functools

from sluice.batch.mover import LEFT_AS_IT_WAS, Mover, Staged
from sluice.batch.transfer import File
from sluice.batch.work_queue import WorkQueue
from sluice.errors import Kind, TransferError, as_transfer_error, stopped_by
from sluice.file_transfer.operation import CLEAN_UP_SECONDS, briefly
from sluice.hosts.backoff import GaveUp
from sluice.tasks import for_each, with_grace
from sluice.transports.contract import Transport, directory_in_the_way
from sluice.urls import Url

_GRACE_SECONDS = 20.0  # for renames that have begun when the batch is stopped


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

    async def close(self) -> None:
        """Remove what a stopped batch has staged."""
        await briefly(for_each(self._mover.staged.values(), _discard))

    async def _publish(self, staged: dict[File, Staged]) -> None:
        transfer = next(iter(staged)).transfer
        if not transfer.spoiled_by:
            await _check_for_obstacles(staged)
        if cause := transfer.spoiled_by:
            for file in staged:
                file.transfer.fail(stopped_by(cause, LEFT_AS_IT_WAS))
                file.transfer.result.note(LEFT_AS_IT_WAS)
                file.counter.arrived(0)
        else:
            await with_grace(for_each([*staged], functools.partial(self._commit, staged)), _GRACE_SECONDS)
        await _discard(staged)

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


async def _check_for_obstacles(staged: dict[File, Staged]) -> None:
    """A rename that is bound to fail must not be found out after others have been made."""
    directories: dict[Url, dict[str, File]] = {}
    for file in staged:
        directories.setdefault(file.destination.parent, {})[file.destination.name] = file

    async def check(directory: Url) -> None:
        files = directories[directory]
        operation = next(iter(files.values())).transfer.operation(directory).optional()
        with contextlib.suppress(TransferError):  # one may be allowed to write where one may not look
            for name, stat in await operation.call(Transport.list, directory, False):
                if stat.kind == "directory" and (file := files.get(name)):
                    file.transfer.fail(directory_in_the_way(), file.destination)

    await for_each(directories, check, at_once=32)


async def _discard(staged: dict[File, Staged]) -> None:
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

    with contextlib.suppress(TransferError, TimeoutError):
        await for_each([file for file in staged if not staged[file].upload.journal], abort, at_once=64)
    staged.clear()
