"""Walks trees as any transport does, but hands their files to a router, and can do without SFTP."""

import os
from collections.abc import Awaitable, Callable

from sluice.batch.transfer import File, Transfer
from sluice.batch.trees import Directory, Trees
from sluice.delta.directories import Directories
from sluice.delta.groups import PlannedFile
from sluice.delta.router import Router
from sluice.delta.server import plain
from sluice.file_transfer.operation import Operation
from sluice.file_transfer.progress import ProgressTracker
from sluice.metadata import Stat
from sluice.transports.contract import Listing
from sluice.urls import Url


class _RoutedTrees(Trees):
    def __init__(self, router: Router) -> None:
        super().__init__(router.coordinator, router.mover)
        self._router = router
        self._server = router.server
        self._apart: set[Url] = set()  # directories whose files cannot share a run with those above

    def _queue_walk(self, directory: Directory) -> None:
        work = self._router.listing(self.walk, directory)
        self._queue.add(directory.transfer, directory.remote, work, urgent=True)

    def _queue_file(self, parent: Directory, source: Url, destination: Url, stat: Stat) -> None:
        file = PlannedFile(parent.transfer, source, destination, stat, self._progress)
        depth = 0 if self._apart and parent.destination in self._apart else len(parent.ancestors)
        self._router.add(file, depth, is_new=parent.destination in self._created)


class DownloadTrees(_RoutedTrees):
    async def _list(self, directory: Directory) -> Listing:
        if self._server.sftp:
            return await super()._list(directory)
        return await self._server.list(directory.transfer.operation(directory.source), directory.source)

    async def _make_directory(self, directory: Directory, mode: int) -> bool:
        path, depth = directory.destination.file_path, len(directory.ancestors)
        created = await super()._make_directory(directory, mode)
        if os.stat(path).st_dev != os.stat(path.rsplit("/", depth)[0] or "/").st_dev:
            self._apart.add(directory.destination)  # a file cannot be renamed from a stage on another disk
        return created


class UploadTrees(_RoutedTrees):
    def __init__(self, router: Router, directories: Directories) -> None:
        super().__init__(router)
        self._remote = directories
        self._transfers: set[Transfer] = set()

    async def _make_directory(self, directory: Directory, mode: int) -> bool:
        if not self._server.sftp:
            self._remote.want(directory.destination, mode)
            self._transfers.add(directory.transfer)
            return False
        created = await super()._make_directory(directory, mode)
        self._remote.made.add(directory.destination)
        return created

    async def finish(self) -> None:
        if self._server.sftp or self._options.dry_run:
            await super().finish()
            return
        remote = self._remote
        await self._for_all(self._transfers, remote.make_those_wanted)
        wanted = self._links_to_make()
        links = [(url, Stat("link", target=target)) for _, _, url, target in wanted]
        await self._for_all({link[0] for link in wanted}, lambda it: remote.make_links(it, links))
        created = {url.file_path for url in remote.created}
        destinations = (directory.destination for directory in self._directories)
        self._created.update(url for url in destinations if plain(url).file_path in created)
        attributes = [(directory.destination, stat) for directory, stat in self._attributes()]
        await self._for_all(self._transfers, lambda it: remote.set_attributes(it, attributes))

    async def _for_all(self, transfers: set[Transfer], work: Callable[[Operation], Awaitable[None]]) -> None:
        """One piece of work that serves several requests. Its progress is not shown."""
        holds = [File(it, it.source, it.destination, None, ProgressTracker(None)) for it in transfers]

        async def shared() -> None:
            await work(holds[0].transfer.operation(holds[0].destination))
            for hold in holds:
                hold.close()

        if holds:
            self._queue.add_shared(holds, shared)
            await self._queue.wait()
