"""What rsync starts in place of ssh. It hands its streams and the remote command to the engine, and ends.

It starts once for every run of rsync, so it imports nothing of the engine, and not even `socket`.
"""

import _socket
import sys


def main(arguments: list[str]) -> None:
    """The arguments are the number of an inherited socket, a host name, and the command."""
    engine = _socket.socket(fileno=int(arguments[0]))
    streams = b"".join(fd.to_bytes(4, sys.byteorder) for fd in (0, 1))
    engine.sendmsg(["\0".join(arguments[2:]).encode()], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])


if __name__ == "__main__":
    main(sys.argv[1:])
