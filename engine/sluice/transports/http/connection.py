"""One HTTP/1.1 connection, on aiohttp's protocol and parser.

aiohttp's session is left out. Its deadlines, redirects, decompression and silent retries would all have to be
turned off, and it takes over a quarter of a small file's CPU time.
"""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import Mapping
from typing import Any, Protocol

from aiohttp import ClientError, StreamReader
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import HttpProcessingError, RawResponseMessage
from yarl import URL

from sluice.bounds import MAX_HEADER_BYTES
from sluice.errors import Kind, TransferError
from sluice.network.connector import Connector
from sluice.network.proxies import Proxy
from sluice.network.tls import tls_context
from sluice.tasks import to_the_end

NETWORK_ERRORS = (ClientError, HttpProcessingError, OSError)

_SHORT_BODY = 16 * 1024
_CONTINUE_PATIENCE = 2.0  # for a server that ignores Expect
_MOST_INTERIM_ANSWERS = 1000


class StreamedBody(Protocol):
    size: int
    is_brief: bool  # it fits in one write, so no answer can overtake it

    async def send(self, connection: "Connection", head: bytes) -> None: ...


Body = bytes | StreamedBody | None


class Response:
    """The status and headers. Leaving its `with` frees the connection, or drops it if a body is unread."""

    __slots__ = (
        "_chunked",
        "connection",
        "content",
        "content_length",
        "headers",
        "method",
        "redirects",
        "status",
        "url",
    )

    def __init__(
        self,
        connection: "Connection",
        method: str,
        url: URL,
        message: RawResponseMessage,
        content: StreamReader,
    ) -> None:
        self.connection: Connection | None = connection
        self.method = method
        self.url = url
        self.status = message.code
        self.redirects: tuple[int, ...] = ()  # the statuses that led here
        self.headers = message.headers
        self.content = content
        self._chunked = message.chunked
        length = message.headers.get("Content-Length")  # the parser has checked it
        self.content_length = None if length is None else int(length)

    @property
    def ok(self) -> bool:
        return self.status < 400

    @property
    def may_be_cut(self) -> bool:
        """Of a body that has been read: nothing but a break of the TLS connection has shown its end."""
        return (
            self.content_length is None
            and not self._chunked
            and bool(self.connection and self.connection.cut_off)
        )

    async def discard(self) -> None:
        """Reading a short body to its end is cheaper than a new connection."""
        with self, contextlib.suppress(*NETWORK_ERRORS):
            if self.content_length and self.content_length <= _SHORT_BODY:
                await self.content.read()

    def release(self) -> None:
        if self.connection:
            self.connection.release()
            self.connection = None

    def __enter__(self) -> "Response":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


