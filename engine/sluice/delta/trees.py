"""Walks trees as any transport does, but hands their files to a planner, and can do without SFTP."""

import functools
import os
from collections.abc import Awaitable, Callable

from sluice.batch.transfer import Transfer
from sluice.batch.trees import Directory, Trees
from sluice.delta.directories import Directories
from sluice.delta.planner import Planner
from sluice.delta.server import plain
from sluice.file_transfer.operation import Operation
from sluice.metadata import Stat
from sluice.transports.contract import Listing
from sluice.urls import Url


class _PlannedTrees(Trees):
    def __init__(self, planner: Planner) -> None:
        super().__init__(planner.coordinator, planner.queue, planner.mover)
        self._planner = planner
        self._server = planner.server
        self._new: set[Url] = set()
        self._apart: set[Url] = set()  # directories whose files cannot share a run with those above

    def _queue_walk(self, directory: Directory) -> None:
        work = self._planner.listing(functools.partial(self.walk, directory))
        self._queue.add(directory.transfer, directory.remote, work, urgent=True)

    def _queue_file(self, parent: Directory, source: Url, destination: Url, stat: Stat) -> None:
        transfer = parent.transfer
        remote, local = (destination, source) if transfer.upload else (source, destination)
        depth = 0 if self._apart and parent.destination in self._apart else len(parent.ancestors)
        self._planner.add(
            self._planner.hold(transfer, remote, local, stat), depth, parent.destination in self._new
        )


class DownloadTrees(_PlannedTrees):
    async def _list(self, directory: Directory) -> Listing:
        if self._server.sftp:
            return await super()._list(directory)
        return await self._server.list(
            self._operation(directory.transfer, directory.source), directory.source
        )

    async def _make_directory(self, directory: Directory, mode: int) -> bool:
        path, depth = directory.destination.file_path, len(directory.ancestors)
        if created := await super()._make_directory(directory, mode):
            self._new.add(directory.destination)
        if os.stat(path).st_dev != os.stat(path.rsplit("/", depth)[0] or "/").st_dev:
            self._apart.add(directory.destination)  # a file cannot be renamed from a stage on another disk
        return created


class UploadTrees(_PlannedTrees):
    def __init__(self, planner: Planner, directories: Directories) -> None:
        super().__init__(planner)
        self._remote = directories
        self._transfers: dict[Transfer, None] = {}

    async def _make_directory(self, directory: Directory, mode: int) -> bool:
        if self._server.sftp:
            created = await super()._make_directory(directory, mode)
            self._remote.made.add(directory.destination)
        else:
            created = bool(directory.transfer.tree and directory.transfer.tree.is_new)
            self._remote.want(directory.destination, mode)
            self._transfers[directory.transfer] = None
        if created:
            self._new.add(directory.destination)
        return created

    async def finish(self) -> None:
        if self._server.sftp or self._options.dry_run:
            await super().finish()
            return
        await self._for_all([*self._transfers], self._remote.make_those_wanted)
        wanted = self._links_to_make()
        links = [(url, Stat("link", target=target)) for _, _, url, target in wanted]
        await self._for_all(
            [link[0] for link in wanted], lambda operation: self._remote.make_links(operation, links)
        )
        created = {url.file_path for url in self._remote.created}
        destinations = (directory.destination for directory in self._directories)
        self._created.update(url for url in destinations if plain(url).file_path in created)
        attributes = [(directory.destination, stat) for directory, stat in self._attributes()]
        await self._for_all(
            [*self._transfers], lambda operation: self._remote.set_attributes(operation, attributes)
        )

    async def _for_all(self, transfers: list[Transfer], work: Callable[[Operation], Awaitable[None]]) -> None:
        """One step that serves several requests."""
        planner = self._planner
        holds = [planner.hold(it, it.destination, it.source, Stat("directory")) for it in {*transfers}]

        async def step() -> None:
            await work(self._operation(transfers[0], transfers[0].destination))
            for hold in holds:
                planner.release(hold)

        if holds:
            planner.step(holds, step)
            await self._queue.wait()
