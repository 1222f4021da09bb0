"""Two questions for the kernel's routing tables: who has which address, and which way a packet goes."""

import socket
import struct
from collections.abc import Iterator

_HEADER = struct.Struct("IHHII")
_GET_ADDRESS, _GET_ROUTE = 22, 26
_REQUEST, _DUMP = 0x1, 0x300
_ERROR, _DONE = 2, 3
_PEER_ADDRESS, _LOCAL_ADDRESS = 1, 2
_DESTINATION, _SOURCE, _OUTPUT_DEVICE = 1, 2, 4


def device_addresses() -> dict[str, list[str]]:
    names = dict(socket.if_nameindex())
    addresses: dict[str, list[str]] = {name: [] for name in names.values()}
    for body in _ask(_GET_ADDRESS, _DUMP, bytes(8)):
        family, index = struct.unpack_from("B3xI", body)
        attributes = _attributes(body[8:])
        if family in (socket.AF_INET, socket.AF_INET6) and index in names:
            packed = attributes.get(_LOCAL_ADDRESS) or attributes[_PEER_ADDRESS]
            addresses[names[index]].append(socket.inet_ntop(family, packed))
    return addresses


def route_device(source: str, destination: str) -> str | None:
    """The device that a packet would leave by, policy routing included."""
    family = socket.AF_INET6 if ":" in source else socket.AF_INET
    bits = 128 if family == socket.AF_INET6 else 32
    question = struct.pack("BBB9x", family, bits, bits)
    for kind, address in ((_DESTINATION, destination), (_SOURCE, source)):
        question += struct.pack("HH", 4 + bits // 8, kind) + socket.inet_pton(family, address)
    for body in _ask(_GET_ROUTE, 0, question):
        return socket.if_indextoname(struct.unpack("I", _attributes(body[12:])[_OUTPUT_DEVICE])[0])
    return None


def _ask(kind: int, flags: int, question: bytes) -> Iterator[bytes]:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as sock:
        sock.send(_HEADER.pack(_HEADER.size + len(question), kind, _REQUEST | flags, 1, 0) + question)
        while True:
            data = sock.recv(65536)
            while data:
                length, reply = _HEADER.unpack_from(data)[:2]
                if reply in (_ERROR, _DONE):
                    return
                yield data[_HEADER.size : length]
                data = data[(length + 3) & ~3 :]


def _attributes(data: bytes) -> dict[int, bytes]:
    attributes = {}
    while data:
        length, kind = struct.unpack_from("HH", data)
        attributes[kind] = data[4:length]
        data = data[(length + 3) & ~3 :]
    return attributes
