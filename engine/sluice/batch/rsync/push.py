"""An upload by rsync. The far rsync writes under a temporary name, and renames what is whole."""

import contextlib
import os
import tempfile
from collections.abc import Iterator

from sluice.batch.rsync.piles import Parcel
from sluice.batch.rsync.shipment import CHECKS, Shipment
from sluice.errors import TransferError, local_error
from sluice.metadata import local_stat
from sluice.transports.rsync.contract import RsyncCalls, Run, is_unchanged
from sluice.transports.rsync.output import ITEMIZE, PARTLY_DONE, handled
from sluice.urls import Url

_UNDELAYED = "the server refuses rsync's --delay-updates, so files got their final names one by one"
_UNFLUSHED = "the server's rsync is older than 3.2.4 and it offers no SFTP, so files were not flushed to disk"


class Push(Shipment):
    async def attempt(self) -> TransferError | None:
        try:
            with self.source() as directory:
                names, error = await self._send(directory)
        except OSError as failure:
            raise local_error(failure, self.ends.near) from None
        finally:
            steady = [parcel for parcel in self.parcels if self.is_steady(parcel)]
        arrived = [parcel for parcel in steady if parcel.name in names]
        await self.flush({parcel: parcel.far for parcel in arrived})
        for parcel in arrived:
            self.finish(parcel, CHECKS)
        return error

    def planned_run(self, directory: str) -> Run:
        return Run(
            self.ends.far,
            (*self.options, *ITEMIZE, "--copy-links"),
            [parcel.name for parcel in self.parcels],
            f"{directory}/",
            push=True,
            basis=self.ends.basis,
            flush=True,
            watched=[(parcel.path, parcel.stat) for parcel in self.parcels if parcel.is_large],
        )

    async def _send(self, directory: str) -> tuple[set[str], TransferError | None]:
        """Returns the names that the server now has."""
        run = self.planned_run(directory)._replace(delay=self.ends.staged)
        output, error = await self.run(run)
        if run.delay and not self.server.delays:
            for parcel in self.parcels:
                parcel.errand.note(_UNDELAYED)
        if not error:
            return handled(output), None
        if error.code not in PARTLY_DONE or len(self.parcels) == 1:
            return set(), error
        # rsync names what it sent, not what was stored. A dry run tells which files are in place.
        options = ("--dry-run", "--checksum", *ITEMIZE, "--copy-links")
        output, trouble = await self.run(run._replace(options=options, basis=None, delay=False))
        # Until the dry run has answered, it is not known whose failure `error` is.
        return handled(output, only_unchanged=True), trouble if trouble and trouble.passing else error

    @contextlib.contextmanager
    def source(self) -> Iterator[str]:
        """A file that changes its name on the way is sent through a link that has the new one."""
        if not self.ends.alias:
            yield self.ends.near
            return
        with tempfile.TemporaryDirectory(prefix="sluice-") as directory:
            for name in {parcel.name for parcel in self.parcels}:
                os.symlink(self.parcels[0].path, f"{directory}/{name}")
            yield directory

    def is_steady(self, parcel: Parcel) -> bool:
        path = parcel.path
        if is_unchanged(path, parcel.stat):
            return True
        try:
            self.has_changed(parcel, local_stat(os.stat(path)))
        except OSError:
            self.has_changed(parcel, None)
        return False

    async def flush(self, stored: dict[Parcel, Url]) -> None:
        if self.server.flushes or not stored:
            return
        if self.server.sftp:
            await self.job.call(RsyncCalls.flush, [*stored.values()], sum(parcel.size for parcel in stored))
        else:
            for parcel in stored:
                parcel.errand.note(_UNFLUSHED)
