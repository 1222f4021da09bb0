"""An upload by rsync whose files must wait for the rest of their tree.

rsync fills a directory of its own, with the old files as its basis. SFTP then moves each new file beside its
final name, where it waits like one that SFTP brought.
"""

import asyncio
import contextlib
import posixpath

from sluice.batch.files import Staged
from sluice.batch.rsync.piles import Ends, Parcel, Way
from sluice.batch.rsync.planner import Planner
from sluice.batch.rsync.push import Push
from sluice.batch.rsync.shipment import CHECKS
from sluice.errors import TransferError, local_error
from sluice.scheduling.temporary import CLEAN_UP_SECONDS, Temporary
from sluice.tasks import to_the_end
from sluice.transports.contract import Transport
from sluice.transports.rsync.contract import RsyncCalls
from sluice.transports.rsync.output import handled
from sluice.urls import Url


class StagedPush(Push):
    def __init__(self, planner: Planner, ends: Ends, way: Way, parcels: list[Parcel]) -> None:
        super().__init__(planner.coordinator, planner.server, ends, way, parcels, planner.finish)
        self._planner = planner
        self._leftovers = planner.files.leftovers

    async def attempt(self) -> TransferError | None:
        for parcel in self.parcels:  # a killed run's stage may be named for any of them
            self._leftovers.supersede(self.job, self.ends.far, parcel.name)
        stage = self._leftovers.temporary_for(self.job, self.ends.far, self.parcels[0].name)
        try:
            unchanged, error = await self._fill(stage)
            steady = [parcel for parcel in self.parcels if self.is_steady(parcel)]
            await self._collect(stage, [parcel for parcel in steady if parcel.name not in unchanged])
        except BaseException:
            await to_the_end(self._remove(stage))
            raise
        for parcel in steady:
            if parcel.name in unchanged:
                self.finish(parcel, CHECKS)
        return error

    async def _fill(self, stage: Url) -> tuple[set[str], TransferError | None]:
        """Returns the names that the destination has as they should be."""
        try:
            with self.source() as directory:
                run = self.planned_run(directory)._replace(far=stage)
                if not run.basis and self.way is not Way.FRESH:
                    run = run._replace(basis=self.ends.far, skips_equal=True)
                output, error = await self.run(run)
        except OSError as failure:
            raise local_error(failure, self.ends.near) from None
        except TransferError as failure:  # what is whole in the stage need not go again
            return set(), failure
        return handled(output, only_unchanged=True) if run.skips_equal else set(), error

    async def _collect(self, stage: Url, parcels: list[Parcel]) -> None:
        job, directory = self.job, self.ends.far
        temporaries = {it: self._leftovers.temporary_for(job, it.far.parent, it.far.name) for it in parcels}
        names = {it: posixpath.join(posixpath.dirname(it.name), url.name) for it, url in temporaries.items()}
        moves = [(parcel.name, name) for parcel, name in names.items()]
        await job.call(RsyncCalls.empty_stage, stage, moves, [parcel.name for parcel in self.parcels])
        found = await self.server.look(job, directory, [*names.values()])
        arrived = {it: url for it, url in temporaries.items() if names[it] in found}
        await self.flush(arrived)
        for parcel, url in arrived.items():
            self._planner.files.stage(
                Staged(parcel.errand, parcel.near, parcel.far, Temporary(url), parcel.stat, CHECKS)
            )
            self._planner.release(parcel)

    async def _remove(self, stage: Url) -> None:
        """One short try: what it misses, a later upload sweeps away."""
        with contextlib.suppress(TransferError, TimeoutError):
            async with asyncio.timeout(CLEAN_UP_SECONDS):
                await self.job.without_retries().call(Transport.remove_tree, stage)
