"""One stream's requests: credentials, proxies and redirects."""

import functools
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

import aiohttp
from yarl import URL

from sluice.bounds import MAX_REDIRECTS
from sluice.errors import Kind, TransferError
from sluice.network import shortcuts
from sluice.network.connector import Connector
from sluice.network.credentials import authorization, host_matches
from sluice.network.proxies import Proxy, proxy_for
from sluice.transports.http.connection import NETWORK_ERRORS, Body, Connection, Response
from sluice.transports.http.dialects import check_takes_question_marks, has_question_mark
from sluice.transports.http.failures import answer_of, network_error
from sluice.transports.http.pipeline import Pipeline, Ticket
from sluice.urls import Origin, Url, escape_illegal

if TYPE_CHECKING:
    from sluice.transports.http.digest_login import DigestLogin

_REDIRECTS = (301, 302, 303, 307, 308)
_HEADERS = {"User-Agent": "sluice (HTCondor file transfer)", "Accept": "*/*"}
_FRAME_BYTES = 66  # Ethernet, IP and TCP headers

_Address = tuple[str, str]  # the scheme and the authority


def wire_url(url: Url) -> URL:
    """`encoded` keeps yarl from rewriting escapes, which would break a signature."""
    scheme, address = _address_of(url.origin)
    return URL.build(scheme=scheme, authority=address, path=url.path, query_string=url.query, encoded=True)


@functools.lru_cache(64)
def _address_of(origin: Origin) -> _Address:
    scheme, address = "https" if origin.traits.tls else "http", origin.address
    return scheme, address if address.isascii() else URL(f"{scheme}://{address}").raw_authority


def redirect_target(url: Url, response: Response) -> Url | None:
    """Where a request for `url` ended, if it was redirected."""
    if not response.redirects:
        return None
    origin, last = url.origin, response.url
    if not _same_origin(wire_url(url), last):
        host = (last.raw_host or "").lower()
        origin = Origin(last.scheme, host, last.explicit_port, referrer=origin.referrer or origin)
    return Url(origin, last.raw_path, last.raw_query_string)


