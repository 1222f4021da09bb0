"""A checkpoint's download."""

import contextlib
import os
import time
from collections.abc import Iterable, Iterator

from sluice import Download
from sluice.errors import local_errors
from sluice_plugin.ads.input_file import FileAd
from sluice_plugin.checkpoints.location import Checkpoint
from sluice_plugin.checkpoints.manifest import read_manifest
from sluice_plugin.checkpoints.stand_ins import real_name
from sluice_plugin.item import Item

_SECOND = 10**9
_AFTER_THE_DATES_ARE_NOTED = 0.8  # the starter notes them when its transfer process ends, and then waits 1 s


def plan_restore(ads: Iterable[FileAd], checkpoint: Checkpoint) -> Iterator[Item]:
    """Each file is pinned to the manifest. HTCondor skips its own check in a pool that runs as root."""
    with local_errors(checkpoint.manifest):
        digests = {os.path.normpath(name): it for name, it in read_manifest(checkpoint.manifest).items()}

    def item(ad: FileAd) -> Item:
        stored = checkpoint.name_of(ad)
        if not (name := real_name(stored)):
            return Item(ad)
        url = ad.url if checkpoint.is_signed else checkpoint.url(stored)
        path = ad.path if name == stored else checkpoint.context.sandbox.path(name)
        digest = digests.get(os.path.normpath(stored))
        return Item(FileAd(ad.url, path), (Download(url, path, digest and f"sha256:{digest}"),))

    return map(item, ads)


def finish_restore(paths: Iterable[str], checkpoint: Checkpoint) -> None:
    """The manifest goes, since any other starter would look for the stand-in names."""
    if not os.path.exists(checkpoint.manifest):
        return
    os.unlink(checkpoint.manifest)
    context = checkpoint.context
    if context.job.ad.text("TransferOutput") is None:
        _count_as_changed([path for path in paths if os.path.dirname(path) == context.sandbox.directory])


def _count_as_changed(paths: list[str]) -> None:
    """Without a list of outputs, HTCondor sends the files whose dates have changed since the download.

    So a restored file that the job leaves alone would be missing from the next checkpoint, and from the
    output. Each is dated back, and a child puts that right just before the job starts.
    """
    dates, caller = {path: os.stat(path).st_mtime_ns for path in paths}, os.getppid()
    for path, date in dates.items():
        os.utime(path, ns=(date, date - _SECOND))
    if not dates or os.fork():
        return
    try:
        os.closerange(0, os.sysconf("SC_OPEN_MAX"))  # HTCondor waits for the end of our output
        while _is_alive(caller):
            time.sleep(0.02)
        time.sleep(_AFTER_THE_DATES_ARE_NOTED)
        for path, date in dates.items():
            with contextlib.suppress(OSError):
                if os.stat(path).st_mtime_ns == date - _SECOND:
                    os.utime(path, ns=(date, date))
    finally:
        os._exit(0)


def _is_alive(process: int) -> bool:
    try:
        os.getpgid(process)  # which, unlike a signal, is allowed for another user's
    except ProcessLookupError:
        return False
    return True
