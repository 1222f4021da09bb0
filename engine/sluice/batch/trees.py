"""Walks a directory in either direction. Files start to move while the listing goes on."""

import functools
import os
from collections.abc import Iterator
from typing import NamedTuple

from sluice.batch.coordinator import Coordinator
from sluice.batch.mover import Mover
from sluice.batch.transfer import File, Transfer
from sluice.bounds import MAX_TREE_DEPTH, MAX_TREE_ENTRIES
from sluice.errors import Kind, TransferError
from sluice.file_transfer.fallback import call_alone_if_refused
from sluice.hosts.loads import LARGEST_LIGHT
from sluice.metadata import Stat
from sluice.model import Upload
from sluice.storage.partial import TEMPORARY_NAME, permission_bits
from sluice.transports.contract import Listing, Transport, past_limit
from sluice.urls import Url


class Directory(NamedTuple):
    transfer: Transfer
    source: Url
    destination: Url
    stat: Stat
    ancestors: tuple[str | None, ...] = ()  # their versions, which tell local directories apart

    @property
    def remote(self) -> Url:
        return self.transfer.remote(self.source, self.destination)


class Trees:
    """Links are made only after every file of the batch, so nothing is ever written through one of them."""

    def __init__(self, coordinator: Coordinator, mover: Mover) -> None:
        self._progress = coordinator.progress
        self._queue = coordinator.queue
        self._mover = mover
        self._options = coordinator.options
        self._protected = frozenset(map(_real_parent, self._options.protected))
        self._withheld = frozenset(map(_real_parent, self._options.withheld))
        self._superseded = frozenset(map(_real_parent, self._options.superseded))
        self._entries = 0
        self._links: list[tuple[Transfer, Url, Url, str]] = []
        self._directories: list[Directory] = []  # whose mode and time are set once nothing changes them
        self._created: set[Url] = set()

    async def start(self, request: File, stat: Stat) -> None:
        """The request's source has turned out to be a directory."""
        transfer = request.transfer
        request.withdraw()
        if transfer.pinned:
            raise TransferError(
                Kind.INVALID, "it is a directory, and a checksum can be pinned only for a file"
            )
        recursive = not isinstance(transfer.request, Upload) or transfer.request.recursive
        await self.walk(Directory(transfer, transfer.source, transfer.destination, stat), recursive)

    async def walk(self, directory: Directory, recursive: bool = True) -> None:
        transfer, source = directory.transfer, directory.source
        if len(directory.ancestors) > MAX_TREE_DEPTH:
            raise past_limit("the depth of the tree", MAX_TREE_DEPTH)
        listing = await self._list(directory) if recursive else []
        self._check(directory, listing)
        await self._make(directory)
        local = os.path.realpath(transfer.local(source, directory.destination).file_path)
        for name, stat in listing:
            if not TEMPORARY_NAME.fullmatch(name):
                await self._take(directory, name, stat, os.path.join(local, name))

    async def _list(self, directory: Directory) -> Listing:
        operation = directory.transfer.operation(directory.source)
        need_dot_files = not operation.host.settings.dav.no_dot_files
        return await call_alone_if_refused(operation, Transport.list, operation.url, need_dot_files)

    def _check(self, directory: Directory, listing: Listing) -> None:
        self._entries += len(listing)
        if self._entries > MAX_TREE_ENTRIES:
            raise past_limit("the number of entries in one batch's trees", MAX_TREE_ENTRIES)
        names = set()
        for name, stat in listing:
            if name in ("", ".", "..") or "/" in name or "\0" in name or name in names:
                raise TransferError(
                    Kind.TRANSFER, f"the server lists a name that cannot be in a directory: {name!r}"
                )
            if stat.kind == "link" and (not stat.target or "\0" in stat.target):
                raise TransferError(Kind.TRANSFER, f"the server gives the link {name!r} an impossible target")
            names.add(name)
        source, destination = directory.source, directory.destination
        if source.origin == destination.origin and not directory.ancestors:
            inner, outer = (os.path.realpath(url.file_path) + "/" for url in (destination, source))
            if inner.startswith(outer):
                raise TransferError(Kind.INVALID, "a directory cannot be copied into itself")

    async def _make(self, directory: Directory) -> None:
        transfer, _, destination, stat, ancestors = directory
        if self._options.dry_run:
            return
        if ancestors and not transfer.upload and os.path.islink(destination.file_path):
            message = f"{destination.file_path} is a symbolic link, and a download never writes through one"
            raise TransferError(Kind.INVALID, message)
        mode = 0o777 if stat.mode is None else permission_bits(stat) | 0o700
        if await self._make_directory(directory, mode) or (
            transfer.tree and transfer.tree.lacked(destination)
        ):
            self._mover.leftovers.is_new(destination)
            self._created.add(destination)
        else:
            await self._mover.read_only.open_up(transfer, destination, stat)
        if stat.mode is not None and destination.origin.traits.has_modes:
            self._directories.append(directory)

    def _attributes(self) -> Iterator[tuple[Directory, Stat]]:
        """A directory that was there keeps its mode. If it only receives contents, its time is not set."""
        for directory in reversed(self._directories):
            transfer, source, destination, stat, _ = directory
            same = source.name == destination.name and "/" not in (source.path[-1], destination.path[-1])
            if destination in self._created:
                yield directory, stat
            elif same and not transfer.spoiled_by:
                yield directory, stat._replace(mode=None)

    async def _make_directory(self, directory: Directory, mode: int) -> bool:
        url = directory.destination
        return await call_alone_if_refused(
            directory.transfer.operation(url), Transport.make_directory, url, mode
        )

    async def _take(self, parent: Directory, name: str, stat: Stat, local: str) -> None:
        transfer = parent.transfer
        source, destination = parent.source.child(name), parent.destination.child(name)
        remote = transfer.remote(source, destination)
        try:
            if stat.kind == "link" and not destination.origin.traits.has_links:
                stat = await self._follow(parent, source)
                local = os.path.realpath(local)
            if local in (self._withheld if transfer.upload else self._superseded):
                return
            if not transfer.upload and local in self._protected:
                raise TransferError(Kind.FORBIDDEN, f"a downloaded tree may not create or replace {local}")
            if stat.kind == "link":
                self._mover.claim(transfer, source, destination)
        except TransferError as error:
            self._queue.fail(transfer, error, remote)
            return
        if stat.kind == "file":
            self._queue_file(parent, source, destination, stat)
        elif stat.kind == "directory":
            ancestors = (*parent.ancestors, parent.stat.version)
            self._queue_walk(Directory(transfer, source, destination, stat, ancestors))
        elif stat.kind == "link":
            self._links.append((transfer, remote, destination, stat.target or ""))
        else:
            transfer.result.note(f"{source} was left out, as it is not a file, a directory or a link")

    def _queue_file(self, parent: Directory, source: Url, destination: Url, stat: Stat) -> None:
        file = File(parent.transfer, source, destination, stat.size, self._progress)
        is_large = (stat.size or 0) > LARGEST_LIGHT
        self._queue.add(file.transfer, file.remote, self._mover.move_listed, file, urgent=is_large)

    def _queue_walk(self, directory: Directory) -> None:
        self._queue.add(directory.transfer, directory.remote, self.walk, directory, urgent=True)

    async def _follow(self, parent: Directory, link: Url) -> Stat:
        """Where the destination has no links, the target's bytes go."""
        stat = await parent.transfer.operation(link).stat()
        if stat.kind == "directory" and stat.version in (*parent.ancestors, parent.stat.version):
            raise TransferError(Kind.INVALID, f"the link {link.file_path} leads to a directory that holds it")
        return stat

    def _links_to_make(self) -> list[tuple[Transfer, Url, Url, str]]:
        return [link for link in self._links if not link[0].spoiled_by]

    async def finish(self) -> None:
        if self._options.dry_run:
            return
        for transfer, remote, url, target in self._links_to_make():
            call = functools.partial(transfer.operation(url).call, Transport.make_link, url, target)
            self._queue.add(transfer, remote, call)
        await self._queue.wait()
        for directory, stat in self._attributes():
            transfer, url = directory.transfer, directory.destination
            call = functools.partial(transfer.operation(url).call, Transport.set_attributes, url, stat)
            self._queue.add(transfer, directory.remote, call)
        await self._queue.wait()


def _real_parent(path: str) -> str:
    directory, name = os.path.split(path)
    return os.path.join(os.path.realpath(directory), name)
