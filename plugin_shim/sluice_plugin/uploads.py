"""Upload ads as requests."""

import os

from sluice import TransferError, Upload
from sluice.urls import escape
from sluice_plugin import nodelocal, nraorsync
from sluice_plugin.ads.input_file import FileAd
from sluice_plugin.context import Context
from sluice_plugin.item import Item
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
        return Item(ad, (Upload(ad.path, url, recursive=whole_tree, keep=self._keep),))

    def _url(self, ad: FileAd) -> str:
        """HTCondor appends a file's own name, unescaped, to what the user typed."""
        if nraorsync.is_nraorsync(ad.url):
            return nraorsync.engine_url(ad.url, self._context)
        name = self._context.sandbox.name(ad.path)
        if ad.url.endswith(f"/{name}"):
            return ad.url.removesuffix(name) + escape(os.path.normpath(name).lstrip("/"))
        directory, _, name = ad.path.rpartition("/")
        remapped = self._directories.get(directory)
        if remapped and ad.url == f"{remapped.url}/{name}":
            return f"{self._url(remapped)}/{escape(name)}"
        return ad.url
