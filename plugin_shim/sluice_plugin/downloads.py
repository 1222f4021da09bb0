"""Download ads as requests."""

import os
from dataclasses import replace
from typing import NamedTuple

from sluice import Download, Kind, TransferError
from sluice.errors import stopped_by
from sluice_plugin import nodelocal, nraorsync
from sluice_plugin.ads.input_file import FileAd
from sluice_plugin.context import Context
from sluice_plugin.earlier_files import earlier_files
from sluice_plugin.inputs import brings_nothing, dropped_inputs
from sluice_plugin.item import Item
from sluice_plugin.job import name_in_sandbox
from sluice_plugin.preflight import check_outputs
from sluice_plugin.sandbox import KNOWN_HOSTS, SETTINGS


class Plan(NamedTuple):
    items: list[Item]
    superseded: frozenset[str] = frozenset()  # a checkpoint's files, which replace the inputs of their names
    other_inputs: frozenset[str] = frozenset()  # files that a download could replace, and must not


def plan_downloads(ads: list[FileAd], context: Context) -> Plan:
    """After any fault nothing is fetched: a job cannot run on a part of its input."""
    job = context.job
    ads = [*ads, *dropped_inputs(ads, context)]
    prefix = job.checkpoint_prefix
    checkpoint = {ad for ad in ads if prefix and ad.url.startswith(prefix)}
    earlier = earlier_files([ad for ad in ads if ad not in checkpoint], context)
    superseded = frozenset(os.path.normpath(ad.path) for ad in checkpoint) | (
        earlier if job.resumes else set()
    )
    checksums = _pinned_checksums(ads, context)
    items = []
    for ad in ads:
        try:
            if ad in checkpoint:
                items.append(_item(ad, None, context))
            elif ad.path in superseded:
                items.append(Item(ad, notes=("left out: the checkpoint has a file of this name",)))
            else:
                items.append(
                    _item(ad, checksums.get(os.path.basename(ad.path)) if checksums else None, context)
                )
        except TransferError as error:
            return Plan([Item(other, error=error if other is ad else stopped_by(error)) for other in ads])
    # First in the batch, so that a refused key is known before the inputs have moved.
    items[0] = replace(items[0], requests=(*check_outputs(context), *items[0].requests))
    nodelocal.release_sets([ad.url for ad in ads], context)
    return Plan(items, superseded - context.protected, frozenset(earlier - superseded))


def _item(ad: FileAd, checksum: str | None, context: Context) -> Item:
    if (name := context.sandbox.name(ad.path)) in (SETTINGS, KNOWN_HOSTS):
        why = f"{name} decides what is trusted, so it cannot come from a URL"
        raise TransferError(Kind.INVALID, f"{why}; list it as an ordinary file in transfer_input_files")
    if brings_nothing(ad.url):
        return Item(ad)
    url = nodelocal.engine_url(nraorsync.engine_url(ad.url, context), context.job)
    return Item(ad, (Download(url, ad.path, checksum),))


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
