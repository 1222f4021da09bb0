"""Reading and writing the small file that leads a later run to a killed one's temporary files."""

from sluice.storage.partial import unique_name
from sluice.transports.contract import MARKER_BYTES
from sluice.transports.sftp import wire
from sluice.transports.sftp.files import CREATE_NEW, open_file, stored
from sluice.transports.sftp.session import Session, path_of, status_of
from sluice.transports.sftp.wire import uint32
from sluice.urls import Url

_START = bytes(8)


async def read(sftp: Session, url: Url) -> bytes:
    removal = sftp.send(wire.REMOVE, path_of(url.parent.child(unique_name(url.name))))
    look = sftp.send(wire.LSTAT, path_of(url))
    await sftp.greeted()
    if status_of(reply := await removal) != wire.NO_SUCH_FILE:
        sftp.expect(reply, wire.STATUS)
    if (there := await look).kind != wire.ATTRS or sftp.attributes(there).kind != "file":
        return b""
    handle = await open_file(sftp, url, wire.FOR_READING)
    try:
        reply = await sftp.send(wire.READ, handle + _START + uint32(MARKER_BYTES))
    finally:
        sftp.send(wire.CLOSE, handle)
    return b"" if status_of(reply) == wire.EOF else _data(sftp, reply)


def _data(sftp: Session, reply: wire.Reply) -> bytes:
    if reply.kind != wire.DATA:
        raise sftp.error(reply)
    return b"".join(reply.chunks)[:MARKER_BYTES]


async def write(sftp: Session, url: Url, text: bytes) -> None:
    removal = sftp.send(wire.REMOVE, path_of(url))
    if not sftp.is_openssh:  # it may work in parallel
        await removal
    handle = await open_file(sftp, url, CREATE_NEW)
    written = sftp.send(wire.WRITE, handle + _START + uint32(len(text)), text)
    closed = sftp.send(wire.CLOSE, handle)
    stored(sftp, await written)
    stored(sftp, await closed)
