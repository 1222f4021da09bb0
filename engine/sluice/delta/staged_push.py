"""An upload by rsync whose files must wait for the rest of their tree.

rsync fills a directory of its own, with the old files as its basis. SFTP then moves each new file beside its
final name, where it waits like one that SFTP brought.
"""

import asyncio
import contextlib
import posixpath

from sluice.batch.files import Staged
from sluice.delta.group_transfer import CHECKS
from sluice.delta.groups import PlannedFile, Roots, Strategy
from sluice.delta.planner import Planner
from sluice.delta.push import Push
from sluice.errors import TransferError, local_error
from sluice.file_transfer.temporary import CLEAN_UP_SECONDS, Temporary
from sluice.tasks import to_the_end
from sluice.transports.contract import Transport
from sluice.transports.rsync.contract import RsyncCalls
from sluice.transports.rsync.output import handled
from sluice.urls import Url


class StagedPush(Push):
    def __init__(self, planner: Planner, roots: Roots, strategy: Strategy, files: list[PlannedFile]) -> None:
        super().__init__(planner.coordinator, planner.server, roots, strategy, files, planner.finish)
        self._planner = planner
        self._leftovers = planner.mover.leftovers

    async def attempt(self) -> TransferError | None:
        for file in self.files:  # a killed run's stage may be named for any of them
            self._leftovers.supersede(self.operation, self.roots.remote, file.name)
        stage = self._leftovers.temporary_for(self.operation, self.roots.remote, self.files[0].name)
        try:
            unchanged, error = await self._fill(stage)
            steady = [file for file in self.files if self.is_steady(file)]
            await self._collect(stage, [file for file in steady if file.name not in unchanged])
        except BaseException:
            await to_the_end(self._remove(stage))
            raise
        for file in steady:
            if file.name in unchanged:
                self.finish(file, CHECKS)
        return error

    async def _fill(self, stage: Url) -> tuple[set[str], TransferError | None]:
        """Returns the names that the destination has as they should be."""
        try:
            with self.source() as directory:
                run = self.planned_run(directory)._replace(remote=stage)
                if not run.basis and self.strategy is not Strategy.FRESH:
                    run = run._replace(basis=self.roots.remote, skips_equal=True)
                output, error = await self.run(run)
        except OSError as failure:
            raise local_error(failure, self.roots.local) from None
        except TransferError as failure:  # what is whole in the stage need not go again
            return set(), failure
        return handled(output, only_unchanged=True) if run.skips_equal else set(), error

    async def _collect(self, stage: Url, files: list[PlannedFile]) -> None:
        operation, directory = self.operation, self.roots.remote
        temporaries = {
            it: self._leftovers.temporary_for(operation, it.remote.parent, it.remote.name) for it in files
        }
        names = {it: posixpath.join(posixpath.dirname(it.name), url.name) for it, url in temporaries.items()}
        moves = [(file.name, name) for file, name in names.items()]
        await operation.call(RsyncCalls.empty_stage, stage, moves, [file.name for file in self.files])
        found = await self.server.look(operation, directory, [*names.values()])
        arrived = {it: url for it, url in temporaries.items() if names[it] in found}
        await self.flush(arrived)
        for file, url in arrived.items():
            self._planner.mover.stage(
                Staged(file.transfer, file.local, file.remote, Temporary(url), file.stat, CHECKS)
            )
            self._planner.release(file)

    async def _remove(self, stage: Url) -> None:
        """One short try: what it misses, a later upload sweeps away."""
        with contextlib.suppress(TransferError, TimeoutError):
            async with asyncio.timeout(CLEAN_UP_SECONDS):
                await self.operation.without_retries().call(Transport.remove_tree, stage)
