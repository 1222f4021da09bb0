"""One stream's requests: credentials, proxies and redirects."""

import asyncio
import functools
import socket
from collections.abc import Mapping
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from aiohttp.client_proto import ResponseHandler
from yarl import URL

from sluice.bounds import MAX_HEADER_BYTES, MAX_REDIRECTS
from sluice.errors import Kind, TransferError
from sluice.network.credentials import authorization, host_matches
from sluice.network.link import Link
from sluice.network.proxies import Proxy, proxy_for
from sluice.network.tls import tls_context
from sluice.transports.http.dialects import check_takes_question_marks, has_question_mark
from sluice.transports.http.failures import NETWORK_ERRORS, network_error, withheld_credentials
from sluice.urls import Url, escape_illegal

_REDIRECTS = (301, 302, 303, 307, 308)
# A kept connection may have been closed meanwhile. aiohttp then asks again, but only with HTTP's own methods.
_DAV_METHODS = ("PROPFIND", "MKCOL", "MOVE")
_HUNG_UP = (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionResetError)
_CONTINUE_PATIENCE = 2.0
_HEADERS = {"User-Agent": "sluice (HTCondor file transfer)", "Accept-Encoding": "identity", "Accept": "*/*"}
_FRAME_BYTES = 66  # Ethernet, IP and TCP headers


def wire_url(url: Url) -> URL:
    """`encoded` keeps yarl from rewriting escapes, which would break a signature."""
    scheme = "https" if url.origin.scheme.endswith("s") else "http"
    address = url.origin.address
    if not address.isascii():
        address = URL(f"{scheme}://{address}").raw_authority
    return URL.build(scheme=scheme, authority=address, path=url.path, query_string=url.query, encoded=True)


class _Unresolved(AbstractResolver):
    """The link looks names up itself."""

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        return [ResolveResult(hostname=host, host=host, port=port, family=family, proto=0, flags=0)]

    async def close(self) -> None:
        pass


class _Handler(ResponseHandler):
    """XRootD puts `Connection: Close` in its 100 Continue, after which aiohttp would parse no real answer."""

    expects_continue = False

    def data_received(self, data: bytes) -> None:
        if self.expects_continue and data:
            self.expects_continue = False
            if data.startswith(b"HTTP/1.1 100 ") and (end := data.find(b"\r\n\r\n")) > 0:
                data = b"HTTP/1.1 100 Continue" + data[end:]
        super().data_received(data)

    def connection_lost(self, exc: BaseException | None) -> None:
        """aiohttp takes a reset for the end of a body that has no stated length."""
        if exc and self._payload and not self._payload.is_eof():
            self._payload.set_exception(exc)
        super().connection_lost(exc)


class _Connector(aiohttp.TCPConnector):
    """Takes its sockets from the link."""

    def __init__(self, link: Link) -> None:
        super().__init__(resolver=_Unresolved(), use_dns_cache=False, limit=0)
        self._factory = functools.partial[ResponseHandler](_Handler, loop=self._loop)
        self._link = link
        self.opened = 0

    async def _wrap_create_connection(  # type: ignore[override]
        self, protocol_factory: Any, *, addr_infos: Any, ssl: Any, server_hostname: str | None, **_: Any
    ) -> Any:
        self.opened += 1
        sock = await self._link.connect(*addr_infos[0][4][:2])
        self._link.established()
        transport: Any
        transport, protocol = await asyncio.get_running_loop().create_connection(
            protocol_factory, sock=sock, ssl=ssl, server_hostname=server_hostname
        )
        if ssl and self._link.pacer:  # the TLS layer would read far ahead of the limit, in bursts
            transport.set_read_buffer_limits(high=self._link.quantum)
        return transport, protocol


class _Request(aiohttp.ClientRequest):
    """Sends the body after a while if the server ignores Expect. aiohttp would wait for ever."""

    def update_expect_continue(self, expect: bool = False) -> None:
        super().update_expect_continue(expect)
        if waiter := self._continue:
            self.loop.call_later(
                _CONTINUE_PATIENCE, lambda: None if waiter.done() else waiter.set_result(True)
            )

    async def send(self, conn: Any) -> aiohttp.ClientResponse:
        conn.protocol.expects_continue = self._continue is not None
        return await super().send(conn)


