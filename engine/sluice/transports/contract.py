"""What every transport does. tests/transports holds all of them to it."""

import enum

from sluice.errors import Kind, TransferError
from sluice.metadata import Stat
from sluice.network.connector import Connector
from sluice.storage.pieces import Reader, Writer
from sluice.urls import Url

Listing = list[tuple[str, Stat]]

# A file up to this size comes in one read. After a larger one, the coordinator looks at the source again.
SMALL_FILE = 256 * 1024


class Finish(enum.Enum):
    """What a put does once its bytes are sent."""

    OPEN = enum.auto()  # nothing: more pieces will come
    FLUSH = enum.auto()  # make all that the file holds durable, where the protocol can
    SEAL = enum.auto()  # flush, and give the file the source's mode and time


class Transport:
    """One stream to one origin, connected at first use. Each call is a single attempt.

    A transport never retries, splits or keeps a deadline. It must:
    - get its sockets from the link, and call `link.established()` once the server has let it in;
    - pass every payload byte through `connector.pace`, at most `connector.quantum` at a time;
    - raise only TransferError, with the cause, no secret, and `passing` set if a later try may work;
    - touch no piece once the call has returned or been cancelled.

    It need not offer what its `Traits` deny.
    """

    def __init__(self, connector: Connector) -> None:
        self.connector = connector

    async def log_in(self, url: Url) -> None:
        """Prove that the server lets us in, as far as the protocol can tell without moving anything."""

    async def get_ready(self) -> None:
        """Do now whatever the first call would have to wait for."""

    async def stat(self, url: Url, digests: bool = True) -> Stat:
        """Follow links. A server may take long over `digests`."""
        raise unsupported("look at a file")

    async def list(self, url: Url, need_dot_files: bool = True) -> Listing:
        """Every entry of one directory, links not followed, or an error: never a short list.

        Without `need_dot_files`, a server that hides the names which start with a dot will do.
        """
        raise unsupported("list a directory")

    async def get(self, writer: Writer, url: Url, ranged: bool) -> None:
        """Call `writer.begin`, then write until `writer.end`, which may drop meanwhile.

        Returning early is allowed once some bytes were written. Without `ranged`, ask for the whole file
        in the plainest way.
        """
        raise unsupported("read")

    async def put(self, reader: Reader, url: Url, create: bool, finish: Finish) -> Stat | None:
        """Store the reader's span at its offset. Only `create` may make the file, and it starts it empty.

        A seal returns what the server now says of the file, or None if we may not know. Where its acceptance
        is no proof that it stored the file, the result has a `doubt`.
        """
        raise unsupported("write")

    async def check_space(self, directory: Url, size: int) -> None:
        """Raise NO_SPACE if the server tells that `size` bytes will not fit."""

    async def can_rename(self, temporary: Url, url: Url) -> bool | None:
        """Whether the server allows `rename`, or None if it cannot take these names. Neither exists yet."""
        return True

    async def rename(self, temporary: Url, url: Url) -> None:
        """Replace a file at `url` in one step. Never replace a directory, and never delete first."""
        raise unsupported("rename")

    async def remove(self, url: Url) -> None:
        raise unsupported("remove a file")

    async def remove_tree(self, url: Url) -> None:
        """A directory and all that it holds, links not followed."""
        raise unsupported("remove a directory")

    async def make_directory(self, url: Url, mode: int = 0o777) -> bool:
        """With its parents. A directory, or a link to one, may be there already: then return False."""
        raise unsupported("make a directory")

    async def make_link(self, url: Url, target: str) -> None:
        raise unsupported("make a symbolic link")

    async def set_attributes(self, url: Url, stat: Stat) -> None:
        """Give a directory the time of `stat`, and its mode if it has one. It may not be ours to change."""

    async def close(self) -> None:
        """Drop the connection. Only a login that is under way may be waited for, and briefly."""


def unsupported(action: str) -> TransferError:
    return TransferError(Kind.UNSUPPORTED, f"this kind of server cannot {action}")


def directory_in_the_way() -> TransferError:
    return TransferError(Kind.INVALID, "a directory on the server has this file's name")


def file_in_the_way(path: str) -> TransferError:
    return TransferError(Kind.INVALID, f"{path} should be a directory, but a file is there")


def past_limit(what: str, limit: int) -> TransferError:
    return TransferError(Kind.INVALID, f"{what} is past Sluice's limit of {limit:,}")
