"""How a whole and checked upload gets its final name."""

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

from sluice.errors import Kind, TransferError
from sluice.file_transfer.operation import Operation
from sluice.hosts.host import Feature
from sluice.metadata import Stat
from sluice.transports.contract import Transport, UploadSession


class Uncommitted(NamedTuple):
    session: UploadSession
    mark: Stat | None = None  # how it looks, where the file that it replaces looks otherwise
    journal: str | None = None  # the path of one by which a later run can find it

    async def commit(self, operation: Operation) -> bool:
        """False if the server takes files only under their final names.

        If an answer is lost, the next try finds nothing to commit. `mark` then shows that it worked.
        """
        try:
            with must_exist():
                await operation.call(Transport.commit, self.session)
        except TransferError as error:
            if error.kind is Kind.UNSUPPORTED and operation.host.traits.temporary_names is None:
                operation.host.offers[Feature.TEMPORARY_NAMES] = False
                return False
            if not (error.kind is Kind.CHANGED and self.mark and are_alike(await look(operation), self.mark)):
                raise
        if self.journal:
            with contextlib.suppress(OSError):
                os.unlink(self.journal)
        return True


async def look(operation: Operation, digests: bool = False) -> Stat | None:
    try:
        return await operation.call(Transport.stat, operation.url, digests)
    except TransferError as error:
        if error.passing:
            raise
        return None


def are_alike(one: Stat | None, other: Stat | None) -> bool:
    return bool(one and other and one.same_as(other))


@contextlib.contextmanager
def must_exist() -> Iterator[None]:
    try:
        yield
    except TransferError as error:
        if error.kind is not Kind.NOT_FOUND:
            raise
        raise TransferError(
            Kind.CHANGED, "our temporary file vanished from the server", passing=True
        ) from None
