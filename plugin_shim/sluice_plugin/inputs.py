"""The inputs that the job ad lists, against those that HTCondor passed on.

Of the entries that end in the same text after their last slash, HTCondor passes on only the last, in silence.
"""

import os

from sluice import Kind, TransferError
from sluice.urls import redact, without_fragment
from sluice_plugin import nodelocal
from sluice_plugin.ads.input_file import FileAd
from sluice_plugin.context import Context
from sluice_plugin.job import CONTENTS, name_in_sandbox, scheme_of

# An input that brings nothing. It makes HTCondor call the plugin, which checks the outputs, in time.
_CHECK_ONLY = ":///.sluice-check"


def brings_nothing(url: str) -> bool:
    return url.endswith(_CHECK_ONLY) or nodelocal.is_release(url)


def dropped_inputs(ads: list[FileAd], context: Context) -> list[FileAd]:
    """Ads for the URLs that HTCondor left out. Raises TransferError if the job cannot have all its inputs."""
    job, passed = context.job, {ad.url for ad in ads}
    # Where they cannot be shared, common files come with the job's own.
    common = [entry for catalog in job.catalogs if not passed.isdisjoint(catalog) for entry in catalog]
    entries = common if context.sandbox.is_staging else [*job.inputs, *common]
    _check_names(job.all_inputs, context)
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


def _ending(entry: str) -> str:
    return entry.rpartition("/")[2]


def _check_names(entries: list[str], context: Context) -> None:
    named: dict[str, str] = {}
    keeps_paths = context.job.ad.flag("PreserveRelativePaths")
    for entry in entries:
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
