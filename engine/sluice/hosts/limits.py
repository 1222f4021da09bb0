"""Which bandwidth and connection limits apply to a stream."""

from typing import TYPE_CHECKING

from sluice.config.schema import Settings
from sluice.network.interfaces import Interface
from sluice.network.throttle import Bucket, Buckets

if TYPE_CHECKING:
    from sluice.hosts.node_share import NodeShare


class Limiter:
    def __init__(self, settings: Settings) -> None:
        self.buckets = Buckets()
        self._settings = settings
        self._node: NodeShare | None = None

    @property
    def note(self) -> str | None:
        return self._node.trouble if self._node else None

    def rate_to(self, host: str) -> float | None:
        limits = (self._settings.limits, self._settings.for_host(host).limits)
        rates = [rate for each in limits for rate in (each.bandwidth, each.node_bandwidth) if rate]
        return min(rates, default=None)

    def buckets_for(self, host: str, interface: Interface | None) -> tuple[Bucket, ...]:
        general, own = self._settings.limits, self._settings.for_host(host).limits
        buckets = []
        for scope, limits in (("*", general), (host, own)):
            # A host's settings repeat the general ones where its table says nothing.
            if limits.bandwidth and (scope == "*" or limits.bandwidth != general.bandwidth):
                buckets.append(self.buckets.get(f"batch {scope}", limits.bandwidth))
            if limits.node_bandwidth and (scope == "*" or limits.node_bandwidth != general.node_bandwidth):
                buckets.append(self.buckets.get(f"node {scope}", limits.node_bandwidth))
                self._share().add_rate(scope, limits.node_bandwidth, buckets[-1])
            rates = limits.interface_bandwidth
            if interface and (rate := rates.get(interface.name) or rates.get(interface.device)):
                owner = "*" if rates == general.interface_bandwidth else scope
                buckets.append(self.buckets.get(f"interface {owner} {interface.device}", rate))
        return tuple(dict.fromkeys(buckets))

    def streams_allowed(self, host: str, cap: int, open_now: int, wanted: int) -> int:
        """This batch's part of the connections that all batches on the machine may have to `host`."""
        return self._share().streams(host, cap, open_now, wanted) if host else wanted

    def _share(self) -> NodeShare:
        if not self._node:
            from sluice.hosts.node_share import NodeShare

            self._node = NodeShare(self._settings.node.directory)
        return self._node

    def tick(self, now: float) -> None:
        if self._node:
            self._node.tick(now)

    def close(self) -> None:
        if self._node:
            self._node.close()
        self.buckets.close()
