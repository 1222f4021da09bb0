"""Bodies on their way from a socket to a file, and back."""

import asyncio
import threading

from sluice.network.connector import Connector
from sluice.storage.pieces import Reader, Writer
from sluice.transports.http.connection import Connection, Response

_BUFFER_BYTES = 1024 * 1024
_WORTH_DIVERTING = 128 * 1024
_SEND_BYTES = 256 * 1024


class _Scratch(threading.local):
    """A read is written out before the next begins, so one buffer serves all of a loop's streams."""

    def __init__(self) -> None:
        self.buffer = memoryview(bytearray(_BUFFER_BYTES))


_scratch = _Scratch()


async def receive(response: Response, writer: Writer, connector: Connector, start: bytes = b"") -> None:
    """Write the body until it or the piece ends. `start` has been read from it already."""
    content = response.content
    unread = (response.content_length or 0) - len(start)
    if start:
        writer.write(start)
    while writer.remaining:
        data = content.read_nowait(connector.quantum)
        if not data and unread > _WORTH_DIVERTING and not content.at_eof():
            await _divert(response, writer, connector, unread)
            return
        if not (data := data or await content.read(connector.quantum)):
            return
        unread -= len(data)
        writer.write(data)
        await connector.pace(len(data))


async def _divert(response: Response, writer: Writer, connector: Connector, unread: int) -> None:
    """Take the rest of a body straight from the socket: aiohttp's parser and queue would copy it twice.

    aiohttp must hold none of the body at this point.
    """
    transport = response.connection and response.connection.transport
    if not transport:
        raise ConnectionResetError
    parser = transport.get_protocol()
    diversion = _Diversion(transport, writer, connector, unread)
    transport.set_protocol(diversion)
    try:
        await diversion.run()
    finally:
        diversion.ended = True
        if connector.pacer and diversion.unpaced:  # the piece was cut short
            connector.pacer.book(diversion.unpaced)
        if diversion.unread:
            transport.abort()
        if not diversion.lost:
            transport.set_protocol(parser)
    if not diversion.unread:
        response.content.feed_eof()  # so that the connection can take the next request


class _Diversion(asyncio.BufferedProtocol):
    def __init__(
        self, transport: asyncio.Transport, writer: Writer, connector: Connector, unread: int
    ) -> None:
        self.unread = unread
        self.ended = self.lost = False
        self._transport = transport
        self._parser = transport.get_protocol()
        self._writer = writer
        self._connector = connector
        self._buffer = _scratch.buffer
        self._attention = asyncio.Event()
        self._failure: Exception | None = None
        self.unpaced = 0

    async def run(self) -> None:
        while not self.ended or self.unpaced:
            if not self.ended:
                await self._attention.wait()
            self._attention.clear()
            if size := self.unpaced:
                self.unpaced = 0
                await self._connector.pace(size)
                if not self.lost:
                    self._transport.resume_reading()
        if self._failure:
            raise self._failure

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer[: self._connector.quantum] if self._connector.pacer else self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        self.unread -= nbytes
        if self.ended:
            return
        self._connector.activity += 1
        try:
            self._writer.write(self._buffer[: nbytes + min(self.unread, 0)])
        except Exception as error:
            self._end(error)
        if self.unread <= 0 or not self._writer.remaining:
            self._end(None)
        if self._connector.pacer:
            self.unpaced += nbytes
            if self.unpaced >= self._connector.quantum // 2:
                self._transport.pause_reading()
                self._attention.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.lost = True
        self._parser.connection_lost(exc)
        self._end(exc or ConnectionResetError())

    def _end(self, failure: Exception | None) -> None:
        if not self.ended:
            self.ended, self._failure = True, failure
        self._attention.set()


class FileBody:
    """A PUT's body. Each sending starts from the first byte."""

    def __init__(self, reader: Reader, connector: Connector) -> None:
        self.size = reader.end - reader.start
        self.is_brief = self.size <= min(connector.quantum, _SEND_BYTES)
        self._reader = reader
        self._connector = connector

    async def send(self, connection: Connection, head: bytes) -> None:
        reader, connector = self._reader, self._connector
        reader.rewind()
        while (reader.unread or head) and connection.is_connected():
            size = min(reader.unread, connector.quantum, _SEND_BYTES)
            await connector.pace(size)
            await connection.drain()
            connection.write(head + reader.read(size))
            head, reader.position = b"", reader.reserved
            if reader.unread and not reader.position % (16 * _SEND_BYTES):
                await asyncio.sleep(0)  # a socket that never fills would keep the loop to itself
        connector.allow_for(self.size)
