"""A download by rsync: into a stage, checked, then renamed into place."""

import asyncio
import os
import stat as modes

from sluice.batch.rsync.piles import Parcel, Way
from sluice.batch.rsync.shipment import CHECKS, Shipment
from sluice.errors import TransferError, local_error
from sluice.scheduling.verification import Verifier
from sluice.storage.checksums import Digest
from sluice.storage.stage import stage
from sluice.tasks import in_thread
from sluice.transports.contract import SMALL_FILE
from sluice.transports.rsync.contract import Run
from sluice.transports.rsync.output import ITEMIZE, handled

_FILES_A_TURN = 128

Arrival = tuple[Parcel, str | None, int]  # its path in the stage, or None if it was in place; and its size


class Pull(Shipment):
    """rsync is asked for no links, and only regular files with names that we asked for leave the stage."""

    def settling_time(self, parcel: Parcel) -> float:
        return parcel.stat.settles_in if parcel.is_large else 0.0

    async def attempt(self) -> TransferError | None:
        try:
            with stage(self.ends.near) as directory:
                try:
                    output, error = await self.run(self._run(directory))
                except TransferError as failure:  # what is whole in the stage need not come again
                    output, error = b"", failure
                arrivals = await self._steady(self._arrivals(directory, handled(output, only_unchanged=True)))
                if self.job.coordinator.options.durable:
                    await in_thread(_flush, [staged for _, staged, _ in arrivals if staged])
                published: set[str | None] = set()  # two requests may name one file
                for count, (parcel, staged, size) in enumerate(arrivals, 1):
                    if await self._publish(parcel, None if staged in published else staged, size):
                        published.add(staged)
                    if not count % _FILES_A_TURN:
                        await asyncio.sleep(0)
                return error
        except OSError as failure:
            raise local_error(failure, self.ends.near) from None

    def _run(self, directory: str) -> Run:
        options = self.options if self.server.tools.restricted else (*self.options, "--copy-links")
        if self.way is not Way.FRESH:
            options += (f"--compare-dest={self.ends.near}/", *ITEMIZE)
        if self.ends.alias:
            options += ("--no-relative",)
        names = [parcel.name for parcel in self.parcels]
        return Run(self.ends.far, options, names, f"{directory}/{self.ends.alias or ''}")

    def _arrivals(self, directory: str, unchanged: set[str]) -> list[Arrival]:
        arrivals: list[Arrival] = []
        for parcel in self.parcels:
            staged = f"{directory}/{self.ends.alias or parcel.name}"
            try:
                status = os.lstat(staged)
                if modes.S_ISREG(status.st_mode):
                    arrivals.append((parcel, staged, status.st_size))
            except (FileNotFoundError, NotADirectoryError):
                if parcel.name in unchanged:
                    arrivals.append((parcel, None, os.lstat(parcel.path).st_size))
        return arrivals

    async def _steady(self, arrivals: list[Arrival]) -> list[Arrival]:
        """rsync reads a small file at once. A larger one must have stayed as it was listed."""
        large = {parcel: size for parcel, _, size in arrivals if size > SMALL_FILE or parcel.is_large}
        if not large:
            return arrivals
        found = await self.server.look(self.job, self.ends.far, [parcel.name for parcel in large])
        unsteady = set()
        for parcel, size in large.items():
            now = found.get(parcel.name)
            if not (now and now.same_as(parcel.stat) and size == now.size):
                unsteady.add(parcel)
                self.has_changed(parcel, now)
        return [arrival for arrival in arrivals if arrival[0] not in unsteady]

    async def _publish(self, parcel: Parcel, staged: str | None, size: int) -> bool:
        path, coordinator = parcel.path, self.job.coordinator
        checks: tuple[str, ...] = CHECKS if parcel.is_large or not parcel.stat.settles_in else ("size",)
        try:
            if pinned := parcel.errand.pinned:
                await _check(staged or path, size, pinned)
                checks = ("size", pinned[0])
            if staged:
                os.rename(staged, path)
                if coordinator.options.durable:
                    coordinator.unflushed.add(os.path.dirname(path))
        except (OSError, TransferError) as error:
            self.finish(parcel, local_error(error, path) if isinstance(error, OSError) else error)
            return False
        if size != parcel.size:
            coordinator.tally.bytes_total += size - parcel.size
            parcel.learn(parcel.stat._replace(size=size, mtime_ns=None))
        self.finish(parcel, checks)
        return True


async def _check(path: str, size: int, pinned: Digest) -> None:
    with open(path, "rb") as file:
        await Verifier(file.fileno(), size, pinned).check(size, {})


def _flush(paths: list[str]) -> None:
    for path in paths:
        with open(path, "rb", buffering=0) as file:
            os.fsync(file.fileno())
