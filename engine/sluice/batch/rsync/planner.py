"""Gathers the files that go one way between this machine and one server, and picks the route of each."""

import asyncio
import functools
import time
from collections.abc import Awaitable, Callable

from sluice.batch.errand import Errand
from sluice.batch.files import Files
from sluice.batch.rsync.piles import Ends, Parcel, Pile, Way, place, worth_a_run
from sluice.batch.rsync.server import Server, may_be_a_link
from sluice.batch.rsync.shipment import Shipment
from sluice.batch.steps import Steps
from sluice.errors import TransferError, as_transfer_error
from sluice.metadata import Stat
from sluice.scheduling.backoff import GaveUp
from sluice.scheduling.coordinator import Coordinator
from sluice.scheduling.job import Job
from sluice.urls import Url

_LINGER_SECONDS = 1.0  # how long a pile waits for more, while a tree is listed
_RUNS_A_PILE = 2


class Planner:
    """Where there is SFTP, it takes whatever rsync would be slower for, or has failed to deliver."""

    def __init__(self, coordinator: Coordinator, steps: Steps, files: Files, server: Server) -> None:
        self.coordinator = coordinator
        self.steps = steps
        self.files = files
        self.server = server
        self._tuner = coordinator.host(server.origin).tuner
        self._piles: dict[tuple[Ends, Way], Pile] = {}
        # Under a limit, runs of one size would all end together and leave the link idle.
        self._to_stagger = set(Way) if coordinator.limiter.rate_to(server.origin.host) else set()
        self._listing = self._looking = 0  # steps that may yet add to the piles

    async def survey(self, errand: Errand) -> None:
        """Before any request, for one of each uploaded tree."""

    def request(self, errand: Errand) -> None:
        raise NotImplementedError

    def shipment(self, ends: Ends, way: Way, parcels: list[Parcel]) -> Shipment:
        raise NotImplementedError

    def add(self, parcel: Parcel, depth: int, is_new: bool) -> None:
        """A file `depth` directories down in a tree. `is_new`: its destination's directory is new."""
        raise NotImplementedError

    async def look(self, ends: Ends, parcels: list[Parcel]) -> None:
        """Ask the server about a pile of `Way.LOOK`, and route each of its files."""
        raise NotImplementedError

    async def prepare(self, shipment: Shipment) -> None:
        """Before a run."""

    def arrived(self, parcel: Parcel) -> None:
        """After a file, by either route."""

    async def conclude(self) -> None:
        """After every file of the batch."""

    def hold(self, errand: Errand, far: Url, near: Url, stat: Stat) -> Parcel:
        errand.pending += 1
        return Parcel(errand, far, near, stat)

    def release(self, parcel: Parcel) -> None:
        parcel.errand.pending -= not parcel.done
        parcel.done = True
        parcel.errand.result.ended = time.time()

    def finish(self, parcel: Parcel, outcome: tuple[str, ...] | TransferError) -> None:
        if isinstance(outcome, TransferError):
            self.steps.fail(parcel.errand, outcome, parcel.far)
        else:
            job = Job(self.coordinator, parcel.far, parcel.errand.result, parcel.size)
            job.delivered(parcel.far, parcel.path, parcel.size, outcome)
            self.arrived(parcel)
        self.release(parcel)

    def route(self, parcel: Parcel, ends: Ends, way: Way) -> None:
        may_go_by_sftp = way is Way.FRESH and self.server.sftp
        if may_go_by_sftp and (parcel.is_large or self.files.caching.takes(parcel.errand, parcel.size)):
            self._by_sftp(parcel)
            return
        if not (pile := self._piles.get((ends, way))):
            timer = asyncio.get_running_loop().call_later(
                _LINGER_SECONDS, self._dispatch, ends, way, _RUNS_A_PILE
            )
            pile = self._piles[ends, way] = Pile(way, timer, halved=way in self._to_stagger)
            self._to_stagger.discard(way)
        if pile.add(parcel):
            self._dispatch(ends, way, _RUNS_A_PILE)

    def suits_sftp(self, files: int) -> bool:
        """For so many files that the other side lacks."""
        return self.server.sftp and not worth_a_run(files, self._tuner.round_trip)

    def listing(self, work: Callable[[], Awaitable[object]]) -> Callable[[], Awaitable[None]]:
        """Wrap a step that finds files. Piles wait for all such steps."""
        self._listing += 1

        async def counted() -> None:
            try:
                await work()
            finally:
                self._listing -= 1
                self._dispatch_those_due()

        return counted

    def _dispatch_those_due(self) -> None:
        if not self._listing:
            for key in [key for key in self._piles if key[1] is Way.LOOK]:
                self._dispatch(*key)
            for key in [] if self._looking else [*self._piles]:
                self._dispatch(*key)

    def _dispatch(self, ends: Ends, way: Way, runs: int | None = None) -> None:
        """By default, among as many runs as may go side by side."""
        pile = self._piles.pop((ends, way))
        pile.timer.cancel()
        if way is Way.LOOK:
            self._looking += 1
            self.step(pile.parcels, functools.partial(self._look, ends, pile.parcels), urgent=True)
        elif way is Way.FRESH and self.suits_sftp(len(pile.parcels)):
            for parcel in pile.parcels:
                self._by_sftp(parcel)
        else:
            for share in pile.shares(
                runs or min(self._tuner.bulk, self.server.most_runs), self._tuner.round_trip
            ):
                self.ship(ends, way, share)

    def ship(self, ends: Ends, way: Way, parcels: list[Parcel]) -> None:
        self.step(parcels, functools.partial(self._ship, ends, way, parcels), urgent=True)

    def step(
        self, parcels: list[Parcel], work: Callable[[], Awaitable[object]], urgent: bool = False
    ) -> None:
        """A failure of the work is that of every parcel which is not done."""

        async def shared() -> None:
            try:
                await work()
            except Exception as error:
                failure = as_transfer_error(error)
                for parcel in parcels:
                    if not parcel.done:
                        self.finish(parcel, failure)

        self.steps.add(parcels[0].errand, parcels[0].far, shared, urgent)

    async def _look(self, ends: Ends, parcels: list[Parcel]) -> None:
        try:
            await self.look(ends, parcels)
        finally:
            self._looking -= 1
            self._dispatch_those_due()

    async def _ship(self, ends: Ends, way: Way, parcels: list[Parcel]) -> None:
        parcels = [parcel for parcel in parcels if self.claim(parcel)]
        if not parcels:
            return
        shipment = self.shipment(ends, way, parcels)
        try:
            await self.prepare(shipment)
            await shipment.deliver()
        except TransferError as error:
            if may_be_a_link(error) and any("/" in parcel.name for parcel in shipment.parcels):
                self._ship_by_directory(shipment)
            elif self.server.sftp and not isinstance(error, GaveUp):
                for parcel in shipment.parcels:
                    parcel.errand.note(f"some files went whole by SFTP, as {error}")
                    self._by_sftp(parcel)
            else:
                raise

    def _ship_by_directory(self, shipment: Shipment) -> None:
        shares: dict[Ends, list[Parcel]] = {}
        for parcel in shipment.parcels:
            basis = shipment.ends.basis.child(parcel.name).parent.path if shipment.ends.basis else None
            ends = place(parcel, 0, basis)._replace(staged=shipment.ends.staged)
            shares.setdefault(ends, []).append(parcel)
        for ends, share in shares.items():
            self.ship(ends, shipment.way, share)

    def claim(self, parcel: Parcel) -> bool:
        """Whether the file is still to be moved."""
        try:
            self.files.claim(parcel.errand, *_source_and_destination(parcel))
            if self.coordinator.options.dry_run:
                self.finish(parcel, ())
        except TransferError as error:
            self.finish(parcel, error)
        return not parcel.done

    def _by_sftp(self, parcel: Parcel) -> None:
        self.steps.add(parcel.errand, parcel.far, functools.partial(self._move, parcel), parcel.is_large)
        self.release(parcel)

    async def _move(self, parcel: Parcel) -> None:
        source, destination = _source_and_destination(parcel)
        parcel.learn(await self.files.move_listed(parcel.errand, source, destination, parcel.size))
        self.arrived(parcel)


def _source_and_destination(parcel: Parcel) -> tuple[Url, Url]:
    return (parcel.near, parcel.far) if parcel.errand.upload else (parcel.far, parcel.near)
