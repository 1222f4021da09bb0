"""A full, damaged or missing cache never fails a job, and never gives it a wrong byte."""

import fcntl
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import pytest

from tests.cache.machine import SECOND_USER, suspended, wait_until
from tests.support.account import account, new_directory, unprivileged
from tests.support.files import KIB, MIB, read_tree
from tests.support.small_disk import fill, small_disk

SIZE = 5 * MIB + 3


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset, os.SEEK_END if offset < 0 else os.SEEK_SET)
        file.write(data)


DAMAGE = {
    "one byte": lambda path: overwrite(path, SIZE - 1, bytes([path.read_bytes()[SIZE - 1] ^ 1])),
    "pages lost in a power cut": lambda path: overwrite(path, MIB, bytes(MIB)),
    "the record": lambda path: overwrite(path, -16 * KIB + 40, b"x"),
    "cut short": lambda path: os.truncate(path, MIB),
    "emptied": lambda path: os.truncate(path, 0),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_not_delivered_and_is_replaced(machine, place, damage):
    data = place.write("data", SIZE)
    machine.job().fetch(place.url("data"))
    DAMAGE[damage](*machine.entries())

    jobs = [machine.job().fetch(place.url("data")) for _ in range(2)]

    assert [(job.hits, job.read()) for job in jobs] == [(0, data), (1, data)]


def test_a_damaged_part_is_not_built_on(machine, place):
    data = place.write("data", 40 * MIB)
    owner = machine.job().slowed_to("3 MB/s").begin(place.url("data"))
    wait_until(machine.cached_bytes)
    owner.process.kill()
    owner.process.wait()
    overwrite(*machine.entries(), machine.contents()[0].spans[0].start, bytes(100))

    job = machine.job().fetch(place.url("data"))

    assert (job.saved, job.read()) == (0, data)


def test_an_entry_under_another_files_name_is_not_delivered(machine, place):
    files = place.write_tree({"a": MIB, "b": MIB})
    for name in files:
        os.utime(place.path / name, (1e9, 1e9))
    machine.job().fetch(*map(place.url, files))
    shutil.copyfile(*machine.entries())

    job = machine.job().fetch(*map(place.url, files))

    assert (job.hits, {name: job.read(name) for name in files}) == (1, files)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda machine: shutil.rmtree(machine.directory), "does not exist"),
        (lambda machine: machine.directory.chmod(0o777), "replace each other's files"),
        (lambda machine: machine.private.chmod(0o755), "open to other users"),
        (lambda machine: (machine.private / "cache-v1/claims").chmod(0), "Permission denied"),
        (lambda machine: (machine.private / "cache-v1/entries").chmod(0), "Permission denied"),
    ],
)
def test_an_unusable_cache_leaves_a_note(machine, place, spoil, cause):
    data = place.write("data", SIZE)
    machine.job().fetch(place.url("data"))
    spoil(machine)

    job = machine.job().fetch(place.url("data"))

    assert (job.hits, job.read()) == (0, data)
    assert cause in job.notes


@pytest.mark.root
def test_a_usage_file_that_another_user_made_is_not_written_to(machine, place):
    data = place.write("data", SIZE)
    planted = machine.directory / f"cache-v1-usage-{account().pw_uid}"
    planted.touch()
    planted.chmod(0o666)
    os.chown(planted, SECOND_USER.pw_uid, -1)

    job = machine.job().fetch(place.url("data"))

    assert job.read() == data and "have the admin remove it" in job.notes
    assert planted.stat().st_size == 0 and not machine.entries()


def test_a_job_suspended_with_the_lock_stops_only_new_entries(machine, place):
    files = place.write_tree({"old": MIB, "new": MIB})
    machine.job().fetch(place.url("old"))

    with open(*machine.directory.glob("cache-v1-usage-*")) as usage:
        fcntl.flock(usage, fcntl.LOCK_EX)
        job = machine.job().fetch(*map(place.url, files))

    assert (job.hits, {name: job.read(name) for name in files}) == (1, files)
    assert machine.names() == ["old"]


def test_the_cache_may_be_deleted_under_running_jobs(machine, place):
    data = place.write("data", 24 * MIB)
    jobs = [machine.job().slowed_to("10 MB/s").begin(place.url("data")) for _ in range(2)]
    wait_until(machine.cached_bytes)

    shutil.rmtree(machine.private.rename(machine.root / "deleted"))  # in place, the jobs could refill it

    assert [job.end().read() for job in jobs] == [data, data]


@pytest.mark.root
def test_a_cache_disk_that_fills_up_midway_fails_no_job(machine, place):
    data = place.write("data", 48 * MIB)
    with small_disk(machine.directory, 64 * MIB):
        jobs = [machine.job().slowed_to("10 MB/s").begin(place.url("data")) for _ in range(2)]
        wait_until(machine.cached_bytes)
        with suspended(*jobs):
            ballast = fill(machine.directory)
        with ballast:
            assert [job.end().read() for job in jobs] == [data, data]
            assert any("not put in the node cache" in job.notes for job in jobs)


