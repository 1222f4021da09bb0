"""The ways to move bytes. A scheme is added here."""

from typing import NamedTuple

MIB = 1024 * 1024


class Traits(NamedTuple):
    """What the coordinator must know of a transport without importing it."""

    implementation: str  # imported at first use, since each library takes a tenth of a second or more
    depth: int = 1  # small requests that share one stream
    handshakes: int = 128  # streams that may be connecting at once
    first_streams: int = 4  # streams that may connect before the server has let any in
    stream_memory: int = MIB
    window: int = 3 * MIB  # what one stream keeps in flight, with stock TCP buffers
    top_rate: float = 1e9  # bytes a second that the first streams are sized for
    lists: bool = True
    links: bool = True  # it has symbolic links, and modes too
    puts_pieces: bool = False
    renames: bool | None = True  # an upload goes under a temporary name first; None: ask the server
    sees_bytes: bool = True  # they pass through Python, so they can be summed on the way


_HTTP = Traits("http.transport:HttpTransport", lists=False, links=False, renames=False)
_DAV = Traits("http.dav:DavTransport", links=False, renames=None)
# sshd drops handshakes past 10 and penalises failed logins, so one stream tries the key first.
_SFTP = Traits(
    "sftp.transport:SftpTransport",
    depth=256,
    handshakes=8,
    first_streams=1,
    stream_memory=3 * MIB,
    window=2 * MIB,
    top_rate=3.5e8,
    puts_pieces=True,
)

TRAITS = {
    "http": _HTTP,
    "https": _HTTP,
    "dav": _DAV,
    "davs": _DAV,
    "sftp": _SFTP,
    "rsyncssh": _SFTP._replace(implementation="rsync.transport:RsyncTransport"),
    "file": Traits("local:LocalTransport", depth=16, sees_bytes=False),
}
