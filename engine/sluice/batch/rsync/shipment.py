"""Files that go in one run of rsync, and in further runs until each has arrived."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable

from sluice.batch.errand import Errand
from sluice.batch.rsync.piles import Ends, Parcel, Way
from sluice.batch.rsync.server import Server
from sluice.errors import Kind, TransferError
from sluice.metadata import Stat
from sluice.model import Result
from sluice.scheduling.backoff import give_up
from sluice.scheduling.coordinator import Coordinator
from sluice.scheduling.job import Job
from sluice.scheduling.spans import Spans
from sluice.storage.pieces import changed
from sluice.transports.rsync.contract import Meter, Outcome, Run

CHECKS = ("size", "version")
_MOST_CHANGES = 3
_MODES = ("--perms", "--times", "--chmod=ug-s,o-t")

Finish = Callable[[Parcel, tuple[str, ...] | TransferError], None]  # the checks that held, or the failure


class _Gauge(Spans):
    """A run's traffic has rsync's own words in it, so it may be more than the files' size."""

    @property
    def moved(self) -> int:
        return min(super().moved, self.size)


class Shipment:
    def __init__(
        self,
        coordinator: Coordinator,
        server: Server,
        ends: Ends,
        way: Way,
        parcels: list[Parcel],
        finish: Finish,
    ) -> None:
        self.server = server
        self.ends = ends
        self.way = way
        self.parcels = parcels  # those still to go
        self.finish = finish
        self.job = Job(coordinator, ends.far, Result(parcels[0].errand.request))

    @property
    def options(self) -> tuple[str, ...]:
        """A time proves nothing."""
        return (*_MODES, "--checksum" if self.way is Way.COMPARE else "--ignore-times")

    async def attempt(self) -> TransferError | None:
        """Finish every parcel that one run delivers, and tell `has_changed` of those whose source did."""
        raise NotImplementedError

    async def deliver(self) -> None:
        """If this raises, `parcels` holds those that are not done."""
        everything = self.parcels
        try:
            while self.parcels:
                await self._try()
        finally:
            self._account(everything)

    async def _try(self) -> None:
        await asyncio.sleep(max(map(self.settling_time, self.parcels)))
        began, tried, changes = time.monotonic(), self.parcels, self._changes()
        try:
            error = await self.attempt()
        except TransferError as failure:
            error = failure
        sources_changed = self._changes() > changes
        self.parcels = [parcel for parcel in tried if not parcel.done]
        if len(self.parcels) < len(tried):
            self.job.progressed()
        if not self.parcels:
            return
        if sources_changed:
            self.job.result.retries += 1
        else:
            skipped = TransferError(Kind.TRANSFER, "rsync reported no fault, but left the file out")
            await self.job.recover(error or skipped, began)
        if tried[0].errand.upload and not self.ends.staged:
            self.way = Way.COMPARE  # some may have arrived

    def settling_time(self, parcel: Parcel) -> float:
        return parcel.stat.settles_in

    def _changes(self) -> int:
        return sum(parcel.changes for parcel in self.parcels)

    def has_changed(self, parcel: Parcel, now: Stat | None) -> None:
        parcel.changes += 1
        if not now or now.kind != "file":
            self.finish(parcel, TransferError(Kind.NOT_FOUND, "the source vanished while it was read"))
        elif parcel.changes > _MOST_CHANGES:
            advice = f"this happened {parcel.changes} times; try again once nothing is writing to it"
            self.finish(parcel, give_up(changed(), advice))
        else:
            self.job.coordinator.tally.bytes_total += (now.size or 0) - parcel.size
            parcel.learn(now)

    async def run(self, run: Run) -> Outcome:
        meter, gauge = Meter(), _Gauge(sum(parcel.size for parcel in self.parcels))
        gauge.running.append(meter)
        with self.job.showing(gauge, self.parcels[0].path if len(self.parcels) == 1 else self.ends.near):
            return await self.server.attempt(self.job, run._replace(size=gauge.size), meter)

    def _account(self, parcels: list[Parcel]) -> None:
        """Requests that shared the runs share their traffic, by size."""
        spent, weights = self.job.result, Counter[Errand]()
        for parcel in parcels:
            weights[parcel.errand] += parcel.size + 1
        total = weights.total()
        for errand, weight in weights.items():
            result = errand.result
            result.moved += spent.moved * weight // total
            result.retries += spent.retries
            result.interfaces += tuple(name for name in spent.interfaces if name not in result.interfaces)
