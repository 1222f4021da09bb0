"""Each rule holds both with and without reflinks."""

import os
import subprocess

import pytest

from tests.cache.machine import AS_SECOND_USER
from tests.support.files import MIB
from tests.support.needs import need_program

pytestmark = pytest.mark.root
SIZE = 6 * MIB + 123


def test_a_changed_source_is_fetched_again_and_replaces_its_entry(xfs_machine, place):
    old = place.write("data", SIZE)
    assert xfs_machine.job().fetch(place.url("data")).read() == old
    new = place.write("data", old[::-1])
    os.utime(place.path / "data", (1e9, 1e9))

    second, third = (xfs_machine.job().fetch(place.url("data")) for _ in range(2))

    assert (second.read(), second.hits) == (new, 0)
    assert (third.read(), third.hits) == (new, 1)
    assert len(xfs_machine.entries()) == 1


def test_a_revoked_token_gets_nothing_from_the_cache(xfs_machine, nginx):
    place = nginx.place("store+https", "token")
    data = place.write("data", SIZE)
    xfs_machine.job().with_token(nginx.token).fetch(place.url("data"))

    revoked = xfs_machine.job().with_token("revoked")

    assert "401" in revoked.download(place.url("data")).reason
    assert not [path for path in revoked.sandbox.iterdir() if path.stat().st_size > MIB]
    valid = xfs_machine.job().with_token(nginx.token).fetch(place.url("data"))
    assert (valid.read(), valid.hits) == (data, 1)


def test_a_second_user_neither_gets_nor_can_read_the_first_ones_entry(xfs_machine, place):
    data = place.write("data", SIZE)
    xfs_machine.job().fetch(place.url("data"))
    (entry,) = xfs_machine.entries()

    first, second = (xfs_machine.job(second_user=True).fetch(place.url("data")) for _ in range(2))

    assert (first.read(), first.hits, first.moved) == (data, 0, SIZE)
    assert (second.read(), second.hits) == (data, 1)
    assert (
        b"Permission denied" in subprocess.run(["cat", entry], capture_output=True, **AS_SECOND_USER).stderr
    )


def test_a_job_that_rewrites_its_input_does_not_alter_the_cache(xfs_machine, place):
    data = place.write("data", SIZE)
    for expected_hits in (0, 1, 1):
        job = xfs_machine.job().fetch(place.url("data"))
        assert (job.read(), job.hits) == (data, expected_hits)
        with open(job.sandbox / "data", "r+b") as file:
            file.write(bytes(SIZE))


def test_a_hit_shares_its_blocks_where_the_file_system_can(xfs_machine, place, reflinks):
    place.write("data", SIZE)
    jobs = [xfs_machine.job().fetch(place.url("data")) for _ in range(2)]

    for job in jobs:
        command = [need_program("xfs_io", "xfsprogs"), "-r", "-c", "fiemap -v", job.sandbox / "data"]
        extents = [line.split() for line in subprocess.check_output(command, text=True).splitlines()[2:]]
        shared = sum(int(extent[3]) * 512 for extent in extents if int(extent[-1], 0) & 0x2000)
        assert shared == (6 * MIB if reflinks else 0)
