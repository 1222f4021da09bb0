"""This machine's network interfaces, and how a socket is tied to one."""

import errno
import fcntl
import ipaddress
import socket
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from sluice.errors import Kind, TransferError

_SIOCGIFFLAGS = 0x8913
_UP_AND_RUNNING = 0x1 | 0x40


class Interface(NamedTuple):
    name: str  # as the settings spell it
    device: str
    address: str | None = None  # when the settings name an address rather than a device

    def is_up(self) -> bool:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            try:
                reply = fcntl.ioctl(probe, _SIOCGIFFLAGS, struct.pack("16s24x", self.device.encode()))
            except OSError:
                return False
        flags: int = struct.unpack_from("H", reply, 16)[0]
        return flags & _UP_AND_RUNNING == _UP_AND_RUNNING

    def bind(self, sock: socket.socket, peer: tuple[Any, ...]) -> None:
        """Raises OSError rather than let the traffic take another interface."""
        if self.address:
            if _family(self.address) != sock.family:
                raise OSError(errno.EAFNOSUPPORT, f"{self.address} is of another IP version than {peer[0]}")
            sock.bind((self.address, 0))
        if self.address and ipaddress.ip_address(self.address).is_loopback:
            return
        try:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, self.device.encode())
        except PermissionError:  # before Linux 5.7 this takes root
            self._bind_by_route(sock, peer)

    def _bind_by_route(self, sock: socket.socket, peer: tuple[Any, ...]) -> None:
        from sluice.network.netlink import device_addresses, route_device

        own = [self.address] if self.address else device_addresses().get(self.device, [])
        for address in own:
            if _family(address) == sock.family and route_device(address, peer[0]) == self.device:
                if not self.address:
                    sock.bind((address, 0))
                return
        raise OSError(errno.ENETUNREACH, f"the route to {peer[0]} does not use {self.device}")


def _family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def resolve_interfaces(names: Sequence[str]) -> list[Interface]:
    """Those of the names that exist. At least one must be up: no other interface is ever used instead."""
    from sluice.network.netlink import device_addresses

    devices = device_addresses()
    found = [interface for name in names if (interface := _find(name, devices))]
    if any(interface.is_up() for interface in found):
        return found
    existing = ", ".join(
        f"{device} ({', '.join(addresses) or 'no address'}){'' if _is_up(device) else ' (down)'}"
        for device, addresses in devices.items()
    )
    message = f"none of network.interfaces ({', '.join(names)}) is usable; this machine has {existing}"
    raise TransferError(Kind.INVALID, message)


def _is_up(device: str) -> bool:
    return Interface(device, device).is_up()


def _find(name: str, devices: dict[str, list[str]]) -> Interface | None:
    if name in devices:
        return Interface(name, name)
    try:
        address = ipaddress.ip_address(name.strip("[]"))
    except ValueError:
        return None
    if address.is_loopback:  # all of 127/8 is ours, though only one address is listed
        return Interface(name, "lo", str(address))
    owners = (device for device, addresses in devices.items() if str(address) in addresses)
    return next((Interface(name, device, str(address)) for device in owners), None)
