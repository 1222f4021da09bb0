"""A stream of the server that a call was redirected to, and whose fault a failure there is."""

import asyncio
from collections.abc import Awaitable
from weakref import WeakKeyDictionary

from sluice.errors import Kind, TransferError
from sluice.hosts.backoff import GaveUp
from sluice.hosts.host import Host, HostFault
from sluice.hosts.streams import Lease
from sluice.storage.pieces import Piece, Reader, Writer
from sluice.transports.contract import SMALL_FILE

LATE_SECONDS = 3.0

_waiting: WeakKeyDictionary[Host, set[asyncio.Timeout]] = WeakKeyDictionary()


async def lease_like(lease: Lease, host: Host, order: int, urgent: bool) -> Lease:
    """One of `host`, for the call that has given `lease` back."""
    waiting, interrupt = _waiting.setdefault(host, set()), asyncio.Timeout(None)
    try:
        async with interrupt:
            waiting.add(interrupt)
            return await (_light(host, lease.piece, urgent) if lease.load else host.streams.bulk(order))
    except TimeoutError:
        error = host.last_failure or TransferError(
            Kind.CONTACT, f"cannot reach {host.origin!r}", passing=True
        )
        raise error.reworded(error.message) from None
    finally:
        waiting.discard(interrupt)


def _light(host: Host, piece: Piece | None, urgent: bool) -> Awaitable[Lease]:
    if not piece:
        return host.streams.brief()
    size = piece.remaining if isinstance(piece, Reader) or piece.remaining <= SMALL_FILE else None
    return host.streams.light(size, urgent or bool(isinstance(piece, Writer) and piece.expected))


def as_the_files(error: TransferError, host: Host) -> TransferError:
    """A failure at a target costs the file one attempt, since the next redirect may name another mirror."""
    if isinstance(error, HostFault) and error.kind not in (Kind.TRANSFER, Kind.BUSY):  # as of a dead worker
        if (
            host.last_failure is error.cause
        ):  # no stream is up, so those in its queue had better ask again too
            for interrupt in _waiting.pop(host, ()):
                interrupt.reschedule(0)
        error = error.cause
    if not isinstance(error, GaveUp):
        return error
    temporary = TransferError(error.kind, error.message)
    vars(temporary).update(vars(error))
    return temporary
