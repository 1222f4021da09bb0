"""A file system that really fills up. It needs root."""

import contextlib
import os
import subprocess

from tests.support.account import account


@contextlib.contextmanager
def small_disk(directory, size):
    """Mount `size` bytes over an empty directory."""
    options = f"size={size},mode=755,uid={account().pw_uid}"
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "sluice-test", directory], check=True)
    try:
        yield directory
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


def fill(directory):
    """Take all the free space. Closing the returned file, which has no name, gives it back."""
    ballast = open(os.open(directory, os.O_TMPFILE | os.O_WRONLY), "wb", buffering=0)  # noqa: SIM115
    with contextlib.suppress(OSError):
        while True:
            ballast.write(bytes(1 << 20))
    return ballast
