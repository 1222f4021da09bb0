"""The lists and sets that stand in for Python's own where there may be millions of items."""

import os
import pickle
import random
import tempfile
import tracemalloc

import pytest

from sluice.storage.hash_set import HashSet, repeated
from sluice.storage.spool import BLOCK_ITEMS, Spool, Spools


def noise(count):
    """Items of 1 kB that cannot be compressed."""
    draw = random.Random(1)
    return (draw.randbytes(1000) for _ in range(count))


def bytes_held_by(make):
    tracemalloc.start()
    try:
        return make(), tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("count", [0, 1, BLOCK_ITEMS, BLOCK_ITEMS + 1, 1000])
def test_a_spool_gives_back_its_items_in_either_order_and_in_another_process(count):
    items = [*noise(count)]
    spool = Spool(items)
    assert (len(spool), [*spool], [*reversed(spool)]) == (count, items, items[::-1])
    assert [*pickle.loads(pickle.dumps(spool))] == items


def test_a_long_spool_is_in_a_file_that_has_no_name_and_goes_with_it(workdir, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(workdir))
    descriptors = os.listdir("/proc/self/fd")
    spool, held = bytes_held_by(lambda: Spool(noise(5000)))
    assert held < 500_000 and not os.listdir(workdir)
    del spool
    assert os.listdir("/proc/self/fd") == descriptors


@pytest.mark.parametrize("fault", ["no directory", "full from the start", "fills up"])
def test_a_spool_does_without_a_file(monkeypatch, fault):
    write, room = os.pwrite, 300_000 if fault == "fills up" else 0
    if fault == "no directory":
        monkeypatch.setenv("TMPDIR", "/missing")
        monkeypatch.setattr(tempfile, "tempdir", "/missing")
    else:
        monkeypatch.setattr(os, "pwrite", lambda fd, data, at: write(fd, data[: max(room - at, 0)], at))
    assert [*Spool(noise(1000))] == [*noise(1000)]


def test_many_short_spools_share_one_bound():
    def fill():
        spools = Spools()
        for number, item in enumerate(noise(6000)):
            spools.add(number % 200, item)
        return spools

    spools, held = bytes_held_by(fill)
    assert held < 2_000_000
    assert ([*spools[7]], [*spools["other"]]) == ([*noise(6000)][7::200], [])


def test_a_hash_set_knows_its_members():
    members = HashSet(map(str, range(20_000)))
    members.discard("7")
    assert [number for number in range(21_000) if str(number) not in members] == [7, *range(20_000, 21_000)]
    assert (members.add("7"), members.add("7")) == (True, False)
    assert repeated(["a", "b", "c", "b"]) == {"b"}
