"""Gives the staged files of each changed tree their final names together, or leaves the tree as it was."""

import asyncio
import contextlib
import functools

from sluice.batch.files import LEFT_AS_IT_WAS, Files, Staged
from sluice.batch.work_queue import WorkQueue
from sluice.errors import Kind, TransferError, as_transfer_error, stopped_by
from sluice.file_transfer.coordinator import Coordinator
from sluice.file_transfer.operation import Operation
from sluice.file_transfer.temporary import CLEAN_UP_SECONDS
from sluice.hosts.backoff import GaveUp
from sluice.tasks import for_each, with_grace
from sluice.transports.contract import Transport, directory_in_the_way
from sluice.urls import Url

_GRACE_SECONDS = 20.0  # for renames that have begun when the batch is stopped


class Publisher:
    def __init__(self, coordinator: Coordinator, queue: WorkQueue, files: Files) -> None:
        self._coordinator = coordinator
        self._queue = queue
        self._files = files

    async def publish(self) -> None:
        """Once every file of the batch has arrived or failed."""
        for staged in self._files.staged.values():
            first = next(iter(staged.values()))
            self._queue.add(first.transfer, first.destination, functools.partial(self._publish, staged))
        await self._queue.wait()
        self._coordinator.progress.bytes_staged = 0

    async def close(self) -> None:
        """Remove what a stopped batch has staged. A later upload sweeps away what this misses."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(CLEAN_UP_SECONDS):
                for staged in self._files.staged.values():
                    await self._discard(staged)

    async def _publish(self, staged: dict[Url, Staged]) -> None:
        transfer = next(iter(staged.values())).transfer
        if not transfer.spoiled_by:
            await self._check_for_obstacles(staged)
        if cause := transfer.spoiled_by:
            for file in staged.values():
                file.transfer.fail(stopped_by(cause, LEFT_AS_IT_WAS))
                file.transfer.note(LEFT_AS_IT_WAS)
        else:
            await with_grace(for_each([*staged], functools.partial(self._rename, staged)), _GRACE_SECONDS)
        await self._discard(staged)

    async def _check_for_obstacles(self, staged: dict[Url, Staged]) -> None:
        """A rename that is bound to fail must not be found out after others have been made."""
        directories: dict[Url, dict[str, Staged]] = {}
        for file in staged.values():
            directories.setdefault(file.destination.parent, {})[file.destination.name] = file

        async def check(directory: Url) -> None:
            files = directories[directory]
            operation = self._operation(next(iter(files.values()))).retrying_only_outages()
            with contextlib.suppress(TransferError):  # one may be allowed to write where one may not look
                for name, stat in await operation.call(Transport.list, directory, False):
                    if stat.kind == "directory" and (file := files.get(name)):
                        file.transfer.fail(directory_in_the_way(), file.destination)

        await for_each(directories, check, at_once=32)

    async def _rename(self, staged: dict[Url, Staged], temporary: Url) -> None:
        file = staged[temporary]
        try:
            if await self._is_renamed(file):
                del staged[temporary]
                await self._files.published(file)
            else:
                await self._files.send_again(file)
        except Exception as error:
            file.transfer.fail(as_transfer_error(error), file.destination)

    async def _is_renamed(self, file: Staged) -> bool:
        try:
            return await file.temporary.publish(self._operation(file))
        except TransferError as error:
            if error.kind is not Kind.CHANGED or isinstance(error, GaveUp):
                raise
            return False

    async def _discard(self, staged: dict[Url, Staged]) -> None:
        """A file with a journal stays, so that the next run need not send it again."""

        async def remove(file: Staged) -> None:
            try:
                async with asyncio.timeout(CLEAN_UP_SECONDS):
                    await self._operation(file).without_retries().call(Transport.remove, file.temporary.url)
            except TransferError as error:
                if error.kind is not Kind.NOT_FOUND:
                    raise
            del staged[file.temporary.url]

        with contextlib.suppress(TransferError, TimeoutError):
            await for_each(
                [file for file in staged.values() if not file.temporary.journal], remove, at_once=64
            )
        staged.clear()

    def _operation(self, file: Staged) -> Operation:
        return Operation(self._coordinator, file.destination, file.transfer.result)
