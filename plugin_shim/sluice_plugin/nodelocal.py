"""What a job's place in a DAG means for its `nodelocal://` URLs, and the input that releases sets."""

import contextlib
import re
from collections.abc import Collection, Iterable

from sluice import Kind, TransferError
from sluice.urls import escape
from sluice_plugin.ads.input_file import FileAd
from sluice_plugin.context import Context
from sluice_plugin.job import Job

_SET = re.compile(r"(?i)nodelocal://(?:([^/]*)@)?(?=[^/])")
_RELEASE = re.compile(r"(?i:nodelocal)://((?![.])[\w.-]*)/\.sluice-release")


def engine_url(url: str, job: Job) -> str:
    """The node is the writer, so that its retry replaces what it wrote. Other schemes stay as they are."""
    start = _SET.match(url)
    if not start:
        return url
    prefix, node, writer = _prefix(job), job.ad.text("DAGNodeName"), start[1]
    if node and not writer:
        # A scope lasts through rescue DAGs. Without one, only the DAGMan job tells two DAGs apart.
        run = "" if prefix else job.ad.number("DAGManJobId")
        writer = _as_login(f"{run} {node} {job.ad.number('ProcId')}")
    return f"nodelocal://{f'{writer}@' if writer else ''}{prefix}{url[start.end() :]}"


def written_by(url: str, writer: str, job: Job) -> str:
    """`engine_url`, with another writer than the node."""
    start = _SET.match(url)
    return engine_url(f"nodelocal://{_as_login(writer)}@{url[start.end() :]}", job) if start else url


def _as_login(writer: str) -> str:
    return escape(writer).replace("/", "%2F")


def is_release(url: str) -> bool:
    return bool(_RELEASE.fullmatch(url))


def release_sets(ads: Collection[FileAd], context: Context) -> None:
    """Carry out each `nodelocal://NAME/.sluice-release`. With no name, all sets of the job's scope go."""
    names = {asked[1] for ad in ads if (asked := _RELEASE.fullmatch(ad.url))}
    if not names:
        return
    prefix = _prefix(context.job)
    if "" in names and not prefix:
        why = "nodelocal:///.sluice-release names no set"
        raise TransferError(Kind.INVALID, f"{why}; write nodelocal://NAME/.sluice-release")
    _check_unread(names, (ad.url for ad in ads))
    if context.job.shares_account:  # nothing was kept, and what is there is not this person's
        return
    from sluice.nodelocal.sets import Sets

    with contextlib.closing(Sets.of_caller(context.settings.node)) as sets:
        for kept in sets.names():
            if kept.startswith(prefix) and not names.isdisjoint(("", kept.removeprefix(prefix))):
                sets.release(kept)


def _check_unread(released: set[str], urls: Iterable[str]) -> None:
    for url in urls:
        if (start := _SET.match(url)) and not is_release(url):
            name = url[start.end() :].partition("/")[0]
            if name in released or "" in released:
                why = f"this job would release nodelocal://{name} before it has read it"
                raise TransferError(Kind.INVALID, f"{why}; release the set in a later job")


def _prefix(job: Job) -> str:
    scope = job.ad.text("SluiceScope")
    if scope and not re.fullmatch(r"[\w-]+", scope):
        raise TransferError(Kind.INVALID, "SluiceScope in the job ad must be letters, digits, '_' and '-'")
    return f"{scope}." if scope else ""