@pytest.mark.root
def test_the_cache_does_not_take_room_that_the_job_needs(machine, place):
    files = place.write_tree({"a": 12 * MIB, "b": 12 * MIB})
    with small_disk(new_directory(machine.root), 32 * MIB) as disk:
        machine.root, machine.directory = disk, new_directory(disk)
        machine.configure()

        job = machine.job().fetch(*map(place.url, files))

        assert {name: job.read(name) for name in files} == files
        assert "no space" in job.notes


_DYING = """
import importlib, os, signal, sys
from sluice.storage import libc
package, functions, directory, left = (sys.argv.pop(1) for _ in range(4))
left = int(left)
def counted(function):
    def call(*args, **options):
        global left
        target = args[1] if function.__name__ == "copy_file_range" else args[0]
        path = os.readlink(f"/proc/self/fd/{target}") if isinstance(target, int) else str(target)
        if path.startswith(directory):
            left -= 1
            if left < 0:
                os.kill(os.getpid(), signal.SIGKILL)
        return function(*args, **options)
    return call
for name in functions.split():
    module = libc if name == "copy_file_range" else os
    setattr(module, name, counted(getattr(module, name)))
sys.exit(importlib.import_module(f"{package}.main").main())
"""


def dying(package, functions, directory, calls):
    """A command that dies by SIGKILL once it has made that many calls of these functions in the directory."""
    return [sys.executable, "-Pc", _DYING, package, functions, directory, str(calls)]


@pytest.mark.timeout(300)
def test_a_kill_before_any_one_change_leaves_the_cache_usable(machine, place):
    """The victim inherits a dead job's claim, replaces a stale entry, and evicts another."""
    machine.configure(cap=MIB)
    place.write_tree({"data": 200 * KIB, "other": 600 * KIB})
    machine.job().fetch(place.url("data"))
    (machine.private / "cache-v1/claims" / machine.entries()[0].name).touch(0o666)
    machine.job().fetch(place.url("other"))
    data = place.write("data", 500 * KIB)
    before = machine.root / "before"
    subprocess.run(["cp", "-a", machine.directory, before], check=True)

    for calls in range(100):
        shutil.rmtree(machine.directory)
        subprocess.run(["cp", "-a", before, machine.directory], check=True)
        victim = machine.job()
        changes = "link rename unlink ftruncate pwrite copy_file_range"
        victim.command = dying("sluice_plugin", changes, machine.directory, calls)
        if victim.download(place.url("data")).status != -signal.SIGKILL:
            break
        assert machine.footprint() <= machine.posted_usage() <= MIB
        assert machine.job().fetch(place.url("data")).read() == data
        assert machine.names() == ["data"]

    assert calls > 10 and victim.read() == data


def test_kills_at_random_moments_leave_the_cache_usable(machine, nginx):
    place, draw = nginx.place("dav"), random.Random(1)
    place.write_tree({f"tree/{n}": draw.choice([140 * KIB, MIB, 9 * MIB]) for n in range(12)})
    for _ in range(4):
        victims = [machine.job().slowed_to("10 MB/s").begin(place.url("tree")) for _ in range(2)]
        wait_until(lambda jobs=victims: all((job.sandbox / "tree").exists() for job in jobs))
        for victim in victims:
            time.sleep(draw.uniform(0, 0.3))
            victim.process.kill()

    jobs = [machine.job().fetch(place.url("tree")) for _ in range(2)]

    assert all(read_tree(job.sandbox / "tree") == place.read_tree("tree") for job in jobs)
    assert jobs[1].hits == 12


def test_a_kill_during_a_hit_leaves_no_journal_that_vouches_for_lost_bytes(machine, place):
    data = place.write("data", 40 * MIB)
    target = new_directory(machine.root)
    words = ["cp", place.url("data"), target]
    machine.configure(cap=None)
    cp = [sys.executable, "-Pm", "sluice_cli", *words]
    with subprocess.Popen([*cp, "--bandwidth", "2 MB/s"], cwd=target, **unprivileged()) as stopped:
        wait_until(lambda: any(path.stat().st_size for path in target.glob("*.journal")))
        stopped.kill()
    machine.configure()
    machine.job().fetch(place.url("data"))
    hit = [*dying("sluice_cli", "copy_file_range", target, 0), *words]
    killed = subprocess.run(hit, cwd=target, **unprivileged())
    assert killed.returncode == -signal.SIGKILL
    machine.configure(cap=None)

    subprocess.run(cp, cwd=target, check=True, **unprivileged())

    assert (target / "data").read_bytes() == data
