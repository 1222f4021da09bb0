"""A batch's `rsyncssh` requests. They start together, once it is known what their server offers."""

import time

from sluice.batch.coordinator import Coordinator
from sluice.batch.mover import Mover
from sluice.batch.planner import Planner, unless_missing
from sluice.batch.transfer import Transfer
from sluice.delta.downloads import Downloads
from sluice.delta.groups import PlannedFile
from sluice.delta.router import Router
from sluice.delta.server import Server
from sluice.delta.uploads import Uploads
from sluice.file_transfer.operation import Operation
from sluice.metadata import Stat
from sluice.urls import Origin


class RsyncPlanner(Planner):
    def __init__(self, coordinator: Coordinator, mover: Mover) -> None:
        super().__init__(coordinator, mover)
        self._requests: dict[tuple[Origin, bool], list[PlannedFile]] = {}
        self._servers: dict[Origin, Server] = {}  # one for both directions, since rrsync's lock is too
        self._routers: list[Router] = []

    def add(self, transfer: Transfer) -> None:
        file = PlannedFile(transfer, transfer.source, transfer.destination, None, self.coordinator.progress)
        files = self._requests.setdefault((file.remote.origin, transfer.upload), [])
        files.append(file)
        if len(files) == 1:
            self.coordinator.queue.add_shared(files, self._start, files)

    async def _start(self, files: list[PlannedFile]) -> None:
        first, began = files[0], time.time()
        for file in files:
            file.transfer.begin(began)
        server = await Server.meet(first.transfer.operation(first.remote))
        server = self._servers.setdefault(server.origin, server)
        if server.lacking:
            for file in files:
                file.transfer.result.note(f"{server.lacking} has no rsync, so whole files go by SFTP")
                self.queue(file)
        else:
            router = (Uploads if first.transfer.upload else Downloads)(self.coordinator, self.mover, server)
            self._routers.append(router)
            await router.listing(router.start, files)()

    async def finish(self) -> None:
        await super().finish()
        for router in self._routers:
            await router.finish()

    @staticmethod
    async def examine(operation: Operation) -> tuple[Stat | None, bool]:
        server = await Server.meet(operation)

        async def look() -> Stat:
            if server.sftp:
                return await operation.stat(digests=True)
            return (await server.follow_links(operation))[1]._replace(ranges=False)

        return await unless_missing(look()), not server.lacking
