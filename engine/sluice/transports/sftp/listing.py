"""Reading a directory."""

import math
import os

from sluice.bounds import MAX_DIRECTORY_ENTRIES
from sluice.errors import Kind, TransferError
from sluice.network.connector import Connector
from sluice.transports.contract import Glance, Listing, past_limit
from sluice.transports.sftp import wire
from sluice.transports.sftp.session import Session, remote_path, status_of
from sluice.transports.sftp.wire import string
from sluice.urls import Url

_NAME_MAX, _LEAST_PATH_MAX = 255, 1024  # the latter is that of BSD and macOS
_READDIR_BYTES, _READDIR_ENTRIES = 16 * 1024, 100  # about one answer


async def check_any_name_fits(sftp: Session, directory: Url) -> None:
    """OpenSSH leaves out of a listing each entry whose path is past the server's PATH_MAX."""
    longest = remote_path(directory) + b"/." * (_NAME_MAX // 2 + 1)
    if len(longest) >= _LEAST_PATH_MAX and status_of(await sftp.send(wire.STAT, string(longest))) is not None:
        message = (
            "the directory's path is so long that the server may leave names out of its listing; shorten it"
        )
        raise TransferError(Kind.INVALID, message)


async def read_directory(
    sftp: Session, connector: Connector, handle: bytes, most: float = math.inf
) -> Glance:
    listing: Listing = []
    at_once, seen, ended = 2, 0, False
    while not ended and seen < most:
        for pending in [sftp.send(wire.READDIR, handle) for _ in range(at_once)]:
            reply = await pending
            await connector.pace(len(reply.body))
            if status_of(reply) == wire.EOF:
                ended = True
                continue
            fields = sftp.expect(reply, wire.NAME)
            count = fields.number()
            seen += count or 1
            for _ in range(count):
                name, _, stat = os.fsdecode(fields.string()), fields.string(), fields.attributes()
                if name not in (".", ".."):
                    listing.append((name, stat))
            if seen > MAX_DIRECTORY_ENTRIES + 2:
                raise past_limit("the number of entries in one directory", MAX_DIRECTORY_ENTRIES)
        wanted = max(min(4 * at_once, (most - seen) / _READDIR_ENTRIES), 2)
        at_once = min(int(wanted), max(connector.quantum // _READDIR_BYTES, 2))
    return Glance(listing, ended)