class Connection(ResponseHandler):
    def __init__(self, connector: Connector) -> None:
        super().__init__(asyncio.get_running_loop())
        self.busy = True
        self.heard = False  # some of the answer to the last request
        self.cut_off = False  # it ended without TLS's closing alert
        self._tls: ssl.SSLObject | None = None
        self._connector = connector
        self._expects_continue = False
        self._sending: asyncio.Task[None] | None = None
        self._writable = asyncio.Event()
        self._writable.set()

    def __bool__(self) -> bool:
        return True  # aiohttp's queue would make it false while empty

    @classmethod
    async def open(cls, connector: Connector, url: URL, proxy: Proxy | None) -> "Connection":
        """For an https URL, through a tunnel if there is a proxy."""
        first = URL(proxy.url) if proxy else url
        host, ca_file = first.raw_host or "", connector.route.settings.tls.ca_file
        context = tls_context(ca_file) if "https" in (first.scheme, url.scheme) else None
        sock = await connector.connect(host, first.port or 0)
        connector.established()
        connection = cls(connector)
        await connection._take(sock, context if first.scheme == "https" else None, host)
        if proxy and url.scheme == "https":
            connection = await connection._tunnel(url, proxy, context)
        transport: Any = connection.transport
        if transport and url.scheme == "https" and connector.pacer:
            transport.set_read_buffer_limits(high=connector.quantum)  # or TLS would read far ahead, in bursts
        return connection

    async def _take(self, sock: socket.socket, context: Any, host: str) -> None:
        """uvloop logs a traceback if it is cancelled as a handshake ends, so that is cut off instead."""
        name = host.rstrip(".") if context else None
        taking = asyncio.ensure_future(
            self._loop.create_connection(lambda: self, sock=sock, ssl=context, server_hostname=name)
        )
        try:
            await asyncio.shield(taking)
        except asyncio.CancelledError:
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
            try:
                await to_the_end(asyncio.gather(taking, return_exceptions=True))
            finally:
                self.abort()
            raise

    async def _tunnel(self, url: URL, proxy: Proxy, context: Any) -> "Connection":
        address = f"{url.host_subcomponent}:{url.port}"
        headers = {"Host": address} | (
            {"Proxy-Authorization": proxy.authorization} if proxy.authorization else {}
        )
        inner = Connection(self._connector)
        try:
            status = (await self.exchange("CONNECT", url, address, headers, None)).status
            if status != 200 or not self.transport:
                kind = Kind.AUTHENTICATION if status in (401, 407) else Kind.CONTACT
                message = f"it would not connect to {url.host} (HTTP {status})"
                raise TransferError(kind, message, passing=status >= 500, code=status, server=url.host)
            name = (url.raw_host or "").rstrip(".")
            secured = await self._loop.start_tls(self.transport, inner, context, server_hostname=name)
        except BaseException:
            self.abort()
            raise
        if secured:
            inner.connection_made(secured)
        return inner

    @property
    def is_free(self) -> bool:
        return not self.busy and self.is_connected() and not self.should_close

    async def exchange(
        self, method: str, url: URL, target: str, headers: Mapping[str, str], body: Body
    ) -> Response:
        self.busy, self.heard = True, False
        self._expects_continue = "Expect" in headers
        self.set_response_params(
            skip_payload=method == "HEAD",
            read_until_eof=True,
            auto_decompress=False,  # a .tar.gz served as Content-Encoding: gzip must arrive packed
            read_bufsize=min(self._connector.quantum, 256 * 1024),
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
        )
        head = _head(method, target, headers, body)
        go_on = None
        try:
            if body is None or isinstance(body, bytes):
                self.write(head + (body or b""))
            elif body.is_brief:
                await body.send(self, head)
            else:
                go_on = asyncio.Event()
                self._sending = asyncio.create_task(self._send(body, head, go_on))
            for _ in range(_MOST_INTERIM_ANSWERS):
                message, content = await self.read()
                if message.code >= 200:
                    return Response(self, method, url, message, content)
                if go_on:
                    go_on.set()
            raise TransferError(Kind.TRANSFER, "the server sends interim answers without end", passing=True)
        except BaseException:
            self.abort()
            raise
        finally:
            if self._sending and self._sending.cancel():  # the server answered before it had the whole body
                self.force_close()
            self._sending = None

    async def _send(self, body: StreamedBody, head: bytes, go_on: asyncio.Event) -> None:
        try:
            if self._expects_continue:
                self.write(head)
                head = b""
                self._loop.call_later(_CONTINUE_PATIENCE, go_on.set)
                await go_on.wait()
            await body.send(self, head)
        except Exception as error:
            self.set_exception(error)

    def write(self, data: bytes) -> None:
        """A lost connection is for the reading side to report, since an answer or an alert may say why."""
        if self.transport and not self.transport.is_closing():
            self.transport.write(data)

    async def drain(self) -> None:
        await self._writable.wait()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def release(self) -> None:
        self.busy = False
        if self.should_close:
            self.abort()  # closing would wait for the server's half of a TLS goodbye

    def data_received(self, data: bytes) -> None:
        if data and not self.heard:
            self.heard = True
            # XRootD puts `Connection: Close` in its 100 Continue, and the parser would then stop.
            if data.startswith(b"HTTP/1.1 100 ") and (end := data.find(b"\r\n\r\n")) > 0:
                data = b"HTTP/1.1 100 Continue" + data[end:]
        super().data_received(data)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._tls = transport.get_extra_info("ssl_object")

    def _read_to_the_closing_alert(self, tls: ssl.SSLObject) -> bool:
        """No event loop tells whether there was one, and uvloop drops what it holds for a paused reader."""
        try:
            while data := tls.read(_SHORT_BODY):
                self.data_received(data)
        except ssl.SSLError as error:
            return isinstance(error, ssl.SSLZeroReturnError)
        return True

    def connection_lost(self, exc: BaseException | None) -> None:
        if self._tls and self.busy and not exc:
            self.cut_off = not self._read_to_the_closing_alert(self._tls)
        # aiohttp would take a reset for the end of a body that has no stated length.
        if exc and self._payload and not self._payload.is_eof():
            self._payload.set_exception(exc)
        self._writable.set()
        super().connection_lost(exc)


def _head(method: str, target: str, headers: Mapping[str, str], body: Body) -> bytes:
    lines = [f"{method} {target} HTTP/1.1", *map(": ".join, headers.items())]
    if body is not None or method in ("MKCOL", "MOVE", "DELETE"):
        lines.append(
            f"Content-Length: {0 if body is None else len(body) if isinstance(body, bytes) else body.size}"
        )
    if not all(map(str.isprintable, lines)):
        raise TransferError(Kind.INVALID, "a name holds a character that cannot stand in an HTTP request")
    return "\r\n".join([*lines, "", ""]).encode()
