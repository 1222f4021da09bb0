"""The look at a file that a store has accepted in one part. Its failure never costs the upload."""

import contextlib

from sluice.errors import Kind, TransferError
from sluice.features import Feature
from sluice.file_transfer.fallback import CONFIRMING, Fallback
from sluice.file_transfer.operation import Operation
from sluice.metadata import Stat
from sluice.transports.contract import Transport, UploadSession

_WANTED = frozenset({Feature.DIGESTS, Feature.CONFIRMATION})


async def confirm(upload: Operation, session: UploadSession, created: bool) -> Stat | None:
    """None if the store will not show it. Unless it has said that it `created` it, it must have it."""
    if upload.host.support.proven >= _WANTED and session.features >= _WANTED:
        with contextlib.suppress(TransferError):  # only a failure needs the way down
            return await upload.call_once(Transport.confirm, session)
    operation = upload.branch()

    async def look() -> Stat | None:
        if Feature.CONFIRMATION not in (features := operation.features):
            return None
        asked = session if features == session.features else session._replace(features=features)
        try:
            return await operation.call_once(Transport.confirm, asked)
        except TransferError as error:
            if error.kind is not Kind.NOT_FOUND or created or Feature.DIGESTS in features:
                raise
            message = "the server accepted the file, but does not have it"
            raise TransferError(Kind.CORRUPT, message, passing=True, code=error.code) from None

    return await Fallback(operation, CONFIRMING, _WANTED).run(look)
