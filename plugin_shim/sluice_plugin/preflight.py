"""Faults that would lose a job's output, found while its input is fetched."""

from sluice import Kind, Probe, TransferError
from sluice.urls import parse_url, redact
from sluice_plugin import nraorsync
from sluice_plugin.context import Context
from sluice_plugin.job import scheme_of


def check_outputs(context: Context) -> list[Probe]:
    """Raise what the job ad shows, and return the logins that have to be tried."""
    job = context.job
    job.ad.flag("SluiceKeepOutputs")  # raises if it is misspelt
    if nraorsync.output_names(context):
        nraorsync.check_submit_file(context)
    destination = job.ad.text("OutputDestination")
    # HTCondor ignores remaps beside a destination.
    outputs = [destination] if destination else _remapped_urls(context)
    probes = {}
    for typed in filter(context.serves, [*outputs, job.ad.text("CheckpointDestination") or ""]):
        if scheme_of(typed) == "nodelocal":
            _check_nodelocal(context)
        url = nraorsync.engine_url(typed, context)
        origin = parse_url(url).origin
        if origin.traits.ssh:
            probes[origin] = Probe(url)
    return list(probes.values())


def _remapped_urls(context: Context) -> list[str]:
    names: dict[str, str] = {}
    for name, url in context.job.remaps.items():
        if context.serves(url) and names.setdefault(url, name) != name:
            why = f"transfer_output_remaps sends both {names[url]} and {name} to {redact(url)}"
            raise TransferError(Kind.INVALID, f"{why}; give each its own URL")
    return list(names)


def _check_nodelocal(context: Context) -> None:
    if context.job.shares_account:
        why = "different people's jobs run under one account on this machine"
    elif not context.settings.node.directory:
        why = "this machine's settings have no node.directory"
    else:
        return
    fix = "send it to a server, or require another machine"
    raise TransferError(Kind.INVALID, f"nodelocal:// cannot keep this job's output, because {why}; {fix}")
