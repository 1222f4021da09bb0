"""Files that go in one run of rsync, and in further runs until each has arrived."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable

from sluice.batch.transfer import Transfer
from sluice.delta.groups import PlannedFile, Roots, Strategy
from sluice.delta.server import Server
from sluice.errors import Kind, TransferError
from sluice.file_transfer.coordinator import Coordinator
from sluice.file_transfer.operation import Operation
from sluice.file_transfer.spans import Spans
from sluice.hosts.backoff import give_up
from sluice.metadata import Stat
from sluice.model import Result
from sluice.storage.pieces import changed
from sluice.transports.rsync.contract import Meter, Run, RunResult

CHECKS = ("size", "version")
_MOST_CHANGES = 3
_MODES = ("--perms", "--times", "--chmod=ug-s,o-t")

Finish = Callable[
    [PlannedFile, tuple[str, ...] | TransferError], None
]  # the checks that held, or the failure


class _Gauge(Spans):
    """A run's traffic has rsync's own words in it, so it may be more than the files' size."""

    @property
    def moved(self) -> int:
        return min(super().moved, self.size)


class GroupTransfer:
    def __init__(
        self,
        coordinator: Coordinator,
        server: Server,
        roots: Roots,
        strategy: Strategy,
        files: list[PlannedFile],
        finish: Finish,
    ) -> None:
        self.server = server
        self.roots = roots
        self.strategy = strategy
        self.files = files  # those still to go
        self.finish = finish
        self.operation = Operation(coordinator, roots.remote, Result(files[0].transfer.request))

    @property
    def options(self) -> tuple[str, ...]:
        """A time proves nothing."""
        return (*_MODES, "--checksum" if self.strategy is Strategy.COMPARE else "--ignore-times")

    async def attempt(self) -> TransferError | None:
        """Finish every parcel that one run delivers, and tell `has_changed` of those whose source did."""
        raise NotImplementedError

    async def deliver(self) -> None:
        """If this raises, `files` holds those that are not done."""
        everything = self.files
        try:
            while self.files:
                await self._try()
        finally:
            self._account(everything)

    async def _try(self) -> None:
        await asyncio.sleep(max(map(self.settling_time, self.files)))
        began, tried, changes = time.monotonic(), self.files, self._changes()
        try:
            error = await self.attempt()
        except TransferError as failure:
            error = failure
        sources_changed = self._changes() > changes
        self.files = [file for file in tried if not file.done]
        if len(self.files) < len(tried):
            self.operation.progressed()
        if not self.files:
            return
        if sources_changed:
            self.operation.result.retries += 1
        else:
            skipped = TransferError(Kind.TRANSFER, "rsync reported no fault, but left the file out")
            await self.operation.recover(error or skipped, began)
        if tried[0].transfer.upload and not self.roots.staged:
            self.strategy = Strategy.COMPARE  # some may have arrived

    def settling_time(self, file: PlannedFile) -> float:
        return file.stat.settles_in

    def _changes(self) -> int:
        return sum(file.changes for file in self.files)

    def has_changed(self, file: PlannedFile, now: Stat | None) -> None:
        file.changes += 1
        if not now or now.kind != "file":
            self.finish(file, TransferError(Kind.NOT_FOUND, "the source vanished while it was read"))
        elif file.changes > _MOST_CHANGES:
            advice = f"this happened {file.changes} times; try again once nothing is writing to it"
            self.finish(file, give_up(changed(), advice))
        else:
            self.operation.coordinator.progress.bytes_total += (now.size or 0) - file.size
            file.learn(now)

    async def run(self, run: Run) -> RunResult:
        meter, gauge = Meter(), _Gauge(sum(file.size for file in self.files))
        gauge.running.append(meter)
        with self.operation.showing(gauge, self.files[0].path if len(self.files) == 1 else self.roots.local):
            return await self.server.attempt(self.operation, run._replace(size=gauge.size), meter)

    def _account(self, files: list[PlannedFile]) -> None:
        """Requests that shared the runs share their traffic, by size."""
        spent, weights = self.operation.result, Counter[Transfer]()
        for file in files:
            weights[file.transfer] += file.size + 1
        total = weights.total()
        for transfer, weight in weights.items():
            result = transfer.result
            result.moved += spent.moved * weight // total
            result.retries += spent.retries
            result.interfaces += tuple(name for name in spent.interfaces if name not in result.interfaces)
