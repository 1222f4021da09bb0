"""Download ads as requests."""

import contextlib
import os
import stat
from dataclasses import replace
from typing import NamedTuple

from sluice import Download, Kind, TransferError
from sluice.errors import stopped_by
from sluice_plugin import nodelocal, nraorsync
from sluice_plugin.ads.input_file import FileAd
from sluice_plugin.checkpoints.location import Checkpoint
from sluice_plugin.checkpoints.restore import finish_restore, plan_restore
from sluice_plugin.context import Context
from sluice_plugin.earlier_files import earlier_files
from sluice_plugin.inputs import brings_nothing, dropped_inputs
from sluice_plugin.item import Item
from sluice_plugin.job import scheme_of
from sluice_plugin.pins import Pins
from sluice_plugin.preflight import check_outputs
from sluice_plugin.sandbox import KNOWN_HOSTS, SETTINGS


class Plan(NamedTuple):
    items: list[Item]
    superseded: frozenset[str] = frozenset()  # a checkpoint's files, which replace the inputs of their names
    other_inputs: frozenset[str] = frozenset()  # files that a download could replace, and must not
    checkpoint: Checkpoint | None = None


def plan_downloads(ads: list[FileAd], context: Context) -> Plan:
    """After any fault nothing is fetched: a job cannot run on a part of its input."""
    ads = [*ads, *dropped_inputs(ads, context)]
    checkpoint = Checkpoint.among(ads, context)
    restored = plan_restore(filter(checkpoint.holds, ads), checkpoint) if checkpoint else []
    inputs = [ad for ad in ads if not checkpoint.holds(ad)] if checkpoint else ads
    earlier = earlier_files(inputs, context)
    superseded = frozenset(os.path.normpath(item.ad.path) for item in restored)
    superseded |= earlier if context.resumes else set()
    pins = Pins(ads, context)
    pins.check_common_files(ads)
    items = []
    for ad in inputs:
        try:
            if ad.path in superseded:
                items.append(Item(ad, notes=("left out: the checkpoint has a file of this name",)))
            else:
                items.append(_item(ad, pins, context))
        except TransferError as error:
            return Plan([Item(other, error=error if other is ad else stopped_by(error)) for other in ads])
    for item in restored:
        _check_name(item.ad, context)
    items += restored
    if not context.sandbox.is_staging:
        # First in the batch, so that a refused key is known before the inputs have moved.
        items[0] = replace(items[0], requests=(*check_outputs(context), *items[0].requests))
    nodelocal.release_sets([ad.url for ad in inputs], context)
    return Plan(items, superseded - context.protected, frozenset(earlier - superseded), checkpoint)


def _item(ad: FileAd, pins: Pins, context: Context) -> Item:
    _check_name(ad, context)
    if brings_nothing(ad.url):
        return Item(ad)
    url, checksum = pins.take_off(ad)
    url = nodelocal.engine_url(nraorsync.engine_url(url, context), context.job)
    return Item(ad, (Download(url, ad.path, checksum),))


def _check_name(ad: FileAd, context: Context) -> None:
    if (name := context.sandbox.name(ad.path)) in (SETTINGS, KNOWN_HOSTS):
        why = f"{name} decides what is trusted, so it cannot come from a URL"
        raise TransferError(Kind.INVALID, f"{why}; list it as an ordinary file in transfer_input_files")


def finish_downloads(plan: Plan, context: Context) -> None:
    """Once all have arrived."""
    checkpoint, restored = plan.checkpoint, []
    for ad in (item.ad for item in plan.items if item.requests):
        if checkpoint and checkpoint.holds(ad):
            restored.append(os.path.normpath(ad.path))
        elif scheme_of(ad.url) == "file":
            _make_writable(ad.path)
    if nraorsync.output_names(context) and not context.sandbox.is_staging:
        nraorsync.mark_inputs_arrived(context)
    if checkpoint:
        finish_restore(restored, checkpoint)


def _make_writable(path: str) -> None:
    """As curl_plugin leaves it. Some file systems have no modes."""
    with contextlib.suppress(OSError):
        mode = os.lstat(path).st_mode
        if stat.S_ISREG(mode) and not mode & stat.S_IWUSR:
            os.chmod(path, stat.S_IMODE(mode) | stat.S_IWUSR)