class Client:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._ways: dict[tuple[str, str], tuple[Any, Proxy | None]] = {}
        self._connector = _Connector(link)
        self._session = aiohttp.ClientSession(
            connector=self._connector,
            request_class=_Request,
            timeout=aiohttp.ClientTimeout(),  # the worker keeps the deadline
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,  # a .tar.gz served as Content-Encoding: gzip must arrive packed
            read_bufsize=min(link.quantum, 256 * 1024),
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
        )
        self.proxy: Proxy | None = None  # of the last request
        self.server = ""  # the Server header of the last answer

    async def close(self) -> None:
        connector = self._session.connector
        if connector:
            for protocol in [
                *connector._acquired,
                *(idle for pool in connector._conns.values() for idle, _ in pool),
            ]:
                protocol.abort()  # closing would wait for the server's half of a TLS goodbye
        await self._session.close()

    async def send(
        self, method: str, url: Url, headers: Mapping[str, str], body: Any = None
    ) -> aiohttp.ClientResponse:
        """The final response. Redirects keep the method and body; a renewed token is tried once."""
        first = wire_url(url)
        credentials = authorization(self._link.route)
        if has_question_mark(url.path):
            async with await self._follow("HEAD", first, {}, None, credentials) as response:
                check_takes_question_marks(response)
        response = await self._follow(method, first, headers, body, credentials)
        if response.status in (401, 403) and (renewed := authorization(self._link.route)) != credentials:
            response.close()
            response = await self._follow(method, first, headers, body, renewed)
        return response

    async def _follow(
        self, method: str, first: URL, headers: Mapping[str, str], body: Any, credentials: str | None
    ) -> aiohttp.ClientResponse:
        target, trusted = first, True
        for _ in range(MAX_REDIRECTS + 1):
            response = await self._request(method, target, headers, body, credentials if trusted else None)
            if response.status == 401 and credentials and not trusted:
                response.close()
                raise withheld_credentials(target.host or "")
            if response.status not in _REDIRECTS or "Location" not in response.headers:
                return response
            response.release()
            following = _redirect_target(target, response.headers["Location"])
            trusted = self._is_trusted(first, following) and not _downgrades(target, following)
            if "Destination" in headers:
                headers = {**headers, "Destination": _moved_along(headers["Destination"], target, following)}
            target = following
        raise TransferError(Kind.TRANSFER, f"the server redirects more than {MAX_REDIRECTS} times")

    def _is_trusted(self, first: URL, target: URL) -> bool:
        if (first.scheme, first.raw_host, first.port) == (target.scheme, target.raw_host, target.port):
            return True
        patterns = self._link.route.settings.auth.trusted_redirects
        return not _downgrades(first, target) and host_matches((target.raw_host or "").lower(), patterns)

    async def _request(
        self, method: str, url: URL, headers: Mapping[str, str], body: Any, credentials: str | None
    ) -> aiohttp.ClientResponse:
        context, proxy = self._way(url.scheme, url.raw_host or "")
        self.proxy = proxy
        sent = {**_HEADERS, **headers}
        if credentials:
            sent["Authorization"] = credentials
        login = {"Proxy-Authorization": proxy.authorization} if proxy and proxy.authorization else None
        if login and url.scheme == "http":
            sent |= login
        opened = self._connector.opened
        try:
            response = await self._session.request(
                method, url, headers=sent, data=body, allow_redirects=False,
                ssl=context, proxy=proxy.url if proxy else None, proxy_headers=login,
            )  # fmt: skip
        except TransferError as error:
            raise (error.reworded(f"the proxy {proxy.url}: {error}") if proxy else error) from None
        except NETWORK_ERRORS as error:
            if method in _DAV_METHODS and self._connector.opened == opened and isinstance(error, _HUNG_UP):
                return await self._request(method, url, headers, body, credentials)
            raise network_error(error, url.host or "", proxy) from None
        self._link.pulse += 1
        self.server = response.headers.get("Server", "")
        if self._link.pacer:
            fields = [*sent.items()] if body else response.raw_headers
            await self._pace_headers(response, sum(len(name) + len(value) + 4 for name, value in fields))
        return response

    async def _pace_headers(self, response: aiohttp.ClientResponse, size: int) -> None:
        """With small files, headers are a share of the traffic that shows."""
        try:
            await self._link.pace(size + 2 * _FRAME_BYTES)
        except BaseException:
            response.close()
            raise

    def _way(self, scheme: str, host: str) -> tuple[Any, Proxy | None]:
        """The X.509 proxy proves who we are without giving a secret away, so it follows any redirect."""
        key = (scheme, host)
        if key not in self._ways:
            secure = scheme == "https"
            context = tls_context(self._link.route.settings.tls.ca_file) if secure else True
            self._ways[key] = context, proxy_for(secure, host)
        return self._ways[key]


def _downgrades(old: URL, new: URL) -> bool:
    return old.scheme == "https" and new.scheme != "https"


def _moved_along(destination: str, old_source: URL, new_source: URL) -> str:
    """A MOVE stays within one directory, so its destination goes wherever its source is redirected."""
    if new_source.name != old_source.name:
        raise TransferError(Kind.UNSUPPORTED, "the server redirects a MOVE to another name")
    directory = new_source.raw_path.rpartition("/")[0]
    return f"{new_source.origin()}{directory}/{destination.rpartition('/')[2]}"


def _redirect_target(current: URL, location: str) -> URL:
    try:
        target = current.join(URL(escape_illegal(location.partition("#")[0]), encoded=True))
        if target.scheme in ("http", "https") and target.raw_host and target.port:
            return target.with_user(None) if target.raw_user else target
    except ValueError:
        pass
    raise TransferError(Kind.TRANSFER, "the server redirects to something that is not an HTTP URL")
