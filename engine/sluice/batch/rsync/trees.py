"""Walks trees as any transport does, but hands their files to a planner, and can do without SFTP."""

import functools
import os
from collections.abc import Awaitable, Callable

from sluice.batch.errand import Errand
from sluice.batch.rsync.planner import Planner
from sluice.batch.rsync.uploads import Uploads
from sluice.batch.trees import Directory, Trees
from sluice.errors import Kind, TransferError
from sluice.metadata import Stat
from sluice.transports.contract import Listing
from sluice.urls import Url


class RsyncTrees(Trees):
    def __init__(self, planner: Planner) -> None:
        super().__init__(planner.coordinator, planner.steps, planner.files)
        self._planner = planner
        self._server = planner.server
        self._new: set[Url] = set()
        self._depths: dict[Url, int] = {}

    def _queue_walk(self, directory: Directory) -> None:
        work = self._planner.listing(functools.partial(self.walk, directory))
        self._steps.add(directory.errand, directory.far, work, urgent=True)

    def _queue_file(self, parent: Directory, source: Url, destination: Url, stat: Stat) -> None:
        errand = parent.errand
        far, near = (destination, source) if errand.upload else (source, destination)
        depth = self._depths.get(parent.destination, len(parent.ancestors))
        self._planner.add(self._planner.hold(errand, far, near, stat), depth, parent.destination in self._new)

    async def _list(self, directory: Directory) -> Listing:
        if directory.errand.upload or self._server.sftp:
            return await super()._list(directory)
        return await self._server.list(self._job(directory.errand, directory.source), directory.source)

    async def _make_directory(self, directory: Directory, mode: int) -> bool:
        destination, planner = directory.destination, self._planner
        if not isinstance(planner, Uploads):
            created = await super()._make_directory(directory, mode)
            if not _is_on_one_disk(destination.file_path, len(directory.ancestors)):
                self._depths[destination] = 0  # its files need a stage of their own
        elif self._server.sftp:
            created = await super()._make_directory(directory, mode)
            planner.has_made(destination)
        else:
            planner.unmade[destination] = Stat("directory", mode=mode)
            created = await self._is_missing(directory)
        if created:
            self._new.add(destination)
        return created

    async def _is_missing(self, directory: Directory) -> bool:
        """Only the top of a tree is worth a run of rsync to ask."""
        destination = directory.destination
        if directory.ancestors:
            return destination.parent in self._new
        try:
            _, stat = await self._server.resolve(self._job(directory.errand, destination), destination)
        except TransferError as error:
            if error.passing:
                raise
            return error.kind is Kind.NOT_FOUND
        if stat.kind != "directory":
            raise TransferError(
                Kind.INVALID, f"{destination.file_path} should be a directory, but a file is there"
            )
        return False

    async def finish(self) -> None:
        planner = self._planner
        if self._server.sftp or not isinstance(planner, Uploads) or self._options.dry_run:
            await super().finish()
            return
        links = [(errand, url, Stat("link", target=target)) for errand, _, url, target in self._links]
        attributes = [(it.errand, it.destination, it.stat) for it in self._directories]
        await self._for_all(self._errands, planner.make_directories)
        for wanted, options in ((links, ("-l",)), (attributes, ("--ignore-existing", "--perms", "--times"))):
            shape = functools.partial(self._server.shape, wanted=[it[1:] for it in wanted], options=options)
            await self._for_all([it[0] for it in wanted], shape)

    async def _for_all(self, errands: list[Errand], work: Callable[..., Awaitable[None]]) -> None:
        """One step that serves several requests."""
        planner = self._planner
        parcels = [
            planner.hold(it, it.destination, it.source, Stat("directory")) for it in dict.fromkeys(errands)
        ]

        async def step() -> None:
            await work(self._job(errands[0], errands[0].destination))
            for parcel in parcels:
                planner.release(parcel)

        if parcels:
            planner.step(parcels, step)
            await self._steps.wait()

    @functools.cached_property
    def _errands(self) -> list[Errand]:
        return []

    async def start(self, errand: Errand, stat: Stat) -> None:
        self._errands.append(errand)
        await super().start(errand, stat)


def _is_on_one_disk(path: str, depth: int) -> bool:
    return not depth or os.stat(path).st_dev == os.stat(path.rsplit("/", depth)[0] or "/").st_dev