class Client:
    def __init__(self, connector: Connector) -> None:
        self._connector = connector
        self._connections: list[tuple[_Address, Connection]] = []
        self._proxies: dict[_Address, Proxy | None] = {}
        self.proxy: Proxy | None = None  # of the last answer
        self.server = ""  # the Server header of the last answer
        self._digest_logins: dict[str, DigestLogin] = {}  # by authority
        self._home = _address_of(connector.route.origin)
        self._pipeline = Pipeline(connector, lambda: self._free_connection(self._home))

    async def close(self) -> None:
        await self._pipeline.close()
        for _, connection in self._connections:
            await connection.close()

    async def send(self, method: str, url: Url, headers: Mapping[str, str], body: Body = None) -> Response:
        """The final response. Redirects keep the method and body; a renewed token is tried once."""
        first = wire_url(url)
        credentials = authorization(self._connector.route)
        if has_question_mark(url.path):
            with await self._follow("HEAD", first, {}, None, credentials) as response:
                check_takes_question_marks(response)
        response = await self._follow(method, first, headers, body, credentials)
        if response.status in (401, 403) and (renewed := authorization(self._connector.route)) != credentials:
            thrown, response = response.thrown, await self._follow(method, first, headers, body, renewed)
            response.thrown = thrown if response.thrown is None else response.thrown
        return response

    async def _follow(
        self, method: str, first: URL, headers: Mapping[str, str], body: Body, credentials: str | None
    ) -> Response:
        target, trusted = first, True
        if referrer := self._connector.route.origin.referrer:
            first = wire_url(Url(referrer, "/"))
            trusted = self._is_trusted(first, target)
        redirects: tuple[int, ...] = ()
        cookies: aiohttp.CookieJar | None = None  # they last for one chain of redirects
        for _ in range(MAX_REDIRECTS + 1):
            sent = {**headers, **_cookie_header(cookies, target)} if cookies else headers
            request = (
                self._log_in if trusted and credentials and credentials.startswith("Basic") else self._request
            )
            response = await request(method, target, sent, body, credentials if trusted else None)
            if response.status not in _REDIRECTS or "Location" not in response.headers:
                response.redirects, response.lacked_credentials = redirects, bool(credentials and not trusted)
                if not response.ok:  # no caller wants its body, which would otherwise cost the connection
                    await response.discard()
                return response
            redirects += (response.status,)
            await response.discard()
            if "Set-Cookie" in response.headers:
                cookies = cookies or aiohttp.CookieJar(
                    unsafe=True, quote_cookie=False
                )  # unsafe: for addresses too
                cookies.update_cookies_from_headers(response.headers.getall("Set-Cookie"), target)
            following = _location(target, response.headers["Location"])
            trusted = self._is_trusted(first, following) and not _downgrades(target, following)
            if "Destination" in headers:
                headers = {**headers, "Destination": _moved_along(headers["Destination"], target, following)}
            target = following
        message = f"the server redirects more than {MAX_REDIRECTS} times"
        raise TransferError(Kind.TRANSFER, message, http=answer_of(response))

    async def _log_in(
        self, method: str, url: URL, headers: Mapping[str, str], body: Body, credentials: str | None
    ) -> Response:
        """A password goes by Basic, until the server asks for Digest."""
        if is_new := url.raw_authority not in self._digest_logins:
            response = await self._request(method, url, headers, body, credentials)
            if not await self._takes_challenge(response):
                return response
        # Digest numbers its requests, so each is signed only once its turn has come.
        await self._pipeline.enter(Ticket(method, url, headers, body, may_join=False))
        try:
            may_be_stale = not is_new or self._pipeline.is_shared
            while True:
                signed = self._digest_logins[url.raw_authority].authorization(method, url.raw_path_qs)
                response = await self._request(method, url, headers, body, signed)
                if not (may_be_stale and await self._takes_challenge(response)):
                    return response
                may_be_stale = False
        finally:
            self._pipeline.leave()

    async def _takes_challenge(self, response: Response) -> bool:
        if response.status != 401:
            return False
        from sluice.transports.http.digest_login import DigestLogin

        origin = self._connector.route.origin.referrer or self._connector.route.origin
        challenges = response.headers.getall("WWW-Authenticate", ())
        if not (login := DigestLogin.answering(challenges, origin.user or "", origin.password or "")):
            return False
        self._digest_logins[response.url.raw_authority] = login
        self._connector.pipelines = False
        await response.discard()
        return True

    def _is_trusted(self, first: URL, target: URL) -> bool:
        if _same_origin(first, target):
            return True
        patterns = self._connector.route.settings.auth.trusted_redirects
        return not _downgrades(first, target) and host_matches((target.raw_host or "").lower(), patterns)

    async def _request(
        self, method: str, url: URL, headers: Mapping[str, str], body: Body, credentials: str | None
    ) -> Response:
        address = url.scheme, url.raw_authority
        if address not in self._proxies:
            self._proxies[address] = proxy_for(url.scheme == "https", url.raw_host or "")
        proxy = self._proxies[address]
        sent = {"Host": _host_header(*address), **_HEADERS, **headers, **_length_header(method, body)}
        if credentials:
            sent["Authorization"] = credentials
        if proxy and proxy.authorization and url.scheme == "http":
            sent["Proxy-Authorization"] = proxy.authorization
        if not "".join((url.raw_path_qs, *sent.values())).isprintable():
            raise TransferError(Kind.INVALID, "a name holds a character that cannot stand in an HTTP request")
        ticket = Ticket(method, url, sent, body, may_join=address == self._home and not proxy)
        if not (response := await self._pipeline.enter(ticket)):
            try:
                response = await self._exchange(ticket, address, proxy)
            except BaseException:
                self._pipeline.leave()
                raise
            response.on_release, response.thrown = self._leave, ticket.thrown
            if self._connector.pacer:
                await self._pace_headers(response, sent if body else response.headers)
        self.proxy, self.server = proxy, response.headers.get("Server", "")
        return response

    async def _exchange(self, ticket: Ticket, address: _Address, proxy: Proxy | None) -> Response:
        request, began = (ticket.method, ticket.url, ticket.headers, ticket.body), time.monotonic()
        try:
            response = None
            if connection := self._free_connection(address):
                try:
                    response = await connection.exchange(*request)
                except NETWORK_ERRORS:
                    if (
                        connection.answered
                    ):  # else the server had closed it as idle, and a new one is no retry
                        raise
            if not (connection and response):
                connection = await self._connect(address, ticket.url, proxy)
                response = await connection.exchange(*request)
        except NETWORK_ERRORS as error:
            raise network_error(error, ticket.url.host or "", proxy) from None
        self._connector.activity += 1
        if address == self._home:
            self._pipeline.answered_alone(ticket, connection, response, time.monotonic() - began)
        return response

    def _leave(self) -> None:
        """A second connection to the origin was opened only because the first held an unread answer."""
        if len(self._connections) > 1:
            kept = self._free_connection(self._home)
            for address, connection in self._connections:
                if address == self._home and connection.is_free and connection is not kept:
                    connection.abort()
        self._pipeline.leave()

    def _free_connection(self, address: _Address) -> Connection | None:
        for where, connection in self._connections:
            if where == address and connection.is_free:
                return connection
        return None

    async def _connect(self, address: _Address, url: URL, proxy: Proxy | None) -> Connection:
        """Besides those in use, one connection to the origin is kept: redirects may each lead elsewhere."""
        kept = next((entry for entry in self._connections if entry[1].is_free), None)
        spare = [entry for entry in self._connections if not entry[1].busy and entry is not kept]
        for _, connection in spare:
            await connection.close()
        self._connections = [entry for entry in self._connections if entry not in spare]
        try:
            connection = await _connection_class().open(self._connector, url, proxy)
        except TransferError as error:
            if not proxy:
                raise
            error.proxy = proxy.fault(connecting=True)
            raise error.reworded(f"the proxy {proxy.url}: {error}") from None
        self._connections.append((address, connection))
        return connection

    async def _pace_headers(self, response: Response, fields: Mapping[str, str]) -> None:
        """With small files, headers are a share of the traffic that shows."""
        size = sum(len(name) + len(value) + 4 for name, value in fields.items())
        try:
            await self._connector.pace(size + 2 * _FRAME_BYTES)
        except BaseException:
            response.release()
            raise


