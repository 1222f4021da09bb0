"""Every setting, with its default. `None` stands for "auto", "unlimited" or "not set"."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sluice.config.layers import Entry, Layer


@dataclass(frozen=True)
class Limits:
    bandwidth: float | None = None  # bytes a second, this batch; in a host table, this batch to that host
    node_bandwidth: float | None = None  # all batches on this machine; in a host table, to that host
    interface_bandwidth: Mapping[str, float] = field(default_factory=dict)  # this batch, by interface
    streams_per_host: int | None = None
    node_streams_per_host: int | None = None  # connections of all batches on this machine to one host
    piece_size: int | None = None
    workers: int | None = None


@dataclass(frozen=True)
class Network:
    interfaces: tuple[str, ...] = ()  # names or local addresses
    addresses: Mapping[str, str] = field(default_factory=dict)  # host tables only: interface -> address


@dataclass(frozen=True)
class Retry:
    attempts: int = 8
    stall_timeout: float = 60.0
    upload_patience: float = 3600.0


@dataclass(frozen=True)
class Ssh:
    identity_file: str | None = None
    known_hosts: tuple[str, ...] = ()  # one file or a list; every layer's files are trusted
    user: str | None = None
    port: int | None = None
    window: int | None = None  # bytes in flight on one connection


@dataclass(frozen=True)
class Tls:
    ca_file: str | None = None


@dataclass(frozen=True)
class Auth:
    token_hosts: tuple[str, ...] = ()  # patterns of hosts that get the discovered WLCG bearer token
    trusted_redirects: tuple[str, ...] = ()  # patterns of hosts to which credentials follow a redirect


@dataclass(frozen=True)
class Node:
    directory: str | None = None
    cache_size: int | None = None
    nodelocal_lifetime: float = 7 * 86400.0


@dataclass(frozen=True)
class Nraorsync:
    default_host: str | None = None


@dataclass(frozen=True)
class Log:
    file: str | None = None  # JSON lines; the site's alone


@dataclass(frozen=True)
class Plugin:
    schemes: tuple[str, ...] | None = None  # advertise only these; None is all that work on this machine


@dataclass(frozen=True)
class Settings:
    limits: Limits = Limits()
    network: Network = Network()
    retry: Retry = Retry()
    ssh: Ssh = Ssh()
    tls: Tls = Tls()
    auth: Auth = Auth()
    node: Node = Node()
    nraorsync: Nraorsync = Nraorsync()
    log: Log = Log()
    plugin: Plugin = Plugin()
    layers: "tuple[Layer, ...]" = field(default=(), repr=False, compare=False)  # as read; the site's first
    _by_host: "dict[str, Settings]" = field(default_factory=dict, init=False, repr=False, compare=False)

    def for_host(self, host: str) -> "Settings":
        """The settings in force for one host, with the site's ceilings applied.

        Raises TransferError if the site allows, for this host, none of the interfaces that were asked for.
        """
        if not self.layers:
            return self
        if host not in self._by_host:
            from sluice.config.precedence import host_entries  # only loaded settings need it

            self._by_host[host] = self.with_entries(host_entries(self.layers, host), layers=())
        return self._by_host[host]

    def with_entries(self, entries: "Mapping[str, Entry]", **changes: Any) -> "Settings":
        for name, entry in entries.items():
            section, key = name.split(".")
            changes[section] = replace(changes.get(section, getattr(self, section)), **{key: entry.value})
        return replace(self, **changes)
