"""Finds the uploads that belong to one tree."""

import os

from sluice.batch.errand import Errand
from sluice.batch.uploaded_tree import UploadedTree
from sluice.model import Upload
from sluice.transports import TRAITS
from sluice.urls import Url, file_url


def group_uploads(errands: list[Errand]) -> None:
    """A tree is a directory's request with all requests below it, or those that name it as their `tree`."""
    uploads = [
        it for it in errands if it.upload and TRAITS[it.destination.origin.scheme].renames is not False
    ]
    directories = {it: _ends(it) for it in uploads if os.path.isdir(it.source.file_path)}
    grouping = _Grouping(set(directories.values()))
    for errand in uploads:
        assert isinstance(errand.request, Upload)
        named = errand.request.tree
        if errand in directories:
            near, far = directories[errand]
            errand.tree = grouping.tree_of(near, far, named)
            if errand.tree and errand.tree.root != far:
                errand.tree.directories.append(errand.destination)
        elif (named or directories) and errand.source.name == errand.destination.name:
            errand.tree = grouping.tree_of(errand.source.parent, errand.destination.parent, named)


class _Grouping:
    def __init__(self, directories: set[tuple[Url, Url]]) -> None:
        self._directories = directories
        self._by_root: dict[Url, UploadedTree] = {}
        self._known: dict[object, UploadedTree | None] = {}

    def tree_of(self, near: Url, far: Url, named: str | os.PathLike[str] | None) -> UploadedTree | None:
        """Of the directory `near`, which goes to `far`."""
        key = near, far, named
        if key not in self._known:
            root = self._root(near, far, file_url(named).path.rstrip("/") + "/" if named else None)
            self._known[key] = self._by_root.setdefault(root, UploadedTree(root)) if root else None
        return self._known[key]

    def _root(self, near: Url, far: Url, top: str | None) -> Url | None:
        root = None
        while True:
            if (near, far) in self._directories or (top and f"{near.path}/".startswith(top)):
                root = far
            if near.name != far.name or near.name in ("", "..") or far.path == "/~":
                return root
            near, far = near.parent, far.parent


def _ends(errand: Errand) -> tuple[Url, Url]:
    near, far = (
        Url(url.origin, url.path.rstrip("/") or "/", url.query) for url in (errand.source, errand.destination)
    )
    return near, far
