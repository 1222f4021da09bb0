"""Two jobs write to one place at the same time."""

import asyncio
import fcntl
import os

import pytest

from sluice import Download, Options, Upload
from sluice.storage.partial import unique_name
from tests.faults.harness import SIZE, carry_out, download, holds, until, upload
from tests.support.files import read_tree, write_aged, write_tree
from tests.support.outcomes import succeeded


def temporaries(directory):
    return [*directory.glob(".sluice-*.part")]


def has_begun(directory):
    return any(path.stat().st_blocks for path in temporaries(directory))


@pytest.mark.parametrize("durable", [True, False])
@pytest.mark.parametrize("second_is_evicted", [True, False])
@pytest.mark.parametrize("scheme", ["file", "http"])
async def test_two_writers_publish_no_mix_where_locks_exclude_nobody(
    far, here, monkeypatch, scheme, second_is_evicted, durable
):
    """As on Lustre with localflock, for jobs on two machines."""
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    server, options = far(scheme), Options(durable=durable)
    versions = server.place.write_tree({"one": SIZE, "two": SIZE})

    def start(name, bandwidth):
        request = Download(server.place.url(name), here / "f")
        return asyncio.create_task(carry_out([request], server, options=options, bandwidth=bandwidth))

    first = start("one", "2 MB/s")
    await until(lambda: has_begun(here))
    second = start("two", "10 kB/s" if second_is_evicted else "2 MB/s")
    succeeded(await first)
    is_whole = (here / "f").read_bytes() in versions.values()
    if second_is_evicted:
        second.cancel()
    await asyncio.wait([second])
    assert is_whole and (here / "f").read_bytes() in versions.values()
    assert second_is_evicted or succeeded(second.result())


async def test_a_writer_whose_temporary_file_was_replaced_does_not_publish_the_other(far, here):
    server = far("http")
    content = server.place.write("f", SIZE)
    moving = asyncio.create_task(download(server, server.place, here, bandwidth="4 MB/s"))
    await until(lambda: has_begun(here))
    (temporary,) = temporaries(here)
    temporary.unlink()
    temporary.write_bytes(b"another writer's start")
    succeeded([await moving])
    assert (here / "f").read_bytes() == content


@pytest.mark.parametrize("scheme", ["sftp", "scripted dav"])
async def test_clean_up_spares_a_temporary_file_whose_name_we_sent_to_another_directory(far, here, scheme):
    server = far(scheme)
    theirs = server.place.write_tree({f"b/{unique_name('out.dat')}": 1000})
    ours = write_tree(here, {"a/out.dat": 10, "b/log.txt": 10})
    succeeded(await carry_out([Upload(here / name, server.place.url(name)) for name in ours], server))
    assert holds(server.place.path, theirs | ours)


async def test_clean_up_spares_a_slow_upload_of_the_same_name(far, here):
    server = far("sftp")
    slow = write_aged(here / "slow/f", SIZE)
    write_aged(here / "quick/f", 10)
    moving = asyncio.create_task(upload(server, server.place, here / "slow", bandwidth="500 kB/s"))
    await until(lambda: has_begun(server.place.path))
    succeeded([await upload(server, server.place, here / "quick")])
    (result,) = succeeded([await moving])
    assert result.retries == 0
    assert read_tree(server.place.path) == {"f": slow}


async def test_clean_up_spares_a_whole_file_that_waits_with_its_sources_old_date(far, here):
    server = far("sftp")
    theirs = server.place.write_tree({unique_name("theirs"): 1000})
    (waiting,) = temporaries(server.place.path)
    os.utime(waiting, (waiting.stat().st_atime, 10**9))
    ours = write_tree(here, {"f": 10})
    succeeded([await upload(server, server.place, here)])
    assert holds(server.place.path, theirs | ours)
