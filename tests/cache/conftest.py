import contextlib
import subprocess

import pytest

from tests.cache.machine import Machine
from tests.support.account import new_directory
from tests.support.needs import need_program


@pytest.fixture
def machine(workdir, site_file, nginx, sshd):
    with contextlib.closing(Machine(workdir, site_file, nginx.settings, sshd.settings)) as machine:
        yield machine


@pytest.fixture
def place(nginx):
    return nginx.place()


@pytest.fixture(scope="session")
def xfs(scratch):
    """Mounts of XFS on loop devices, by whether they have reflinks."""
    with contextlib.ExitStack() as stack:
        mounts = {}
        for reflinks in (True, False):
            mounts[reflinks] = mount = new_directory(scratch, "xfs")
            image = mount.with_suffix(".img")
            with image.open("wb") as file:
                file.truncate(1 << 30)
            make = [need_program("mkfs.xfs", "xfsprogs"), "-q", "-m", f"reflink={int(reflinks)}", image]
            subprocess.run(make, check=True)
            subprocess.run(["mount", "-o", "loop", image, mount], check=True)
            stack.callback(subprocess.run, ["umount", "--lazy", mount], check=True)
        yield mounts


@pytest.fixture(params=[True, False], ids=["reflinks", "no reflinks"])
def reflinks(request):
    return request.param


@pytest.fixture
def xfs_machine(xfs, reflinks, site_file, nginx, sshd):
    root = new_directory(xfs[reflinks])
    with contextlib.closing(Machine(root, site_file, nginx.settings, sshd.settings)) as machine:
        yield machine
