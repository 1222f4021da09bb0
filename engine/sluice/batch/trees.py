"""Walks a directory in either direction. Files start to move while the listing goes on."""

import functools
import os
from collections.abc import Iterator
from typing import NamedTuple

from sluice.batch.errand import Errand
from sluice.batch.files import Files
from sluice.batch.steps import Steps
from sluice.bounds import MAX_TREE_DEPTH, MAX_TREE_ENTRIES
from sluice.errors import Kind, TransferError
from sluice.metadata import Stat
from sluice.model import Upload
from sluice.scheduling.coordinator import Coordinator
from sluice.scheduling.job import Job
from sluice.scheduling.streams import LARGEST_LIGHT
from sluice.storage.partial import TEMPORARY_NAME, permission_bits
from sluice.transports import TRAITS
from sluice.transports.contract import Listing, Transport, past_limit
from sluice.urls import Url


class Directory(NamedTuple):
    errand: Errand
    source: Url
    destination: Url
    stat: Stat
    ancestors: tuple[str | None, ...] = ()  # their versions, which tell local directories apart

    @property
    def far(self) -> Url:
        return self.errand.far(self.source, self.destination)


class Trees:
    """Links are made only after every file of the batch, so nothing is ever written through one of them."""

    def __init__(self, coordinator: Coordinator, steps: Steps, files: Files) -> None:
        self._coordinator = coordinator
        self._steps = steps
        self._files = files
        self._options = coordinator.options
        self._protected = frozenset(map(_real_parent, self._options.protected))
        self._withheld = frozenset(map(_real_parent, self._options.withheld))
        self._superseded = frozenset(map(_real_parent, self._options.superseded))
        self._entries = 0
        self._links: list[tuple[Errand, Url, Url, str]] = []
        self._directories: list[Directory] = []  # whose mode and time are set once nothing changes them
        self._created: set[Url] = set()

    async def start(self, errand: Errand, stat: Stat) -> None:
        """The request's source has turned out to be a directory."""
        if errand.pinned:
            raise TransferError(
                Kind.INVALID, "it is a directory, and a checksum can be pinned only for a file"
            )
        recursive = not isinstance(errand.request, Upload) or errand.request.recursive
        await self.walk(Directory(errand, errand.source, errand.destination, stat), recursive)

    async def walk(self, directory: Directory, recursive: bool = True) -> None:
        errand, source = directory.errand, directory.source
        if len(directory.ancestors) > MAX_TREE_DEPTH:
            raise past_limit("the depth of the tree", MAX_TREE_DEPTH)
        listing = await self._list(directory) if recursive else []
        self._check(directory, listing)
        await self._make(directory)
        near = os.path.realpath(errand.near(source, directory.destination).file_path)
        for name, stat in listing:
            if not TEMPORARY_NAME.fullmatch(name):
                await self._take(directory, name, stat, os.path.join(near, name))

    async def _list(self, directory: Directory) -> Listing:
        job = self._job(directory.errand, directory.source)
        return await job.call(Transport.list, directory.source, not job.host.settings.dav.no_dot_files)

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
        errand, _, destination, stat, ancestors = directory
        if self._options.dry_run:
            return
        if ancestors and not errand.upload and os.path.islink(destination.file_path):
            message = f"{destination.file_path} is a symbolic link, and a download never writes through one"
            raise TransferError(Kind.INVALID, message)
        mode = 0o777 if stat.mode is None else permission_bits(stat) | 0o700
        if await self._make_directory(directory, mode) or (errand.tree and errand.tree.lacked(destination)):
            self._files.leftovers.is_new(destination)
            self._created.add(destination)
        if stat.mode is not None and TRAITS[destination.origin.scheme].links:
            self._directories.append(directory)

    def _attributes(self) -> Iterator[tuple[Directory, Stat]]:
        """A directory that was there keeps its mode. If it only receives contents, its time is not set."""
        for directory in reversed(self._directories):
            errand, source, destination, stat, _ = directory
            same = source.name == destination.name and "/" not in (source.path[-1], destination.path[-1])
            if destination in self._created:
                yield directory, stat
            elif same and not errand.spoiled_by:
                yield directory, stat._replace(mode=None)

    async def _make_directory(self, directory: Directory, mode: int) -> bool:
        url = directory.destination
        return await self._job(directory.errand, url).call(Transport.make_directory, url, mode)

    async def _take(self, parent: Directory, name: str, stat: Stat, near: str) -> None:
        errand = parent.errand
        source, destination = parent.source.child(name), parent.destination.child(name)
        far = errand.far(source, destination)
        try:
            if stat.kind == "link" and not TRAITS[destination.origin.scheme].links:
                stat = await self._follow(parent, source)
                near = os.path.realpath(near)
            if near in (self._withheld if errand.upload else self._superseded):
                return
            if not errand.upload and near in self._protected:
                raise TransferError(Kind.FORBIDDEN, f"a downloaded tree may not create or replace {near}")
            if stat.kind == "link":
                self._files.claim(errand, source, destination)
        except TransferError as error:
            self._steps.fail(errand, error, far)
            return
        if stat.kind == "file":
            self._files.announce(stat.size)
            self._queue_file(parent, source, destination, stat)
        elif stat.kind == "directory":
            ancestors = (*parent.ancestors, parent.stat.version)
            self._queue_walk(Directory(errand, source, destination, stat, ancestors))
        elif stat.kind == "link":
            self._links.append((errand, far, destination, stat.target or ""))
        else:
            errand.note(f"{source} was left out, as it is not a file, a directory or a link")

    def _queue_file(self, parent: Directory, source: Url, destination: Url, stat: Stat) -> None:
        errand = parent.errand
        work = functools.partial(self._files.move_listed, errand, source, destination, stat.size)
        self._steps.add(errand, errand.far(source, destination), work, (stat.size or 0) > LARGEST_LIGHT)

    def _queue_walk(self, directory: Directory) -> None:
        self._steps.add(directory.errand, directory.far, functools.partial(self.walk, directory), urgent=True)

    async def _follow(self, parent: Directory, link: Url) -> Stat:
        """Where the destination has no links, the target's bytes go."""
        stat = await self._job(parent.errand, link).call(Transport.stat, link, False)
        if stat.kind == "directory" and stat.version in (*parent.ancestors, parent.stat.version):
            raise TransferError(Kind.INVALID, f"the link {link.file_path} leads to a directory that holds it")
        return stat

    def _links_to_make(self) -> list[tuple[Errand, Url, Url, str]]:
        return [link for link in self._links if not link[0].spoiled_by]

    async def finish(self) -> None:
        if self._options.dry_run:
            return
        for errand, far, destination, target in self._links_to_make():
            job = self._job(errand, destination)
            self._steps.add(
                errand, far, functools.partial(job.call, Transport.make_link, destination, target)
            )
        await self._steps.wait()
        for directory, stat in self._attributes():
            errand, destination = directory.errand, directory.destination
            call = self._job(errand, destination).call
            work = functools.partial(call, Transport.set_attributes, destination, stat)
            self._steps.add(errand, directory.far, work)
        await self._steps.wait()

    def _job(self, errand: Errand, url: Url) -> Job:
        return Job(self._coordinator, url, errand.result)


def _real_parent(path: str) -> str:
    directory, name = os.path.split(path)
    return os.path.join(os.path.realpath(directory), name)
