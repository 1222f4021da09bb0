"""Gathers the files that go one way between this machine and one server, and picks the route of each."""

import asyncio
import functools
import time
from collections.abc import Awaitable, Callable

from sluice.batch.files import Files
from sluice.batch.transfer import Transfer
from sluice.batch.work_queue import WorkQueue
from sluice.delta.group_transfer import GroupTransfer
from sluice.delta.groups import Group, PlannedFile, Roots, Strategy, place, worth_a_run
from sluice.delta.server import Server, may_be_a_link
from sluice.errors import TransferError, as_transfer_error
from sluice.file_transfer.coordinator import Coordinator
from sluice.file_transfer.operation import Operation
from sluice.hosts.backoff import GaveUp
from sluice.metadata import Stat
from sluice.urls import Url

_LINGER_SECONDS = 1.0  # how long a pile waits for more, while a tree is listed
_RUNS_A_GROUP = 2


class Planner:
    """Where there is SFTP, it takes whatever rsync would be slower for, or has failed to deliver."""

    def __init__(self, coordinator: Coordinator, queue: WorkQueue, mover: Files, server: Server) -> None:
        self.coordinator = coordinator
        self.queue = queue
        self.mover = mover
        self.server = server
        self._tuner = coordinator.host(server.origin).tuner
        self._groups: dict[tuple[Roots, Strategy], Group] = {}
        # Under a limit, runs of one size would all end together and leave the link idle.
        self._to_stagger = set(Strategy) if coordinator.limiter.rate_to(server.origin.host) else set()
        self._listing = self._looking = 0  # steps that may yet add to the piles

    async def survey(self, transfer: Transfer) -> None:
        """Before any request, for one of each uploaded tree."""

    def request(self, transfer: Transfer) -> None:
        raise NotImplementedError

    def sending(self, roots: Roots, strategy: Strategy, files: list[PlannedFile]) -> GroupTransfer:
        raise NotImplementedError

    def add(self, file: PlannedFile, depth: int, is_new: bool) -> None:
        """A file `depth` directories down in a tree. `is_new`: its destination's directory is new."""
        raise NotImplementedError

    async def look(self, roots: Roots, files: list[PlannedFile]) -> None:
        """Ask the server about a pile of `Strategy.LOOK`, and route each of its files."""
        raise NotImplementedError

    async def prepare(self, sending: GroupTransfer) -> None:
        """Before a run."""

    def arrived(self, file: PlannedFile) -> None:
        """After a file, by either route."""

    async def conclude(self) -> None:
        """After every file of the batch."""

    def hold(self, transfer: Transfer, remote: Url, local: Url, stat: Stat) -> PlannedFile:
        transfer.pending += 1
        return PlannedFile(transfer, remote, local, stat)

    def release(self, file: PlannedFile) -> None:
        file.transfer.pending -= not file.done
        file.done = True
        file.transfer.result.ended = time.time()

    def finish(self, file: PlannedFile, outcome: tuple[str, ...] | TransferError) -> None:
        if isinstance(outcome, TransferError):
            self.queue.fail(file.transfer, outcome, file.remote)
        else:
            operation = Operation(self.coordinator, file.remote, file.transfer.result, file.size)
            operation.delivered(file.remote, file.path, file.size, outcome)
            self.arrived(file)
        self.release(file)

    def route(self, file: PlannedFile, roots: Roots, strategy: Strategy) -> None:
        may_go_by_sftp = strategy is Strategy.FRESH and self.server.sftp
        if may_go_by_sftp and (file.is_large or self.mover.caching.takes(file.transfer, file.size)):
            self._by_sftp(file)
            return
        if not (group := self._groups.get((roots, strategy))):
            timer = asyncio.get_running_loop().call_later(
                _LINGER_SECONDS, self._dispatch, roots, strategy, _RUNS_A_GROUP
            )
            group = self._groups[roots, strategy] = Group(
                strategy, timer, halved=strategy in self._to_stagger
            )
            self._to_stagger.discard(strategy)
        if group.add(file):
            self._dispatch(roots, strategy, _RUNS_A_GROUP)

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
            for key in [key for key in self._groups if key[1] is Strategy.LOOK]:
                self._dispatch(*key)
            for key in [] if self._looking else [*self._groups]:
                self._dispatch(*key)

    def _dispatch(self, roots: Roots, strategy: Strategy, runs: int | None = None) -> None:
        """By default, among as many runs as may go side by side."""
        group = self._groups.pop((roots, strategy))
        group.timer.cancel()
        if strategy is Strategy.LOOK:
            self._looking += 1
            self.step(group.files, functools.partial(self._look, roots, group.files), urgent=True)
        elif strategy is Strategy.FRESH and self.suits_sftp(len(group.files)):
            for file in group.files:
                self._by_sftp(file)
        else:
            for share in group.shares(
                runs or min(self._tuner.bulk, self.server.most_runs), self._tuner.round_trip
            ):
                self.send(roots, strategy, share)

    def send(self, roots: Roots, strategy: Strategy, files: list[PlannedFile]) -> None:
        self.step(files, functools.partial(self._send_group, roots, strategy, files), urgent=True)

    def step(
        self, files: list[PlannedFile], work: Callable[[], Awaitable[object]], urgent: bool = False
    ) -> None:
        """A failure of the work is that of every parcel which is not done."""

        async def shared() -> None:
            try:
                await work()
            except Exception as error:
                failure = as_transfer_error(error)
                for file in files:
                    if not file.done:
                        self.finish(file, failure)

        self.queue.add(files[0].transfer, files[0].remote, shared, urgent)

    async def _look(self, roots: Roots, files: list[PlannedFile]) -> None:
        try:
            await self.look(roots, files)
        finally:
            self._looking -= 1
            self._dispatch_those_due()

    async def _send_group(self, roots: Roots, strategy: Strategy, files: list[PlannedFile]) -> None:
        files = [file for file in files if self.claim(file)]
        if not files:
            return
        sending = self.sending(roots, strategy, files)
        try:
            await self.prepare(sending)
            await sending.deliver()
        except TransferError as error:
            if may_be_a_link(error) and any("/" in file.name for file in sending.files):
                self._send_by_directory(sending)
            elif self.server.sftp and not isinstance(error, GaveUp):
                for file in sending.files:
                    file.transfer.note(f"some files went whole by SFTP, as {error}")
                    self._by_sftp(file)
            else:
                raise

    def _send_by_directory(self, sending: GroupTransfer) -> None:
        shares: dict[Roots, list[PlannedFile]] = {}
        for file in sending.files:
            basis = sending.roots.basis.child(file.name).parent.path if sending.roots.basis else None
            roots = place(file, 0, basis)._replace(staged=sending.roots.staged)
            shares.setdefault(roots, []).append(file)
        for roots, share in shares.items():
            self.send(roots, sending.strategy, share)

    def claim(self, file: PlannedFile) -> bool:
        """Whether the file is still to be moved."""
        try:
            self.mover.claim(file.transfer, *_source_and_destination(file))
            if self.coordinator.options.dry_run:
                self.finish(file, ())
        except TransferError as error:
            self.finish(file, error)
        return not file.done

    def _by_sftp(self, file: PlannedFile) -> None:
        self.queue.add(file.transfer, file.remote, functools.partial(self._move, file), file.is_large)
        self.release(file)

    async def _move(self, file: PlannedFile) -> None:
        source, destination = _source_and_destination(file)
        file.learn(await self.mover.move_listed(file.transfer, source, destination, file.size))
        self.arrived(file)


def _source_and_destination(file: PlannedFile) -> tuple[Url, Url]:
    return (file.local, file.remote) if file.transfer.upload else (file.remote, file.local)
