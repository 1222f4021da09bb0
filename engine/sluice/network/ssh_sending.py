"""Halves what asyncssh spends on sending. This reaches into its connection, so its version is capped."""

import asyncio
from typing import Any

from asyncssh.constants import MSG_IGNORE

_WORTH_GATHERING, _ENOUGH = 4096, 256 * 1024


class LeanSending:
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
