"""The output directories for which HTCondor gives no ads. From 23.10.1 it names only their files."""

import contextlib
import os
from collections.abc import Collection, Iterator

from sluice_plugin.ads.input_file import FileAd
from sluice_plugin.context import Context


def unnamed_directories(ads: Collection[FileAd], context: Context) -> list[FileAd]:
    """The ads that HTCondor 23.9 would have added."""
    job, sandbox = context.job, context.sandbox
    if job.name and f"/{job.name}/" in next(iter(ads)).url:  # a checkpoint, which has no directories
        return []
    destination, remaps = job.ad.text("OutputDestination"), job.remaps
    found = {}
    for output in job.ad.entries("TransferOutput"):
        for name in _directories(output, context):
            url = f"{destination.removesuffix('/')}/{name}" if destination else _remapped(name, remaps)
            if context.serves(url):
                found[sandbox.path(name)] = FileAd(url, os.path.join(sandbox.directory, name))
    for ad in ads if found else ():
        found.pop(os.path.normpath(ad.path), None)
    return [*found.values()]


def _directories(output: str, context: Context) -> Iterator[str]:
    """Spelled as HTCondor spells them. It lists a link to a directory, but does not look inside."""
    top = os.path.join(context.sandbox.directory, output)
    if context.job.ad.flag("PreserveRelativePaths") and not os.path.isabs(output):
        parts = output.rstrip("/").split("/")
        parents = ("/".join(parts[:count]) for count in range(1, len(parts)))
        yield from (name for name in parents if _is_real(context.sandbox.path(name), context))
    if os.path.isdir(top) and not output.endswith("/"):
        yield output
    if not os.path.islink(top):
        yield from _directories_below(top, output)


def _directories_below(path: str, spelled: str) -> Iterator[str]:
    """`os.walk` would make a list of each directory's files."""
    below = []
    with contextlib.suppress(OSError), os.scandir(path) as entries:
        below = [it for it in entries if (os.path.isdir(it.path) if it.is_symlink() else it.is_dir())]
    yield from (os.path.join(spelled, entry.name) for entry in below)
    for entry in below:
        if not entry.is_symlink():
            yield from _directories_below(entry.path, os.path.join(spelled, entry.name))


def _is_real(path: str, context: Context) -> bool:
    return path != context.sandbox.directory and os.path.isdir(path) and not os.path.islink(path)


def _remapped(name: str, remaps: dict[str, str]) -> str:
    """Empty if neither it nor a directory above it is."""
    parent, _, last = name.rpartition("/")
    if name in remaps or not parent:
        return remaps.get(name, "")
    above = _remapped(parent, remaps)
    return above and f"{above}/{last}"
