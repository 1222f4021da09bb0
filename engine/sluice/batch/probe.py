"""Asks a server about one URL, and moves nothing."""

from typing import Literal

from sluice.batch.coordinator import Coordinator
from sluice.batch.planner import planner_named
from sluice.config.schema import Settings
from sluice.errors import Kind, TransferError
from sluice.file_transfer.operation import Operation
from sluice.hosts.host import HostFault
from sluice.model import Finding, Options, Probe, Result
from sluice.tasks import Tasks, to_the_end
from sluice.transports.contract import Transport
from sluice.urls import parse_url


async def log_in(operation: Operation) -> None:
    """One try. A server that is away now may well be back when the upload comes."""
    try:
        await operation.without_retries().call(Transport.log_in, operation.url)
    except TransferError as failure:
        error = failure.cause if isinstance(failure, HostFault) else failure
        if not error.passing:
            raise error from None
        operation.result.note(f"{operation.url.origin!r} could not be checked: {error}")


async def examine(text: str, settings: Settings, options: Options) -> Finding:
    url = parse_url(text)
    if not url.origin.traits.transport:
        raise TransferError(Kind.INVALID, f"{url.origin.scheme} URLs have no server to ask")
    coordinator = Coordinator(settings, options, None)
    try:
        async with Tasks() as tasks:
            tasks.start_helper(coordinator.tick_forever())
            operation = Operation(coordinator.hosts, url, Result(Probe(text)))
            stat, rsync = await planner_named(url.origin.traits.planner).examine(operation)
    finally:
        await to_the_end(coordinator.hosts.close())
    round_trip = operation.host.tuner.round_trip
    if not stat:
        return Finding(None, None, round_trip, False, (), rsync)
    size, digests = stat.size if stat.kind == "file" else None, tuple(dict(stat.digests))
    kind: Literal["directory", "file"] = "directory" if stat.kind == "directory" else "file"
    return Finding(kind, size, round_trip, stat.ranges, digests, rsync)
