"""A batch's `rsyncssh` requests. They start together, once it is known what their server offers."""

import functools
import time
from collections.abc import Awaitable, Callable

from sluice.batch.errand import Errand
from sluice.batch.files import Files
from sluice.batch.rsync.downloads import Downloads
from sluice.batch.rsync.planner import Planner
from sluice.batch.rsync.server import Server
from sluice.batch.rsync.uploads import Uploads
from sluice.batch.steps import Steps
from sluice.batch.uploaded_tree import UploadedTree
from sluice.errors import TransferError, as_transfer_error
from sluice.scheduling.coordinator import Coordinator
from sluice.scheduling.job import Job
from sluice.tasks import for_each
from sluice.urls import Origin, Url

Begin = Callable[[Errand], Awaitable[None]]


class RsyncRequests:
    def __init__(self, coordinator: Coordinator, steps: Steps, files: Files, by_sftp: Begin) -> None:
        self._coordinator = coordinator
        self._steps = steps
        self._files = files
        self._by_sftp = by_sftp
        self._waiting: dict[tuple[Origin, bool], list[Errand]] = {}
        self._planners: list[Planner] = []

    def add(self, errand: Errand, far: Url) -> None:
        """All of a batch's requests must be added before its steps run."""
        waiting = self._waiting.setdefault((far.origin, errand.upload), [])
        if not waiting:
            self._steps.add(errand, far, functools.partial(self._begin, far, waiting))
        waiting.append(errand)
        errand.pending += 1

    async def _begin(self, far: Url, errands: list[Errand]) -> None:
        began = time.time()
        try:
            server = await Server.meet(Job(self._coordinator, far, errands[0].result))
        except Exception as error:
            failure = as_transfer_error(error)
            for errand in errands:
                self._steps.fail(errand, failure, _far(errand))
            return
        for errand in errands:
            errand.result.started = began
        if server.lacking:
            for errand in errands:
                errand.note(f"{server.lacking} has no rsync, so whole files go by SFTP")
                self._steps.add(errand, _far(errand), functools.partial(self._by_sftp, errand))
                errand.pending -= 1
        else:
            kind = Uploads if errands[0].upload else Downloads
            self._planners.append(planner := kind(self._coordinator, self._steps, self._files, server))
            await planner.listing(functools.partial(self._hand_over, planner, errands))()

    async def _hand_over(self, planner: Planner, errands: list[Errand]) -> None:
        """Each request stays pending until the planner has it."""
        obstacles: dict[UploadedTree | None, TransferError] = {}

        async def survey(errand: Errand) -> None:
            try:
                await planner.survey(errand)
            except Exception as error:
                obstacles[errand.tree] = as_transfer_error(error)

        await for_each({errand.tree: errand for errand in errands if errand.tree}.values(), survey)
        for errand in errands:
            try:
                if errand.tree in obstacles:
                    raise obstacles[errand.tree].with_traceback(None)
                planner.request(errand)
            except TransferError as error:
                self._steps.fail(errand, error, _far(errand))
            errand.pending -= 1

    async def finish(self) -> None:
        for planner in self._planners:
            await planner.conclude()


def _far(errand: Errand) -> Url:
    return errand.far(errand.source, errand.destination)
