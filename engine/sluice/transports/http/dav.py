"""`dav` and `davs`: HTTP with listings, and uploads under a temporary name."""

import codecs
import os
import re
from collections.abc import Iterator
from urllib.parse import unquote_to_bytes, urlsplit
from xml.etree.ElementTree import Element, ParseError, XMLPullParser

import aiohttp

from sluice.bounds import MAX_DIRECTORY_ENTRIES, MAX_LISTING_BYTES
from sluice.errors import Kind, TransferError
from sluice.metadata import Stat
from sluice.transports.contract import Listing, past_limit
from sluice.transports.http.client import wire_url
from sluice.transports.http.failures import NETWORK_ERRORS, http_date, network_error
from sluice.transports.http.transport import HttpTransport
from sluice.urls import Url

_PROPFIND = (
    b'<?xml version="1.0" encoding="utf-8"?><propfind xmlns="DAV:">'
    b"<prop><resourcetype/><getcontentlength/><getlastmodified/></prop></propfind>"
)
_GETS_OF_A_DIRECTORY = (400, 403, 404, 405, 409, 501)
_DESTINATION_EXISTS = (409, 412)
# Servers copy names into listings raw, though XML cannot hold them all. Escaped, they mean the same.
_NOT_PLAIN = re.compile(rb"[^\t\n\r -~]")


class DavTransport(HttpTransport):
    async def is_directory(self, url: Url, response: aiohttp.ClientResponse) -> bool:
        """A GET of a directory gives an index page or an error, so those are worth a second question."""
        suspect = response.content_type == "text/html" or response.status in _GETS_OF_A_DIRECTORY
        if not (suspect or response.url.path.endswith("/")) or response.status in (401, 429, 503):
            return False
        if not response.ok:
            response.release()
        return await self._is_collection(url)

    async def _is_collection(self, url: Url) -> bool:
        try:
            _, entries = await self._propfind(url, "0")
        except TransferError as error:
            if error.passing:
                raise
            return False
        return bool(entries) and entries[0][1].kind == "directory"

    async def list(self, url: Url) -> Listing:
        asked, entries = await self._propfind(url.child(""), "1")
        # A server behind a proxy may know the directory by another path: it is then the shortest one listed.
        base = asked
        if not any(asked in (path, path.rpartition("/")[0]) for path, _ in entries):
            base = min((path for path, stat in entries if stat.kind == "directory"), key=len, default=asked)
        listing = []
        for path, stat in entries:
            parent, _, name = path.rpartition("/")
            if path != base and parent != base:
                raise TransferError(Kind.TRANSFER, f"the server lists {path}, which is not in this directory")
            if path != base:
                listing.append((name, stat))
        return listing

    async def _propfind(self, url: Url, depth: str) -> tuple[str, Listing]:
        headers = {"Depth": depth, "Content-Type": "application/xml"}
        async with await self.client.send("PROPFIND", url, headers, _PROPFIND) as response:
            self.require(response, 207)
            try:
                return _path_of(response.url.raw_path), await self._read_entries(response)
            except NETWORK_ERRORS as error:
                raise network_error(error, response.url.host or "", self.client.proxy) from None
            except (ParseError, ValueError) as error:
                raise TransferError(Kind.TRANSFER, f"the server's listing is malformed: {error}") from None

    async def _read_entries(self, response: aiohttp.ClientResponse) -> Listing:
        parser: XMLPullParser[Element] = XMLPullParser(["end"])
        entries: Listing = []
        size = 0
        while data := await response.content.read(self.link.quantum):
            await self.link.pace(len(data))
            data = data if size else data.removeprefix(codecs.BOM_UTF8)
            size += len(data)
            parser.feed(_NOT_PLAIN.sub(lambda byte: b"%%%02X" % byte[0][0], data))
            entries += _entries(parser)
            if len(entries) > MAX_DIRECTORY_ENTRIES + 1:
                raise past_limit("the number of entries in one directory", MAX_DIRECTORY_ENTRIES)
            if size > MAX_LISTING_BYTES:
                raise past_limit("the number of bytes in one listing", MAX_LISTING_BYTES)
        parser.close()
        return [*entries, *_entries(parser)]

    async def make_directory(self, url: Url, mode: int = 0o777) -> bool:
        try:
            return await self.make_collection(url)
        except TransferError as error:
            if error.passing or not await self._is_collection(url):
                raise
            return False

    async def can_rename(self, temporary: Url, url: Url) -> bool:
        """Moving what is not there leaves nothing behind, and 404 shows that MOVE got past the guards."""
        response = await self._move(temporary, url, overwrite=False)
        if response.status in (429, 503):
            self.require(response)
        return response.status in (404, 409, 412)

    async def rename(self, temporary: Url, url: Url) -> None:
        response = await self._move(temporary, url, overwrite=False)
        if not response.ok and response.status not in (401, 429, 503):
            if await self._is_collection(url):  # an overwriting MOVE would delete it, with all that it holds
                raise TransferError(Kind.INVALID, "a directory on the server has this file's name")
            response = await self._move(temporary, url, overwrite=True)
        if response.status in (403, 405, 501, *_DESTINATION_EXISTS):
            raise TransferError(Kind.UNSUPPORTED, "the server does not allow MOVE", code=response.status)
        self.require(response, 200, 201, 204)

    async def _move(self, source: Url, destination: Url, overwrite: bool) -> aiohttp.ClientResponse:
        target = str(wire_url(Url(destination.origin, destination.path)))
        return await self.command("MOVE", source, {"Destination": target, "Overwrite": "FT"[overwrite]})

    async def remove(self, url: Url) -> None:
        self.require(await self.command("DELETE", url), 200, 202, 204)


def _path_of(href: str) -> str:
    path = urlsplit(href).path if href.startswith(("http:", "https:")) else href
    return "".join(f"/{part}" for part in os.fsdecode(unquote_to_bytes(path)).split("/") if part)


def _entries(parser: "XMLPullParser[Element]") -> Iterator[tuple[str, Stat]]:
    for event in parser.read_events():
        element = event[-1]
        if isinstance(element, Element) and element.tag == "{DAV:}response":
            yield _entry(element)
            element.clear()


def _entry(response: Element) -> tuple[str, Stat]:
    path = _path_of(response.findtext("{DAV:}href", "").strip())
    status = response.findtext("{DAV:}status", " 200")
    if " 200" not in status:  # this is also how a server marks a listing that it cut short
        raise TransferError(Kind.TRANSFER, f"the server could not list {path}: {status.strip()[:80]}")
    is_directory = response.find(".//{DAV:}collection") is not None
    size = response.findtext(".//{DAV:}getcontentlength", "").strip()
    modified = http_date(response.findtext(".//{DAV:}getlastmodified"))
    return path, Stat(
        "directory" if is_directory else "file",
        int(size) if size else None,
        mtime_ns=int(modified * 1e9) if modified else None,
    )
