"""A batch's `rsyncssh` requests. They start together, once it is known what their server offers."""

import functools
import time
from collections.abc import Awaitable, Callable

from sluice.batch.files import Files
from sluice.batch.transfer import Transfer
from sluice.batch.uploaded_tree import UploadedTree
from sluice.batch.work_queue import WorkQueue
from sluice.delta.downloads import Downloads
from sluice.delta.planner import Planner
from sluice.delta.server import Server
from sluice.delta.uploads import Uploads
from sluice.errors import TransferError, as_transfer_error
from sluice.file_transfer.coordinator import Coordinator
from sluice.file_transfer.operation import Operation
from sluice.tasks import for_each
from sluice.urls import Origin, Url

Begin = Callable[[Transfer], Awaitable[None]]


class RsyncRequests:
    def __init__(self, coordinator: Coordinator, queue: WorkQueue, mover: Files, by_sftp: Begin) -> None:
        self._coordinator = coordinator
        self._queue = queue
        self._files = mover
        self._by_sftp = by_sftp
        self._waiting: dict[tuple[Origin, bool], list[Transfer]] = {}
        self._planners: list[Planner] = []

    def add(self, transfer: Transfer, remote: Url) -> None:
        """All of a batch's requests must be added before its steps run."""
        waiting = self._waiting.setdefault((remote.origin, transfer.upload), [])
        if not waiting:
            self._queue.add(transfer, remote, functools.partial(self._begin, remote, waiting))
        waiting.append(transfer)
        transfer.pending += 1

    async def _begin(self, remote: Url, transfers: list[Transfer]) -> None:
        began = time.time()
        try:
            server = await Server.meet(Operation(self._coordinator, remote, transfers[0].result))
        except Exception as error:
            failure = as_transfer_error(error)
            for transfer in transfers:
                self._queue.fail(transfer, failure, _remote(transfer))
            return
        for transfer in transfers:
            transfer.result.started = began
        if server.lacking:
            for transfer in transfers:
                transfer.note(f"{server.lacking} has no rsync, so whole files go by SFTP")
                self._queue.add(transfer, _remote(transfer), functools.partial(self._by_sftp, transfer))
                transfer.pending -= 1
        else:
            kind = Uploads if transfers[0].upload else Downloads
            self._planners.append(planner := kind(self._coordinator, self._queue, self._files, server))
            await planner.listing(functools.partial(self._hand_over, planner, transfers))()

    async def _hand_over(self, planner: Planner, transfers: list[Transfer]) -> None:
        """Each request stays pending until the planner has it."""
        obstacles: dict[UploadedTree | None, TransferError] = {}

        async def survey(transfer: Transfer) -> None:
            try:
                await planner.survey(transfer)
            except Exception as error:
                obstacles[transfer.tree] = as_transfer_error(error)

        await for_each({transfer.tree: transfer for transfer in transfers if transfer.tree}.values(), survey)
        for transfer in transfers:
            try:
                if transfer.tree in obstacles:
                    raise obstacles[transfer.tree].with_traceback(None)
                planner.request(transfer)
            except TransferError as error:
                self._queue.fail(transfer, error, _remote(transfer))
            transfer.pending -= 1

    async def finish(self) -> None:
        for planner in self._planners:
            await planner.conclude()


def _remote(transfer: Transfer) -> Url:
    return transfer.remote(transfer.source, transfer.destination)