def _connection_class() -> type[Connection]:
    if not shortcuts.enabled("aiohttp"):
        return Connection
    from sluice.transports.http.aiohttp_shortcut import DirectConnection

    return DirectConnection


def _cookie_header(jar: aiohttp.CookieJar, url: URL) -> dict[str, str]:
    cookies = "; ".join(f"{name}={it.coded_value}" for name, it in jar.filter_cookies(url).items())
    return {"Cookie": cookies} if cookies else {}


def _host_header(scheme: str, authority: str) -> str:
    """A signature covers it without the default port."""
    return authority.removesuffix(":443" if scheme == "https" else ":80")


def _length_header(method: str, body: Body) -> dict[str, str]:
    if body is None:
        return {} if method in ("GET", "HEAD") else {"Content-Length": "0"}
    return {"Content-Length": str(len(body) if isinstance(body, bytes) else body.size)}


def _same_origin(one: URL, other: URL) -> bool:
    return (one.scheme, one.raw_host, one.port) == (other.scheme, other.raw_host, other.port)


def _downgrades(old: URL, new: URL) -> bool:
    return old.scheme == "https" and new.scheme != "https"


def _moved_along(destination: str, old_source: URL, new_source: URL) -> str:
    """A MOVE stays within one directory, so its destination goes wherever its source is redirected."""
    if new_source.name != old_source.name:
        message = "the server redirects a MOVE to another name, perhaps a login page; check the token"
        raise TransferError(Kind.UNSUPPORTED, message)
    directory = new_source.raw_path.rpartition("/")[0]
    return f"{new_source.origin()}{directory}/{destination.rpartition('/')[2]}"


def _location(current: URL, location: str) -> URL:
    try:
        target = current.join(URL(escape_illegal(location.partition("#")[0]), encoded=True))
        if target.scheme in ("http", "https") and target.raw_host and target.port:
            return target.with_user(None) if target.raw_user else target
    except ValueError:
        pass
    raise TransferError(Kind.TRANSFER, "the server redirects to something that is not an HTTP URL")
