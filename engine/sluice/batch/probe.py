"""Asks a server about one URL, and moves nothing."""

from sluice.batch.transfer import Transfer
from sluice.config.schema import Settings
from sluice.errors import Kind, TransferError
from sluice.file_transfer.coordinator import Coordinator
from sluice.file_transfer.operation import Operation
from sluice.hosts.host import HostFault
from sluice.model import Finding, Options, Probe, Result
from sluice.tasks import Tasks, to_the_end
from sluice.transports.contract import Transport
from sluice.urls import parse_url


async def log_in(transfer: Transfer, operation: Operation) -> None:
    """One try. A server that is away now may well be back when the upload comes."""
    try:
        await operation.attempt(await operation.host.streams.light(), Transport.log_in, operation.url)
    except TransferError as failure:
        error = failure.cause if isinstance(failure, HostFault) else failure
        if not error.passing:
            raise error from None
        transfer.note(f"{operation.url.origin!r} could not be checked: {error}")


async def examine(text: str, settings: Settings, options: Options) -> Finding:
    url = parse_url(text)
    if not url.origin.traits.transport:
        raise TransferError(Kind.INVALID, f"{url.origin.scheme} URLs have no server to ask")
    coordinator = Coordinator(settings, options, None)
    try:
        async with Tasks() as tasks:
            tasks.start_helper(coordinator.tick_forever())
            operation = Operation(coordinator, url, Result(Probe(text)))
            server = None
            if url.origin.scheme == "rsyncssh":
                from sluice.delta.server import Server

                server = await Server.meet(operation)
            rsync = bool(server and not server.lacking)
            try:
                if server and not server.sftp:
                    stat = (await server.resolve(operation, url))[1]._replace(ranges=False)
                else:
                    stat = await operation.call(Transport.stat, url, True)
            except TransferError as error:
                if error.kind is not Kind.NOT_FOUND:
                    raise
                return Finding(None, None, operation.host.tuner.round_trip, False, (), rsync)
            return Finding(
                "directory" if stat.kind == "directory" else "file",
                stat.size if stat.kind == "file" else None,
                operation.host.tuner.round_trip,
                stat.ranges,
                tuple(name for name, _ in stat.digests),
                rsync,
            )
    finally:
        await to_the_end(coordinator.close())
