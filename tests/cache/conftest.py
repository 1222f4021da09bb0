import contextlib

import pytest

from tests.cache.machine import Machine
from tests.support.account import new_directory
from tests.support.small_disk import xfs_disk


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
        yield {
            reflinks: stack.enter_context(xfs_disk(new_directory(scratch, "xfs"), reflinks))
            for reflinks in (True, False)
        }


@pytest.fixture(params=[True, False], ids=["reflinks", "no reflinks"])
def reflinks(request):
    return request.param


@pytest.fixture
def xfs_machine(xfs, reflinks, site_file, nginx, sshd):
    root = new_directory(xfs[reflinks])
    with contextlib.closing(Machine(root, site_file, nginx.settings, sshd.settings)) as machine:
        yield machine
