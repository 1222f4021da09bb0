"""One stream's requests: credentials, proxies and redirects."""

import asyncio
import socket
from collections.abc import Mapping
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from sluice.bounds import MAX_HEADER_BYTES, MAX_REDIRECTS
from sluice.errors import Kind, TransferError
from sluice.network.credentials import authorization, host_matches
from sluice.network.link import Link
from sluice.network.proxies import Proxy, proxy_for
from sluice.network.tls import tls_context
from sluice.transports.http.failures import NETWORK_ERRORS, network_error
from sluice.urls import Url, escape_illegal

_REDIRECTS = (301, 302, 303, 307, 308)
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


class _Connector(aiohttp.TCPConnector):
    """Takes its sockets from the link."""

    def __init__(self, link: Link) -> None:
        super().__init__(resolver=_Unresolved(), use_dns_cache=False, limit=0)
        self._link = link

    async def _wrap_create_connection(  # type: ignore[override]
        self, protocol_factory: Any, *, addr_infos: Any, ssl: Any, server_hostname: str | None, **_: Any
    ) -> Any:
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


class Client:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._ways: dict[tuple[str, str], tuple[Any, Proxy | None]] = {}
        self._session = aiohttp.ClientSession(
            connector=_Connector(link),
            request_class=_Request,
            timeout=aiohttp.ClientTimeout(),  # the worker keeps the deadline
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,  # a .tar.gz served as Content-Encoding: gzip must arrive packed
            read_bufsize=min(link.quantum, 256 * 1024),
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
        )
        self.proxy: Proxy | None = None  # of the last request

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
            if response.status not in _REDIRECTS or "Location" not in response.headers:
                return response
            response.release()
            following = _redirect_target(target, response.headers["Location"])
            trusted = self._is_trusted(first, following) and not _downgrades(target, following)
            if "Destination" in headers and following.origin() != target.origin():
                moved = following.origin().join(URL(headers["Destination"], encoded=True).relative())
                headers = {**headers, "Destination": str(moved)}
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
        try:
            response = await self._session.request(
                method, url, headers=sent, data=body, allow_redirects=False,
                ssl=context, proxy=proxy.url if proxy else None, proxy_headers=login,
            )  # fmt: skip
        except TransferError as error:
            raise (error.reworded(f"the proxy {proxy.url}: {error}") if proxy else error) from None
        except NETWORK_ERRORS as error:
            raise network_error(error, url.host or "", proxy) from None
        self._link.pulse += 1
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


def _redirect_target(current: URL, location: str) -> URL:
    try:
        target = current.join(URL(escape_illegal(location.partition("#")[0]), encoded=True))
        if target.scheme in ("http", "https") and target.raw_host and target.port:
            return target.with_user(None) if target.raw_user else target
    except ValueError:
        pass
    raise TransferError(Kind.TRANSFER, "the server redirects to something that is not an HTTP URL")
