"""The inputs that the job ad lists, against those that HTCondor passed on.

Of the entries that end in the same text after their last slash, HTCondor passes on only the last, in silence.
"""

import itertools
import os
from collections.abc import Callable, Collection, Iterable

from sluice import Kind, TransferError
from sluice.storage.hash_set import repeated
from sluice.urls import redact, without_fragment
from sluice_plugin import nodelocal
from sluice_plugin.ads.input_file import FileAd
from sluice_plugin.context import Context
from sluice_plugin.job import CONTENTS, name_in_sandbox, scheme_of

# An input that brings nothing. It makes HTCondor call the plugin, which checks the outputs, in time.
_CHECK_ONLY = ":///.sluice-check"


def brings_nothing(url: str) -> bool:
    return url.endswith(_CHECK_ONLY) or nodelocal.is_release(url)


def dropped_inputs(ads: Collection[FileAd], context: Context) -> list[FileAd]:
    """Ads for the URLs that HTCondor left out. Raises TransferError if the job cannot have all its inputs."""
    job = context.job
    # Where they cannot be shared, common files come with the job's own.
    common = [entry for catalog in job.catalogs if _those_passed(catalog, ads) for entry in catalog]

    def all_entries() -> Iterable[str]:
        return common if context.sandbox.is_staging else itertools.chain(job.inputs(), common)

    _check_names(context)
    entries = _those_sharing(_ending, all_entries)
    passed = _those_passed(entries, ads)
    last = {_ending(entry): entry for entry in entries if scheme_of(entry) or _ending(entry) not in CONTENTS}
    dropped = []
    for url in dict.fromkeys(filter(scheme_of, entries)):
        successor = last[_ending(url)]
        if url in passed or url == successor:
            continue
        if context.serves(url):
            dropped.append(FileAd(url, f"{context.sandbox.directory}/{name_in_sandbox(url)}"))
        elif successor in passed:
            why = f"HTCondor leaves out {redact(url)}, because {redact(successor)} ends in the same way"
            raise TransferError(
                Kind.INVALID, f"{why}; put it last in transfer_input_files, or drop its final slash"
            )
    return dropped


def _those_passed(entries: list[str], ads: Iterable[FileAd]) -> set[str]:
    return set(entries).intersection(ad.url for ad in ads) if entries else set()


def _those_sharing(key: Callable[[str], str], entries: Callable[[], Iterable[str]]) -> list[str]:
    """Only entries that share their key can clash, and of a long list only those are kept."""
    shared = repeated(map(key, entries()))
    return [entry for entry in entries() if key(entry) in shared] if shared else []


def _ending(entry: str) -> str:
    return entry.rpartition("/")[2]


def _check_names(context: Context) -> None:
    named: dict[str, str] = {}
    keeps_paths = context.job.ad.flag("PreserveRelativePaths")
    for entry in _those_sharing(name_in_sandbox, context.job.all_inputs):
        name = name_in_sandbox(entry)
        if name in CONTENTS or brings_nothing(entry):
            continue
        if not scheme_of(entry):
            if keeps_paths and os.path.dirname(os.path.normpath(entry)) and not os.path.isabs(entry):
                continue
            if os.path.isdir(context.sandbox.path(name)):  # HTCondor keeps it, and a tree may merge into it
                continue
        rival = named.setdefault(name, entry)
        if rival != entry and (scheme_of(rival) or scheme_of(entry)):
            first, second = (redact(each) if scheme_of(each) else each for each in (rival, entry))
            why = f"the inputs {first} and {second} would both become {without_fragment(name, entry)}"
            raise TransferError(Kind.INVALID, f"{why}; rename one, or list a directory above it")
