"""A batch holds only the files that it is working on, and loses nothing of the others."""

import gc
import os
import ssl

import pytest

from sluice import Download, FileDone, Kind, Options, Progress, Upload, load_settings, transfer, transfer_many
from sluice.batch import claims, coordinator, obstacles, publishing, results
from sluice.batch.transfer import File, Transfer
from sluice.file_transfer import markers
from sluice.hosts.host import Host
from sluice.hosts.pool import HostPool
from sluice.transports.local.transport import LocalTransport
from sluice.urls import Origin
from tests.support.files import read_tree, write_tree
from tests.support.outcomes import succeeded

WINDOW, COUNT = 32, 400
FLAT = {f"f{number}": 1 for number in range(COUNT)}
DEEP = {f"a{number // 100}/b{number // 10}/f{number}": 1 for number in range(COUNT)}
QUICK = Options(durable=False, keep_going=True)


@pytest.fixture(autouse=True)
def _small_bounds(monkeypatch):
    monkeypatch.setattr(coordinator, "_MOST_WINDOW", WINDOW)
    monkeypatch.setattr(results, "_SORTED_TOGETHER", 50)
    monkeypatch.setattr(publishing, "FILES_AT_ONCE", 50)
    monkeypatch.setattr(obstacles, "FILES_AT_ONCE", 50)


class Census:
    """Counts the objects of files and requests, at a batch's first finished file and at one near its end."""

    def __init__(self):
        gc.collect()
        self.counts, self.progress, self._done, self._before = [], None, 0, self._count()

    def _count(self):
        return sum(issubclass(type(it), File | Transfer) for it in gc.get_objects())

    def __call__(self, event):
        if isinstance(event, Progress):
            self.progress = event
        elif isinstance(event, FileDone):
            self._done += 1
            if self._done in (1, COUNT - 10):
                self.counts.append(self._count() - self._before)

    def check(self, most=4 * WINDOW):
        assert len(self.counts) == 2 and max(self.counts) <= most
        assert (self.progress.files_done, self.progress.files_total) == (COUNT, COUNT)
        assert (self.progress.bytes_done, self.progress.bytes_total) == (COUNT, COUNT)


@pytest.mark.parametrize(
    ("mover", "names"),
    [("file", DEEP), ("sftp", FLAT), ("dav", FLAT), ("rsyncssh", DEEP)],
    indirect=["mover"],
)
async def test_listing_waits_for_moving(mover, workdir, names):
    sent, census = mover.place.write_tree(names), Census()
    succeeded(await mover.results(Download(mover.place.url(), workdir), on_event=census, durable=False))
    assert read_tree(workdir) == sent
    census.check()


async def test_requests_wait_their_turn_and_results_keep_their_order(tmpfs):
    write_tree(tmpfs / "far", FLAT)
    names, census = [*[*FLAT][:200], "missing", *[*FLAT][200:]], Census()
    requests = (Download(f"file://{tmpfs}/far/{name}", tmpfs / name) for name in names)
    found = await transfer_many(requests, options=QUICK, on_event=census)
    assert max(census.counts) <= 4 * WINDOW
    assert (len(found), found.ok) == (COUNT + 1, False)
    expected = [(f"{tmpfs}/{name}", name != "missing") for name in names]
    assert (
        [(it.request.path, it.ok) for it in found] == [(it.request.path, it.ok) for it in found] == expected
    )


async def test_requests_that_never_started_are_reported_as_stopped(tmpfs):
    write_tree(tmpfs / "far", FLAT)
    requests = [Download(f"file://{tmpfs}/far/{name}", tmpfs / name) for name in ("missing", *FLAT)]
    first, *others = await transfer(requests, options=Options(durable=False))
    assert (first.request is requests[0], first.error.kind) == (True, Kind.NOT_FOUND)
    assert others[-1].error.kind is Kind.STOPPED
    assert all(it.request.path.exists() for it in others if it.ok)


