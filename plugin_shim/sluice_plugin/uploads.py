"""Upload ads as requests."""

import os

from sluice import TransferError, Upload
from sluice.schemes import SCHEMES
from sluice.urls import escape
from sluice_plugin import nodelocal, nraorsync
from sluice_plugin.ads.input_file import FileAd
from sluice_plugin.context import Context
from sluice_plugin.item import Item
from sluice_plugin.job import scheme_of
from sluice_plugin.sandbox import STDERR, STDOUT


def plan_uploads(ads: list[FileAd], context: Context) -> list[Item]:
    """A fault fails only its own ad: the sandbox is about to go, so every other output gets its chance."""
    planner = _Planner(ads, context)
    return nraorsync.add_outputs([planner.item(ad) for ad in ads], context)


class _Planner:
    def __init__(self, ads: list[FileAd], context: Context) -> None:
        self._context = context
        self._keep = context.job.keeps_outputs
        self._withheld = context.withheld - {context.sandbox.path(STDOUT), context.sandbox.path(STDERR)}
        self._typed = set(context.job.remaps.values())
        self._parents = {ad.path.rpartition("/")[0] for ad in ads}
        self._directories = {ad.path: ad for ad in ads if ad.path in self._parents}

    def item(self, ad: FileAd) -> Item:
        if os.path.normpath(ad.path) in self._withheld:
            return Item(ad, notes=("left out: keys and HTCondor's own files never go up",))
        try:
            url = nodelocal.engine_url(self._url(ad), self._context.job)
        except TransferError as error:
            return Item(ad, error=error)
        whole_tree = ad.path not in self._parents and os.path.isdir(ad.path)
        return Item(ad, (Upload(ad.path, url, whole_tree, self._keep, self._tree_of(ad.path)),))

    def _tree_of(self, path: str) -> str | None:
        """HTCondor names a directory's files one by one, and from 23.10 does not name the directory."""
        sandbox = self._context.sandbox
        top, slash, _ = os.path.normpath(sandbox.name(path)).partition("/")
        return sandbox.path(top) if slash and top not in ("", "..") else None

    def _url(self, ad: FileAd) -> str:
        """HTCondor appends a file's own name, unescaped, to what the user typed."""
        if ad.url.endswith("/") and not os.path.isdir(ad.path):  # a file that is remapped to a directory
            return below(
                nraorsync.engine_url(ad.url, self._context).removesuffix("/"), os.path.basename(ad.path)
            )
        if nraorsync.is_nraorsync(ad.url):
            return nraorsync.engine_url(ad.url, self._context)
        name = self._context.sandbox.name(ad.path)
        if ad.url.endswith(f"/{name}") and not (ad.url in self._typed and {"?", "#"} & set(ad.url)):
            return below(ad.url.removesuffix(f"/{name}"), os.path.normpath(name).lstrip("/"))
        directory, _, name = ad.path.rpartition("/")
        remapped = self._directories.get(directory)
        if remapped and ad.url == f"{remapped.url}/{name}":
            return below(self._url(remapped), name)
        return ad.url


def below(directory: str, name: str) -> str:
    """After a query or fragment, the name would be no part of the path: outputs would replace each other."""
    scheme = SCHEMES.get(scheme_of(directory))
    if not (scheme and scheme.has_query):
        return f"{directory}/{escape(name)}"
    path, mark, query = directory.partition("#")[0].partition("?")
    return f"{path.rstrip('/') if mark else path}/{escape(name)}{mark}{query}"
