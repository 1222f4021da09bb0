"""Every use of asyncssh's private parts. Import this only if `shortcuts.enabled("asyncssh")`."""

import asyncio
import contextlib
import struct
from operator import attrgetter
from typing import Any

from asyncssh.constants import MSG_CHANNEL_DATA, MSG_IGNORE
from asyncssh.encryption import GCMEncryption
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_WORTH_GATHERING, _ENOUGH = 4096, 256 * 1024
_DATA_HEADER = struct.Struct(">BBII")  # the padding's size, the type, the channel and the payload's size
_LENGTH_BYTES, _TAG_BYTES = 4, 16
_LEAST_LENGTH = 1024  # shorter packets may well be of another type, which would be decrypted twice
_RECEIVING_NEEDS = attrgetter(
    *("_recv_pkthdr", "_inpbuf", "_max_recv_pktlen", "_channels", "_recv_seq", "_finish_recv_packet"),
    *("_kexinit_received", "_rekey_packets_recv", "_rekey_bytes_recv", "_reset_keepalive_timer"),
    *(f"_recv_encryption._cipher.{name}" for name in ("_key", "_iv", "_update_iv")),
)


def install(connection: Any) -> None:
    """A direction stays with plain asyncssh if the connection lacks anything that its shortcut needs."""
    with contextlib.suppress(AttributeError):
        _Sending(connection)
    with contextlib.suppress(AttributeError):
        _RECEIVING_NEEDS(connection)
        _Receiving(connection)


class _Sending:
    """asyncssh makes a system call for each packet, and sends an empty packet before each real one."""

    def __init__(self, connection: Any) -> None:
        self._write, self._send_packet = connection._send, connection._send_packet
        self._gathered: list[bytes] = []
        self._size = 0
        connection._send = self._gather
        if "-gcm@" in connection.get_extra_info("send_cipher"):  # the empty packets guard only CBC ciphers
            connection._send_packet = self._send_unless_empty

    def _send_unless_empty(self, kind: int, *rest: object) -> None:
        if kind != MSG_IGNORE:
            self._send_packet(kind, *rest)

    def _gather(self, packet: bytes) -> None:
        if not self._gathered:
            if len(packet) < _WORTH_GATHERING:
                self._write(packet)
                return
            asyncio.get_running_loop().call_soon(self._flush)
        self._gathered.append(packet)
        self._size += len(packet)
        if self._size >= _ENOUGH:
            self._flush()

    def _flush(self) -> None:
        if self._gathered:
            data, self._gathered, self._size = b"".join(self._gathered), [], 0
            self._write(data)


class _Receiving:
    """asyncssh copies each packet five times on its way to a channel. Here a run of them is copied once.

    Only sound payload under AES-GCM goes this way. Any other packet is left untouched for asyncssh to judge.
    """

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._take_any_packet = connection._recv_pkthdr
        connection._recv_pkthdr = self._take

    def _take(self) -> bool:
        """Returns whether more input may be ready."""
        connection = self._connection
        if connection._kexinit_received or not isinstance(connection._recv_encryption, GCMEncryption):
            return bool(self._take_any_packet())
        received = connection._inpbuf
        if not (size := self._size_if_long(received)):
            return bool(self._take_any_packet())
        if size > len(received):
            return False
        with memoryview(received) as view:
            channel, payloads, used = self._decrypt_run(view)
        if not payloads:
            return bool(self._take_any_packet())
        del received[:used]
        connection._rekey_packets_recv += len(payloads)
        connection._rekey_bytes_recv += used
        connection._reset_keepalive_timer()
        channel._accept_data(b"".join(payloads))
        connection._finish_recv_packet(MSG_CHANNEL_DATA, connection._recv_seq + len(payloads) - 1)
        return True

    def _size_if_long(self, data: bytearray | memoryview) -> int:
        """Of the packet at the start of `data`, with its length and its tag."""
        length = int.from_bytes(data[:_LENGTH_BYTES]) if len(data) >= _LENGTH_BYTES else 0
        is_long = _LEAST_LENGTH <= length <= self._connection._max_recv_pktlen
        return _LENGTH_BYTES + length + _TAG_BYTES if is_long else 0

    def _decrypt_run(self, view: memoryview) -> tuple[Any, list[memoryview], int]:
        """The leading packets of one channel: that channel, their payloads, and the bytes they take."""
        cipher, channels = self._connection._recv_encryption._cipher, self._connection._channels
        decrypt = AESGCM(cipher._key).decrypt
        first, payloads, used, total = None, [], 0, 0
        while 0 < (size := self._size_if_long(view[used:])) <= len(view) - used:
            body = used + _LENGTH_BYTES
            try:
                packet = decrypt(cipher._iv, view[body : used + size], view[used:body])
            except InvalidTag:
                break
            padding, kind, number, length = _DATA_HEADER.unpack_from(packet)
            channel, end = channels.get(number), _DATA_HEADER.size + length
            is_payload = kind == MSG_CHANNEL_DATA and padding and end + padding == len(packet)
            if not (is_payload and _accepts(channel, total + length)) or (first and channel is not first):
                break
            cipher._update_iv()
            payloads.append(memoryview(packet)[_DATA_HEADER.size : end])
            first, used, total = channel, used + size, total + length
        return first, payloads, used


def _accepts(channel: Any, size: int) -> bool:
    """Channels open after `install`, so their private parts are checked here."""
    try:
        return bool(channel._accept_data and channel._recv_state == "open" and size <= channel._recv_window)
    except AttributeError:
        return False
