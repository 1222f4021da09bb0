"""Tells a server that refuses renames with a temporary failure from one that is only in trouble."""

from collections.abc import Awaitable, Callable

from sluice.errors import Kind, TransferError
from sluice.file_transfer.fallback import enough_failures, is_understood
from sluice.file_transfer.operation import Operation
from sluice.hosts.backoff import GaveUp, needs_restart
from sluice.hosts.host import HostFault
from sluice.transports.contract import Transport


async def retry_until_refused[T](
    asked: Operation, work: Callable[[], Awaitable[T]], patient: bool = False, is_needless: bool = False
) -> T:
    """For a step of a rename. A server that answers other requests, but keeps failing this one, refuses it.

    `patient`: a refusal costs much, so it takes all attempts. After those, work that `is_needless` counts as
    refused by a server that answers nothing else either.
    """
    operation, attempts, failures = asked, asked.host.settings.retry.attempts, 0
    while True:
        began = operation.host.clock()
        try:
            return await work()
        except TransferError as error:
            if isinstance(error, GaveUp) or needs_restart(error) or (is_understood(error) and not patient):
                raise
            operation = asked.branch() if operation is asked else operation  # with attempts of its own
            if error.passing and not (isinstance(error, HostFault) or is_understood(error)):
                failures += 1
                is_due = failures >= (attempts if patient else enough_failures(error, attempts))
                if is_due and (await _answers(operation) or (is_needless and failures >= attempts)):
                    raise Refused(
                        Kind.UNSUPPORTED, f"a rename keeps failing: {error}", code=error.code
                    ) from None
            await operation.recover(error, began)


class Refused(TransferError):
    """The server will not rename, however often it is asked."""


async def _answers(operation: Operation) -> bool:
    try:
        await operation.call_once(Transport.stat, operation.url, frozenset())
    except TransferError as error:
        is_a_status = operation.host.traits.ssh and error.kind is Kind.TRANSFER  # SFTP has none for an outage
        return (is_a_status or not error.passing) and not isinstance(error, HostFault)
    return True