class OverAnOldTree:
    """With a request for each file, as from HTCondor."""

    def __init__(self, directory):
        self.far, near = directory / "far", directory / "near"
        self.old = write_tree(self.far, dict.fromkeys(FLAT, b"old"))
        self.new = write_tree(near, FLAT)
        self.requests = [Upload(near / name, f"file://{self.far}/{name}", tree=near) for name in FLAT]


async def test_files_that_wait_for_their_renames_are_not_held(tmpfs):
    tree, census = OverAnOldTree(tmpfs), Census()
    found = succeeded(await transfer(tree.requests, options=QUICK, on_event=census))
    assert read_tree(tree.far) == tree.new
    assert {(it.files, it.size, it.moved, it.verified) for it in found} == {(1, 1, 1, ("size", "version"))}
    census.check()


async def test_a_directory_in_the_way_of_the_last_file_is_found_before_any_rename(tmpfs):
    tree, last = OverAnOldTree(tmpfs), [*FLAT][-1]
    (tree.far / last).unlink()
    (tree.far / last).mkdir()
    del tree.old[last]
    found = await transfer(tree.requests, options=QUICK)
    assert [it.error.kind for it in found] == [Kind.STOPPED] * (COUNT - 1) + [Kind.INVALID]
    assert read_tree(tree.far) == tree.old


async def test_a_rerun_removes_more_leftovers_than_a_marker_could_name(tmpfs, monkeypatch):
    async def refuse(*_):
        raise TimeoutError

    tree = OverAnOldTree(tmpfs)
    monkeypatch.setattr(markers, "MOST_PATHS", 10)
    monkeypatch.setattr("sluice.file_transfer.leftovers._WATCH_SECONDS", 0)
    with monkeypatch.context() as patch:
        patch.setattr(LocalTransport, "abort", refuse)
        await transfer(
            [*tree.requests, Upload(tmpfs / "near/gone", f"file://{tree.far}/gone", tree=tmpfs / "near")]
        )
    assert len(os.listdir(tree.far)) > COUNT + 10
    succeeded(await transfer(tree.requests, options=QUICK))
    assert read_tree(tree.far) == tree.new


async def test_two_sources_for_one_file_are_noticed_among_many(tmpfs, monkeypatch):
    monkeypatch.setattr(claims, "_MOST_NAMED", 0)
    write_tree(tmpfs, {f"one/{name}": 1 for name in DEEP} | {"two/a0/b0/f0": 2, "two/other": 2})
    found = await transfer(
        [Download(f"file://{tmpfs}/{it}", f"{tmpfs}/both/") for it in ("one", "two")], options=QUICK
    )
    (error,) = (it.error for it in found if it.error)
    assert "another file and" in error.message and "both/a0/b0/f0" in error.message
    assert sum(it.files for it in found) == COUNT + 1


async def test_a_tick_asks_nothing_of_the_hosts_that_are_not_in_use(monkeypatch):
    pool, asked = HostPool(load_settings(), Options(), 8, lambda *_: None), []
    monkeypatch.setattr(Host, "moved", property(lambda host: asked.append(host) or 0))
    hosts = [pool.get(Origin("http", f"127.0.0.{n}")) for n in range(1, 50)]
    hosts[7].streams.release(await hosts[7].streams.brief())
    pool.tick(1.0, 0.05, 0.0, 0, lambda origin: 0)
    await pool.close()
    assert set(asked) == {hosts[7]}


async def test_a_closed_connection_gives_up_its_tls_buffers_at_once(start_nginx, tmpfs):
    def tls_objects():
        return sum(type(it) is ssl.SSLObject for it in gc.get_objects())

    server = start_nginx(server_lines="keepalive_requests 1;")
    place = server.place("https")
    requests = [
        Download(place.url(name), tmpfs / name) for name in place.write_tree(dict.fromkeys("abcdefgh", 1))
    ]
    gc.disable()
    try:
        before = tls_objects()
        succeeded(await transfer(requests, load_settings(server.settings), options=QUICK))
        assert tls_objects() - before <= 2
    finally:
        gc.enable()
