"""A TCP relay in front of a real server, which cuts, stalls, slows or garbles connections."""

import asyncio
import math
from dataclasses import dataclass, replace
from typing import Literal

from tests.support.background import Background, forever, reset


@dataclass
class Fate:
    """What becomes of one connection once `after` bytes have passed, both ways together."""

    then: Literal["close", "reset", "stall"] = "close"
    after: float = math.inf
    rate: float = math.inf  # bytes a second until then
    flip_at: float = math.inf  # the byte from the server in which a bit is flipped


class Relay(Background):
    """Set `fate` to a function from a connection's number to its `Fate`."""

    receive_buffer = 64 * 1024

    def __init__(self, server, scheme):
        self._known_hosts = getattr(server, "known_hosts", None)
        self._target = server.tls_port if scheme in ("https", "davs") else server.port
        self.fate = lambda number: Fate()
        self.connections = 0
        self.carried = 0  # bytes
        self.struck = 0  # connections that have met their fate

    def reroute(self, place):
        """The same place, reached through the relay."""
        return replace(place, base=place.base.replace(f":{self._target}/", f":{self.port}/", 1))

    async def listen(self, sock):
        if self._known_hosts:  # the host key must be known under the relay's port too
            line = self._known_hosts.read_text().splitlines()[0]
            with self._known_hosts.open("a") as known:
                print(line.replace(f":{self._target} ", f":{self.port} "), file=known)
        return await asyncio.start_server(self.streams(self._serve), sock=sock)

    async def _serve(self, from_client, to_client):
        fate = self.fate(self.connections)
        self.connections += 1
        left = fate.after

        async def pump(reader, writer):
            nonlocal left
            flip_at = fate.flip_at if writer is to_client else math.inf
            while left > 0 and (data := await reader.read(int(min(left, fate.rate / 50, 65536)))):
                data = data[: int(min(left, len(data)))]
                left -= len(data)
                if 0 <= flip_at < len(data):
                    data = data[:flip_at] + bytes([data[flip_at] ^ 1]) + data[flip_at + 1 :]
                flip_at -= len(data)
                self.carried += len(data)
                writer.write(data)
                await writer.drain()
                await asyncio.sleep(len(data) / fate.rate)

        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._target)
        pumps = [
            asyncio.create_task(pump(*ends)) for ends in ((from_client, to_server), (from_server, to_client))
        ]
        try:
            await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in pumps:
                task.cancel()
            to_server.close()
            await asyncio.gather(*pumps, return_exceptions=True)
        if left <= 0:
            self.struck += 1
            if fate.then == "stall":
                await forever()
            if fate.then == "reset":
                reset(to_client)
