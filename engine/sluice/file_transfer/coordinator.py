"""What the files of one batch share: hosts, workers, limits and a clock tick."""

import asyncio
import resource
import time
from typing import NoReturn

from sluice.config.schema import Settings
from sluice.events import Listener
from sluice.file_transfer.local_disk import LocalDisk
from sluice.file_transfer.progress import ProgressTracker
from sluice.hosts.host import Host
from sluice.hosts.limits import Limiter
from sluice.model import Options
from sluice.schemes import Scheme
from sluice.urls import Origin
from sluice.workers.pool import WorkerPool
from sluice.workers.worker import TICK

_MOST_STREAMS_PER_HOST = 128
_LEAST_WORKER_SILENCE = 10.0  # it must have time to start on a busy machine


class Coordinator:
    def __init__(self, settings: Settings, options: Options, listener: Listener | None) -> None:
        self.settings = settings
        self.options = options
        self.progress = ProgressTracker(listener)
        self.limiter = Limiter(settings)
        silence = max(settings.retry.stall_timeout, _LEAST_WORKER_SILENCE)
        self.workers = WorkerPool(settings.limits.workers, options, self.limiter.buckets, silence)
        self.local_disk = LocalDisk()
        self.hosts: dict[Origin, Host] = {}
        self.unflushed: set[str] = set()  # directories with new names that must be made durable
        # A file may hold two descriptors, and so may a stream that is redirected.
        descriptors = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0], 2048)
        per_file = 3 if settings.node.cache_size else 2  # the third is its entry in the cache
        self.most_files = max(descriptors * 9 // 16 // per_file, 1)
        self._most_streams = max(descriptors * 5 // 32, 2)

    def host(self, origin: Origin) -> Host:
        if origin not in self.hosts:
            self.hosts[origin] = Host(self, origin)
            self._grow()
        return self.hosts[origin]

    def most_streams(self, traits: Scheme) -> int:
        return min(
            self.workers.stream_memory // traits.stream_memory, self._most_streams, _MOST_STREAMS_PER_HOST
        )

    def may_open_stream(self, asker: Host) -> bool:
        """Whether `asker` may open a stream. Another host's idle stream is closed for it if need be."""
        peers = self._peers(asker)
        if _open_to(peers) >= self._allowed(peers):
            return self._close_an_idle_stream(peers, asker)
        hosts = [*self.hosts.values()]
        memory = sum(len(host.streams.all) * host.traits.stream_memory for host in hosts)
        if asker.origin.host and (
            _open_to(hosts) >= self._most_streams or memory >= self.workers.stream_memory
        ):
            return self._close_an_idle_stream(hosts, asker)
        return True

    def _peers(self, host: Host) -> list[Host]:
        """A server may be reached under several schemes, users or tokens. Its limits cover them all."""
        return [other for other in self.hosts.values() if other.origin.host == host.origin.host]

    def _allowed(self, peers: list[Host], asking: bool = True) -> int:
        name, limits = peers[0].origin.host, peers[0].settings.limits
        wanted = max(sum(peer.wanted_streams for peer in peers), _open_to(peers) + 1 if asking else 0)
        wanted = min(wanted, limits.streams_per_host or wanted)
        if not limits.node_streams_per_host:
            return limits.streams_per_host or self._most_streams
        return self.limiter.streams_allowed(name, _open_to(peers), wanted)

    def _close_an_idle_stream(self, hosts: list[Host], asker: Host) -> bool:
        for host in hosts:
            for stream in host.streams.all if host is not asker else ():
                if stream.idle:
                    host.streams.close(stream)
                    return True
        return False

    async def tick_forever(self) -> NoReturn:
        last = time.monotonic()
        while True:
            await asyncio.sleep(TICK)
            now = time.monotonic()
            self.workers.tick(now, now - last)
            self.progress.tick(now)
            self.limiter.tick(now)
            self._grow()
            for host in [host for host in self.hosts.values() if host.needs_ticks]:
                peers = self._peers(host)
                others = _open_to(peers) - len(host.streams.all)
                host.tick(now, max(self._allowed(peers, asking=False) - others, 0))
            last = now

    def _grow(self) -> None:
        # The kernel copies local files in threads, so they need no processes.
        if hosts := [host for host in self.hosts.values() if host.origin.host]:
            # During handshakes the CPU is busy and the rate is low, and neither will last.
            warm = time.monotonic() >= min(host.warm_at for host in hosts)
            # A stream gets to a new process only by connecting again.
            left = self.progress.seconds_left - min(host.tuner.connection_cost for host in hosts)
            self.workers.grow({host.origin.scheme for host in hosts}, left if warm else 0.0)

    async def close(self) -> None:
        await self.workers.stop()
        await asyncio.gather(*(task for host in self.hosts.values() for task in host.connecting))
        self.limiter.close()


def _open_to(hosts: list[Host]) -> int:
    return sum(len(host.streams.all) for host in hosts)
