"""File systems that really fill up or hang. They need root."""

import contextlib
import os
import subprocess

from tests.support.account import account
from tests.support.needs import need_program


@contextlib.contextmanager
def small_disk(directory, size):
    """Mount `size` bytes over an empty directory."""
    options = f"size={size},mode=755,uid={account().pw_uid}"
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "sluice-test", directory], check=True)
    try:
        yield directory
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


@contextlib.contextmanager
def xfs_disk(directory, reflinks=True):
    """Mount XFS over an empty directory, from an image beside it."""
    image = directory.with_suffix(".img")
    with image.open("wb") as file:
        file.truncate(1 << 30)
    make = [need_program("mkfs.xfs", "xfsprogs"), "-q", "-m", f"reflink={int(reflinks)}", image]
    subprocess.run(make, check=True)
    subprocess.run(["mount", "-o", "loop", image, directory], check=True)
    try:
        yield directory
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


@contextlib.contextmanager
def frozen(mount):
    """Every call that would change it hangs, and no signal ends that."""
    subprocess.run(["fsfreeze", "--freeze", mount], check=True)
    try:
        yield
    finally:
        subprocess.run(["fsfreeze", "--unfreeze", mount], check=True)


def fill(directory):
    """Take all the free space. Closing the returned file, which has no name, gives it back."""
    ballast = open(os.open(directory, os.O_TMPFILE | os.O_WRONLY), "wb", buffering=0)  # noqa: SIM115
    with contextlib.suppress(OSError):
        while True:
            ballast.write(bytes(1 << 20))
    return ballast
