"""Finds the uploads that belong to one tree."""

import os
from collections.abc import Iterable

from sluice.batch.transfer import Transfer
from sluice.batch.uploaded_tree import UploadedTree
from sluice.file_transfer.leftovers import Leftovers
from sluice.file_transfer.markers import Output
from sluice.model import Upload
from sluice.urls import Url, file_url


def group_uploads(transfers: Iterable[Transfer]) -> None:
    """A tree is a directory's request with all requests below it, or those that name it as their `tree`."""
    uploads = [it for it in transfers if it.upload and it.destination.origin.traits.temporary_names]
    directories = {it: _ends(it) for it in uploads if os.path.isdir(it.source.file_path)}
    grouping = _Grouping(set(directories.values()))
    for transfer in uploads:
        assert isinstance(transfer.request, Upload)
        named = transfer.request.tree
        if transfer in directories:
            local, remote = directories[transfer]
            transfer.tree = grouping.tree_of(local, remote, named)
            if transfer.tree and transfer.tree.root != remote:
                transfer.tree.directories.append(transfer.destination)
        elif (named or directories) and transfer.source.name == transfer.destination.name:
            transfer.tree = grouping.tree_of(transfer.source.parent, transfer.destination.parent, named)


def announce_uploads(transfers: Iterable[Transfer], leftovers: Leftovers) -> None:
    for it in transfers:
        if isinstance(it.request, Upload):
            leftovers.expect(Output(it.source.file_path, it.destination, it.request.recursive))


class _Grouping:
    def __init__(self, directories: set[tuple[Url, Url]]) -> None:
        self._directories = directories
        self._by_root: dict[Url, UploadedTree] = {}
        self._known: dict[object, UploadedTree | None] = {}

    def tree_of(self, local: Url, remote: Url, named: str | os.PathLike[str] | None) -> UploadedTree | None:
        """Of the directory `local`, which goes to `remote`."""
        key = local, remote, named
        if key not in self._known:
            root = self._root(local, remote, file_url(named).path.rstrip("/") + "/" if named else None)
            self._known[key] = self._by_root.setdefault(root, UploadedTree(root)) if root else None
        return self._known[key]

    def _root(self, local: Url, remote: Url, top: str | None) -> Url | None:
        root = None
        while True:
            if (local, remote) in self._directories or (top and f"{local.path}/".startswith(top)):
                root = remote
            if local.name != remote.name or local.name in ("", "..") or remote.path == "/~":
                return root
            local, remote = local.parent, remote.parent


def _ends(transfer: Transfer) -> tuple[Url, Url]:
    local, remote = (
        Url(url.origin, url.path.rstrip("/") or "/", url.query)
        for url in (transfer.source, transfer.destination)
    )
    return local, remote
