"""Disks for pieces that a test opens itself, and a look into the page cache."""

import os
import subprocess

import pytest

from sluice.storage.disk import Disk, DiskLimits
from tests.support.files import MIB
from tests.support.needs import need_program

ROOMY = DiskLimits(dirty=1 << 40, extent=MIB, buffers=8 * MIB, cached=1 << 40)


def roomy_disk():
    return Disk(ROOMY)


def cached_share(path):
    """How much of a file is in the page cache, from 0 to 1."""
    command = [need_program("fincore"), "--bytes", "--noheadings", "--output", "RES", path]
    return int(subprocess.check_output(command)) / path.stat().st_size


def need_direct_writes(directory):
    kind = subprocess.check_output(["stat", "--file-system", "--format=%T", directory], text=True).strip()
    if kind not in ("ext2/ext3", "xfs"):
        pytest.skip(f"needs ext4 or XFS, not {kind}")


def evict(path):
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
