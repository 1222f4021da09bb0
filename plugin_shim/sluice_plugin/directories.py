"""The output directories for which HTCondor gives no ads. From 23.10.1 it names only their files."""

import os
from collections.abc import Iterator

from sluice_plugin.ads.input_file import FileAd
from sluice_plugin.context import Context


def unnamed_directories(ads: list[FileAd], context: Context) -> list[FileAd]:
    """The ads that HTCondor 23.9 would have added."""
    job, sandbox = context.job, context.sandbox
    if job.name and f"/{job.name}/" in ads[0].url:  # a checkpoint, which has no directories
        return []
    destination, remaps = job.ad.text("OutputDestination"), job.remaps
    found = {}
    for output in job.file_list("TransferOutput"):
        for name in _directories(output, context):
            url = f"{destination.removesuffix('/')}/{name}" if destination else _remapped(name, remaps)
            if context.serves(url):
                found[sandbox.path(name)] = FileAd(url, os.path.join(sandbox.directory, name))
    named = {os.path.normpath(ad.path) for ad in ads} if found else set()
    return [ad for path, ad in found.items() if path not in named]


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
        for directory, names, _ in os.walk(top):
            yield from (os.path.join(output + directory.removeprefix(top), name) for name in names)


def _is_real(path: str, context: Context) -> bool:
    return path != context.sandbox.directory and os.path.isdir(path) and not os.path.islink(path)


def _remapped(name: str, remaps: dict[str, str]) -> str:
    """Empty if neither it nor a directory above it is."""
    parent, _, last = name.rpartition("/")
    if name in remaps or not parent:
        return remaps.get(name, "")
    above = _remapped(parent, remaps)
    return above and f"{above}/{last}"
