"""`sftp`. Requests that do not depend on each other's answers are sent together."""

import asyncio
import contextlib
import os
import time

from sluice.bounds import MAX_DIRECTORY_ENTRIES
from sluice.errors import Kind, TransferError
from sluice.metadata import Stat
from sluice.network.connector import Connector
from sluice.network.ssh import SshConnection
from sluice.storage.partial import permission_bits, unique_name
from sluice.storage.pieces import Reader, Writer, changed
from sluice.tasks import shielded
from sluice.transports.contract import (
    SMALL_FILE,
    Listing,
    PartRules,
    Receipt,
    Transport,
    UploadSession,
    directory_in_the_way,
    file_in_the_way,
    past_limit,
    unsupported,
)
from sluice.transports.sftp import wire
from sluice.transports.sftp.files import Reads, Writes, stored
from sluice.transports.sftp.session import Pending, Session, remote_path, status_of
from sluice.transports.sftp.wire import Reply, string, uint32
from sluice.urls import Url

_READ, _WRITE, _CREATE_NEW = 0x1, 0x2, 0x2 | 0x8 | 0x20
_NO_ATTRIBUTES = uint32(0)
_REQUEST_BYTES = 400  # what opening, checking and closing a file adds to the traffic
_NAME_MAX, _LEAST_PATH_MAX = 255, 1024  # the latter is that of BSD and macOS
_READDIR_BYTES = 16 * 1024  # about one answer


