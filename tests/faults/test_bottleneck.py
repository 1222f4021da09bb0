"""`bottleneck` names what was really slow. `limit` is among the tests of limits."""

import asyncio
import contextlib
import hashlib
import os
import pickle
import subprocess
import time

import pytest

from sluice import Download, Options
from sluice.storage.checksums import FileHash
from tests.faults.harness import download, in_a_process, until, with_and_without_workers
from tests.support.files import MIB
from tests.support.needs import need_program
from tests.support.outcomes import succeeded

_SPIN = "while :; do :; done"


@pytest.fixture
def longer_than_the_rest():
    """Seconds for a delay that outweighs all else in the test, however slow the machine is."""
    began = time.monotonic()
    return lambda: 0.5 + 2 * (time.monotonic() - began)


@with_and_without_workers
async def test_a_slow_server_is_the_network(http, here, longer_than_the_rest, workers):
    async def slow(exchange):
        await asyncio.sleep(longer_than_the_rest())

    place = http.place()
    place.write("f", 100)
    http.script = slow
    (result,) = succeeded([await download(http, place, here, workers=workers)])
    assert result.bottleneck == "network"


async def test_a_slow_flush_is_the_disk(http, here, monkeypatch, longer_than_the_rest):
    place = http.place()
    place.write("f", 100)
    delays = (longer_than_the_rest() for _ in range(1))
    monkeypatch.setattr(os, "fsync", lambda fd: time.sleep(next(delays, 0)))
    (result,) = succeeded([await download(http, place, here)])
    assert result.bottleneck == "disk"


async def test_a_slow_checksum_is_the_cpu(http, here, monkeypatch, longer_than_the_rest):
    advance, delays = FileHash.advance, (longer_than_the_rest() for _ in range(1))

    def slowly(self, end):
        deadline, block = time.monotonic() + next(delays, 0), bytes(MIB)
        while time.monotonic() < deadline:
            hashlib.sha256(block)
        advance(self, end)

    place = http.place()
    pinned = f"sha256:{hashlib.sha256(place.write('f', MIB)).hexdigest()}"
    monkeypatch.setattr(FileHash, "advance", slowly)
    (result,) = succeeded([await download(http, place, here, checksum=pinned, piece_size=None)])
    assert result.bottleneck == "cpu"


def test_a_machine_short_of_cpu_is_the_cpu(far, here):
    """The batch gets a third of one CPU at most, and the server may use any."""
    server, one_cpu = far("https"), {max(os.sched_getaffinity(0))}
    server.place.write("f", 8 * MIB)
    with contextlib.ExitStack() as stack:
        rivals = [stack.enter_context(subprocess.Popen(["sh", "-c", _SPIN])) for _ in range(2)]
        for rival in rivals:
            stack.callback(rival.kill)
        requests = [Download(server.place.url("f"), here / "f")]
        batch = stack.enter_context(in_a_process(requests, server, Options(durable=False), piece_size=None))
        for process in (*rivals, batch):
            os.sched_setaffinity(process.pid, one_cpu)
        (result,) = succeeded(pickle.load(batch.stdout))
    assert result.bottleneck == "cpu"


async def test_a_busy_child_of_rsync_is_the_cpu(far, here, workdir, monkeypatch, longer_than_the_rest):
    busy, program = workdir / "busy", workdir / "rsync"
    program.write_text(
        f'#!/bin/sh\n(: >{busy}; while [ -e {busy} ]; do :; done)\nexec {need_program("rsync")} "$@"\n'
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{workdir}:{os.environ['PATH']}")
    server = far("rsyncssh")
    (here / "f").write_bytes(server.place.write("f", 100)[:50])
    moving = asyncio.create_task(download(server, server.place, here))
    await until(busy.exists)
    await asyncio.sleep(longer_than_the_rest())
    busy.unlink()
    (result,) = succeeded([await moving])
    assert result.bottleneck == "cpu"
