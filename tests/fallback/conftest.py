import contextlib

import pytest

from tests.faults.conftest import far, here, sftp, short_backoff
from tests.plugin.conftest import disk, starter
from tests.support.account import new_directory
from tests.support.sshd import QuirkySshd

__all__ = ["disk", "far", "here", "sftp", "short_backoff", "starter"]


@pytest.fixture
def start(scratch):
    """`start(Server, ...)` runs a server for this test alone."""
    with contextlib.ExitStack() as stack:
        yield lambda kind, *args, **options: stack.enter_context(
            kind(new_directory(scratch), *args, **options)
        )


@pytest.fixture(scope="package")
def quirky(scratch):
    """A test first tells it how to `behave`."""
    with QuirkySshd(new_directory(scratch)) as server:
        yield server