class SftpTransport(Transport):
    def __init__(self, connector: Connector) -> None:
        super().__init__(connector)
        self.connection = SshConnection(connector)
        self._opening: asyncio.Task[Session] | None = None

    async def session(self) -> Session:
        sftp = await self._channel()
        await sftp.greeted()
        return sftp

    async def _channel(self) -> Session:
        if not self._opening:
            self._opening = asyncio.create_task(Session.open(self.connection, self.connector))
        return await shielded(self._opening)

    async def close(self) -> None:
        if self._opening:
            self._opening.cancel()
        await self.connection.close()

    async def log_in(self, url: Url) -> None:
        await self.connection.get()

    async def get_ready(self) -> None:
        await self.session()

    async def stat(self, url: Url, digests: bool = True) -> Stat:
        sftp = await self.session()
        stat = _stat(sftp, await sftp.send(wire.STAT, _path(url)))
        if stat.kind == "file":
            sftp.send(wire.CLOSE, await _open(sftp, url, _READ))
        return stat

    async def get(self, writer: Writer, url: Url, ranged: bool) -> None:
        sftp = await self._channel()
        await self.connector.pace(_REQUEST_BYTES)
        try:
            handle = await _open(sftp, url, _READ)
        except TransferError as error:  # some servers refuse to open a directory
            if writer.expected or error.kind is Kind.NOT_FOUND or not await _is_directory(sftp, url):
                raise
            writer.begin(Stat("directory"))
            return
        try:
            if not writer.expected:
                await sftp.window.admit(writer)
            before = sftp.send(wire.FSTAT, handle)
            reads = Reads(sftp, self.connector, handle, writer)
            after = None
            if (
                writer.expected and not self.connector.pacer
            ):  # nothing is written before the file has been seen
                reads.fill_window()
            elif not self.connector.pacer:  # a small file then needs no further round trip
                reads.ask()
                after = sftp.send(wire.FSTAT, handle)
            stat = _stat(sftp, await before)
            if stat.size is None:
                raise TransferError(Kind.UNSUPPORTED, "the server does not tell the file's size")
            writer.begin(stat if ranged else stat._replace(ranges=False))
            if self.connector.pacer and 0 < stat.size == writer.remaining <= min(
                SMALL_FILE, self.connector.quantum
            ):
                await reads.ask_within_limits()
                after = sftp.send(wire.FSTAT, handle)
            if await reads.finish() or not after:
                if (stat.size or 0) > SMALL_FILE:
                    return
                after = sftp.send(wire.FSTAT, handle)
            if stat.kind == "file" and not _stat(sftp, await after).same_as(stat):
                raise changed()
        finally:
            sftp.window.hold(writer, 0)
            sftp.send(wire.CLOSE, handle)

    async def begin(self, session: UploadSession) -> UploadSession:
        sftp, url = await self._channel(), session.target
        mode = permission_bits(session.stat) | 0o600  # each part must be able to open the file
        stored(sftp, await sftp.send(wire.CLOSE, await self._create(sftp, url, mode)))
        if mode != permission_bits(session.stat):
            await _check_sets_modes(sftp, url, mode)
        if b"fsync@openssh.com" not in sftp.extensions:  # OpenSSH is known to take pieces
            await _check_takes_pieces(sftp, url)
        return session._replace(parts=PartRules())

    async def put_part(self, reader: Reader, session: UploadSession) -> Receipt:
        is_whole = session.parts is None
        return Receipt(stored=await self._write(session, reader, flush=is_whole, finish=is_whole))

    async def flush(self, session: UploadSession) -> None:
        await self._write(session, None, flush=True, finish=False)

    async def confirm(self, session: UploadSession) -> Stat | None:
        return await self._write(session, None, flush=True, finish=True)

    async def _write(
        self, session: UploadSession, reader: Reader | None, flush: bool, finish: bool
    ) -> Stat | None:
        """All that follows the open shares one round trip. `finish` sets the mode and time, and looks."""
        sftp, url, local = await self._channel(), session.target, session.stat
        await self.connector.pace(_REQUEST_BYTES // 4 + len(url.path))
        if reader and session.parts is None:  # a server that denies SETSTAT still takes a mode here
            handle = await self._create(sftp, url, permission_bits(local))
        else:
            handle = await _open(sftp, url, _WRITE)
        writes, flushed = Writes(sftp, self.connector, handle, reader) if reader else None, None
        try:
            if writes:
                await writes.send_all()
            await self.connector.pace(_REQUEST_BYTES // 2 + 4 * len(url.path))  # with the rename to follow
            if flush:
                self.connector.allow_for(local.size or 0)
                flushed = sftp.extended(b"fsync@openssh.com", handle)
        finally:
            closed = sftp.send(wire.CLOSE, handle)
        if finish:
            sftp.send(wire.SETSTAT, _path(url) + _attributes(local))  # not every server has modes
            result = sftp.send(wire.STAT, _path(url))
        if writes:
            await writes.confirm_all()
        if flushed and status_of(await flushed) != wire.NOT_OFFERED:
            stored(sftp, await flushed)
        stored(sftp, await closed)
        if not finish:
            return None
        stat = _stat(sftp, await result)
        if stat.size != local.size:  # a server that works in parallel may have looked too early
            stat = _stat(sftp, await sftp.send(wire.STAT, _path(url)))
        return stat

    async def _create(self, sftp: Session, url: Url, mode: int) -> bytes:
        try:
            return await _open(sftp, url, _CREATE_NEW, _mode(mode))
        except TransferError as error:
            if error.code not in (wire.NO_SUCH_FILE, wire.FAILURE):
                raise
        await self.make_directory(url.parent)
        return await _open(sftp, url, _CREATE_NEW, _mode(mode))

    async def check_space(self, directory: Url, size: int) -> None:
        sftp = await self.session()
        pending = sftp.extended(b"statvfs@openssh.com", _path(directory))
        if pending and (reply := await pending).kind == wire.EXTENDED_REPLY:
            fields = sftp.expect(reply, wire.EXTENDED_REPLY)
            _, block, total, _, available = (fields.number(8) for _ in range(5))
            if total and block * available < size:
                message = (
                    f"the server's disk has {block * available:,} bytes free, and the file needs {size:,}"
                )
                raise TransferError(Kind.NO_SPACE, message, passing=True)

    async def commit(self, session: UploadSession) -> None:
        await self._rename(session.target, session.url)

    async def _rename(self, temporary: Url, url: Url) -> None:
        sftp = await self.session()
        paths = _path(temporary) + _path(url)
        replacing = sftp.extended(b"posix-rename@openssh.com", paths)
        reply = await (replacing or sftp.send(wire.RENAME, paths))
        if status_of(reply) == wire.FAILURE:
            there = await sftp.send(wire.STAT, _path(url))
            if there.kind == wire.ATTRS and _stat(sftp, there).kind == "directory":
                raise directory_in_the_way()
            if there.kind == wire.ATTRS and not replacing:
                message = "the server cannot replace a file in one step; remove the old one first"
                raise TransferError(Kind.TRANSFER, message)
        sftp.expect(reply, wire.STATUS)

    async def remove(self, url: Url) -> None:
        sftp = await self.session()
        sftp.expect(await sftp.send(wire.REMOVE, _path(url)), wire.STATUS)

    async def remove_tree(self, url: Url) -> None:
        for name, stat in await self.list(url):
            await (self.remove_tree if stat.kind == "directory" else self.remove)(url.child(name))
        sftp = await self.session()
        sftp.expect(await sftp.send(wire.RMDIR, _path(url)), wire.STATUS)

    async def make_directory(self, url: Url, mode: int = 0o777) -> bool:
        sftp = await self.session()
        request = _path(url) + _mode(mode)
        reply = await sftp.send(wire.MKDIR, request)
        if status_of(reply) == wire.NO_SUCH_FILE and url.path != "/":
            await self.make_directory(url.parent)
            reply = await sftp.send(wire.MKDIR, request)
        if status_of(reply) == wire.OK:
            return True
        there = await sftp.send(wire.STAT, _path(url))
        if there.kind != wire.ATTRS:
            raise sftp.error(reply)
        if _stat(sftp, there).kind != "directory":
            raise file_in_the_way(url.file_path)
        return False

    async def make_link(self, url: Url, target: str) -> None:
        sftp = await self.session()
        temporary = url.parent.child(unique_name(url.name))
        # OpenSSH has the two paths the other way round from the draft, and other servers follow it.
        sftp.expect(
            await sftp.send(wire.SYMLINK, string(os.fsencode(target)) + _path(temporary)), wire.STATUS
        )
        try:
            await self._rename(temporary, url)
        except TransferError:
            await sftp.send(wire.REMOVE, _path(temporary))
            raise

    async def set_attributes(self, url: Url, stat: Stat) -> None:
        sftp = await self.session()
        reply = await sftp.send(wire.SETSTAT, _path(url) + _attributes(stat))
        if reply.kind != wire.STATUS:
            raise sftp.error(reply)

    async def list(self, url: Url, need_dot_files: bool = True) -> Listing:
        sftp = await self.session()
        # Without the right to enter the directory, OpenSSH would list it as empty.
        entered = sftp.send(wire.STAT, _path(url.child(".")))
        handle = string(sftp.expect(await sftp.send(wire.OPENDIR, _path(url)), wire.HANDLE).string())
        try:
            sftp.expect(await entered, wire.ATTRS)
            await _check_any_name_fits(sftp, url)
            listing = await _read_directory(sftp, self.connector, handle)
        finally:
            sftp.send(wire.CLOSE, handle)
        links = [
            (index, sftp.send(wire.READLINK, _path(url.child(name))))
            for index, (name, stat) in enumerate(listing)
            if stat.kind == "link"
        ]
        for index, pending in links:
            fields = sftp.expect(await pending, wire.NAME)
            fields.number()
            name, stat = listing[index]
            listing[index] = name, stat._replace(target=os.fsdecode(fields.string()))
        return listing


async def _check_any_name_fits(sftp: Session, directory: Url) -> None:
    """OpenSSH leaves out of a listing each entry whose path is past the server's PATH_MAX."""
    longest = remote_path(directory) + b"/." * (_NAME_MAX // 2 + 1)
    if len(longest) >= _LEAST_PATH_MAX and status_of(await sftp.send(wire.STAT, string(longest))) is not None:
        message = (
            "the directory's path is so long that the server may leave names out of its listing; shorten it"
        )
        raise TransferError(Kind.INVALID, message)


async def _check_sets_modes(sftp: Session, url: Url, mode: int) -> None:
    """Otherwise a read-only file can get its mode only by going in one piece."""
    if status_of(await sftp.send(wire.SETSTAT, _path(url) + _mode(mode))) not in (wire.OK, None):
        raise unsupported("take a read-only file in pieces")


async def _check_takes_pieces(sftp: Session, url: Url) -> None:
    """Gateways to object stores, and rclone, empty a file whenever it is opened for writing, or refuse."""
    try:
        for data in (b"\0\0", b"\0"):
            handle = await _open(sftp, url, _WRITE)
            await sftp.send(wire.WRITE, handle + bytes(8) + string(data))
            await sftp.send(wire.CLOSE, handle)
        if _stat(sftp, await sftp.send(wire.STAT, _path(url))).size == 2:
            return
    except TransferError:
        if sftp.wire.failure:
            raise
    raise unsupported("take a file in pieces")


async def _read_directory(sftp: Session, connector: Connector, handle: bytes) -> Listing:
    listing: Listing = []
    at_once, seen, ended = 2, 0, False
    while not ended:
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
        at_once = min(4 * at_once, max(connector.quantum // _READDIR_BYTES, 2))
    return listing


def _path(url: Url) -> bytes:
    return string(remote_path(url))


async def _open(sftp: Session, url: Url, flags: int, attributes: bytes = _NO_ATTRIBUTES) -> bytes:
    pending: Pending = sftp.send(wire.OPEN, _path(url) + uint32(flags) + attributes)
    await sftp.greeted()
    return string(sftp.expect(await pending, wire.HANDLE).string())


async def _is_directory(sftp: Session, url: Url) -> bool:
    with contextlib.suppress(TransferError):
        return _stat(sftp, await sftp.send(wire.STAT, _path(url))).kind == "directory"
    return False


def _stat(sftp: Session, reply: Reply) -> Stat:
    return sftp.expect(reply, wire.ATTRS).attributes()


def _mode(mode: int) -> bytes:
    return uint32(wire.HAS_MODE) + uint32(mode)


def _attributes(stat: Stat) -> bytes:
    """The access time tells other jobs' clean-up that a temporary file with an old date is in use."""
    times = uint32(int(time.time())) + uint32(min(max((stat.mtime_ns or 0) // 10**9, 0), 0xFFFFFFFF))
    if stat.mode is None:
        return uint32(wire.HAS_TIMES) + times
    return uint32(wire.HAS_MODE | wire.HAS_TIMES) + uint32(permission_bits(stat)) + times
