"""Scripted servers, and real ones behind a relay."""

import contextlib

import pytest

from tests.faults.harness import Far, shorten_backoff
from tests.support.account import new_directory
from tests.support.place import Place
from tests.support.relay import Relay
from tests.support.scripted_sftp import ScriptedSftp


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    shorten_backoff(monkeypatch)


@pytest.fixture
def sftp(workdir):
    with ScriptedSftp(new_directory(workdir, "sftp")) as server:
        yield server


@pytest.fixture
def here(workdir):
    """The local side of a transfer."""
    return new_directory(workdir, "here")


@pytest.fixture
def far(request, workdir):
    """`far(scheme)` is a new place on a real server. With `relayed`, a relay stands in between."""
    with contextlib.ExitStack() as stack:

        def make(scheme, relayed=False):
            if scheme == "scripted dav":
                return Far(request.getfixturevalue("http").place("dav"), {})
            if scheme == "file":
                path = new_directory(workdir, "far")
                return Far(Place(path, f"file://{path}"), {})
            secure_shell = scheme in ("sftp", "rsyncssh")
            server = request.getfixturevalue("sshd" if secure_shell else "nginx")
            place = server.place(scheme)
            if not relayed:
                return Far(place, server.settings)
            relay = stack.enter_context(Relay(server, scheme))
            return Far(relay.reroute(place), server.settings, relay)

        yield make
