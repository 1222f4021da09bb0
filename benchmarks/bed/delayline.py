"""A link with a chosen round trip: `delayline.py DEVICE OTHER_NAMESPACE MILLISECONDS`.

Kernels without netem can run it. Segmentation offload keeps packets at 64 KiB, so Python keeps up.
"""

import contextlib
import fcntl
import os
import select
import struct
import subprocess
import sys
import time
from collections import deque

TUNSETIFF, TUNSETOFFLOAD = 0x400454CA, 0x400454D0
IFF_TUN, IFF_NO_PI, IFF_VNET_HDR = 0x0001, 0x1000, 0x4000
CHECKSUM_AND_SEGMENTATION = 1 | 2 | 4
LARGEST_PACKET = 66000
PACKETS_PER_TURN = 64


def open_tun(name: str) -> int:
    tun = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(tun, TUNSETIFF, struct.pack("16sH", name.encode(), IFF_TUN | IFF_NO_PI | IFF_VNET_HDR))
    fcntl.ioctl(tun, TUNSETOFFLOAD, CHECKSUM_AND_SEGMENTATION)
    return tun


def relay(near: int, far: int, delay: float) -> None:
    other = {near: far, far: near}
    queue: deque[tuple[float, int, bytes]] = deque()
    while True:
        wait = max(queue[0][0] - time.monotonic(), 0) if queue else None
        for tun in select.select([near, far], [], [], wait)[0]:
            due = time.monotonic() + delay
            with contextlib.suppress(BlockingIOError):
                for _ in range(PACKETS_PER_TURN):
                    queue.append((due, other[tun], os.read(tun, LARGEST_PACKET)))
        now = time.monotonic()
        while queue and queue[0][0] <= now:
            _, tun, packet = queue.popleft()
            try:  # noqa: SIM105 (once for every packet, and suppress() is slower)
                os.write(tun, packet)
            except OSError:
                pass  # that end is down, so the packet is lost


def main(device: str, namespace: str, milliseconds: str) -> None:
    far = open_tun(device)
    subprocess.run(["ip", "link", "set", device, "netns", namespace], check=True)
    near = open_tun(device)
    if os.fork() == 0:  # the parent's exit says that both devices exist
        os.setsid()
        relay(near, far, float(milliseconds) / 2000)


if __name__ == "__main__":
    main(*sys.argv[1:])
