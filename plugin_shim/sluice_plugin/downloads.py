"""Download ads as requests."""

import os
from dataclasses import replace

from sluice import Download, Kind, TransferError
from sluice_plugin import nodelocal, nraorsync
from sluice_plugin.ads.input_file import FileAd
from sluice_plugin.context import Context
from sluice_plugin.item import Item
from sluice_plugin.job import name_in_sandbox
from sluice_plugin.preflight import check_outputs
from sluice_plugin.sandbox import KNOWN_HOSTS, SETTINGS

# An input that brings nothing. It makes HTCondor call the plugin, which checks the outputs, in time.
CHECK_ONLY = ":///.sluice-check"


def plan_downloads(ads: list[FileAd], context: Context) -> list[Item]:
    """Raises TransferError for any fault: a job cannot run on a part of its input."""
    checksums = _pinned_checksums(ads, context)
    trusted = {context.sandbox.path(name): name for name in (SETTINGS, KNOWN_HOSTS)}
    items = []
    for ad in ads:
        if ad.path in trusted:
            why = f"{trusted[ad.path]} decides what is trusted, so it cannot come from a URL"
            raise TransferError(Kind.INVALID, f"{why}; list it as an ordinary file in transfer_input_files")
        if ad.url.endswith(CHECK_ONLY) or nodelocal.is_release(ad.url):
            items.append(Item(ad))
            continue
        checksum = checksums.get(os.path.basename(ad.path)) if checksums else None
        url = nodelocal.engine_url(nraorsync.engine_url(ad.url, context), context.job)
        items.append(Item(ad, (Download(url, ad.path, checksum),)))
    # First in the batch, so that a refused key is known before the inputs have moved.
    items[0] = replace(items[0], requests=(*check_outputs(context), *items[0].requests))
    nodelocal.release_sets([ad.url for ad in ads], context)
    return items


def _pinned_checksums(ads: list[FileAd], context: Context) -> dict[str, str]:
    pins = context.job.file_list("SluiceChecksums")
    if not pins:
        return {}
    # HTCondor may split a job's inputs among several calls.
    urls = [entry for entry in context.job.file_list("TransferInput") if context.serves(entry)]
    names = {*map(name_in_sandbox, urls), *(os.path.basename(ad.path) for ad in ads)}
    checksums: dict[str, str] = {}
    for pin in pins:
        name, _, checksum = map(str.strip, pin.rpartition("="))
        if not name or not checksum:
            raise _bad_pin(pin, 'should look like "NAME=sha256:HEX", with commas between entries')
        if name not in names:
            raise _bad_pin(pin, "names no input that Sluice fetches; use the file's name in the sandbox")
        if checksums.setdefault(name, checksum) != checksum:
            raise _bad_pin(pin, f"is the second for {name}; keep one")
    return checksums


def _bad_pin(pin: str, why: str) -> TransferError:
    return TransferError(Kind.INVALID, f"the entry {pin[:200]} of +SluiceChecksums {why}")
