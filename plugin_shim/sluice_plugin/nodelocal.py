"""What a job's place in a DAG means for its `nodelocal://` URLs, and the input that releases sets."""

import contextlib
import re

from sluice import Kind, TransferError
from sluice.urls import escape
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
        writer = escape(f"{run} {node} {job.ad.number('ProcId')}").replace("/", "%2F")
    return f"nodelocal://{f'{writer}@' if writer else ''}{prefix}{url[start.end() :]}"


def release(url: str, context: Context) -> bool:
    """Carry out `nodelocal://NAME/.sluice-release`. False for any other URL."""
    asked = _RELEASE.fullmatch(url)
    if not asked:
        return False
    name, prefix = asked[1], _prefix(context.job)
    if not (name or prefix):
        raise TransferError(Kind.INVALID, f"{url} names no set; write nodelocal://NAME/.sluice-release")
    if context.job.shares_account:  # nothing was kept, and what is there is not this person's
        return True
    from sluice.storage.nodelocal import Sets

    with contextlib.closing(Sets.of_caller(context.settings.node)) as sets:
        for each in [prefix + name] if name else [kept for kept in sets.names() if kept.startswith(prefix)]:
            sets.release(each)
    return True


def _prefix(job: Job) -> str:
    scope = job.ad.text("SluiceScope")
    if scope and not re.fullmatch(r"[\w-]+", scope):
        raise TransferError(Kind.INVALID, "SluiceScope in the job ad must be letters, digits, '_' and '-'")
    return f"{scope}." if scope else ""
