"""The library as programs call it."""

import asyncio
import concurrent.futures
import dataclasses
import gc
import os
import pickle
import subprocess
import sys

import pytest
import uvloop

import sluice
from sluice import Download, Kind, Options, Probe, TransferError, Upload
from tests.support.files import MIB, read_tree, write_aged, write_tree
from tests.support.outcomes import failure, succeeded

KEEP_GOING = Options(keep_going=True)


@pytest.fixture
def mixed(nginx, sshd, workdir):
    """Requests in both directions over TLS and ssh, and a check that all arrived."""
    places = {"web": nginx.place("davs"), "ssh": sshd.place()}
    served = {name: place.write("down", 3 * MIB) for name, place in places.items()}
    sent = write_aged(workdir / "up", 3 * MIB)
    requests = [Download(place.url("down"), workdir / name) for name, place in places.items()]
    requests += [Upload(workdir / "up", place.url("up")) for place in places.values()]

    def check(results):
        assert [result.request for result in succeeded(results)] == requests
        assert read_tree(workdir) == served | {"up": sent}
        assert all(place.read_tree()["up"] == sent for place in places.values())

    return requests, (nginx.settings, sshd.settings, {"limits": {"piece_size": "512 KiB"}}), check


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
@pytest.mark.parametrize("workers", [1, 2])
def test_either_event_loop_serves_and_is_left_clean(mixed, run, workers, caplog):
    requests, layers, check = mixed
    settings = sluice.load_settings(*layers, {"limits": {"workers": workers}})

    async def main():
        check(await sluice.transfer(iter(requests), settings))
        await asyncio.sleep(0.1)
        assert asyncio.all_tasks() == {asyncio.current_task()}

    run(main())
    gc.collect()
    assert caplog.text == ""


def test_no_descriptor_outlives_a_call(mixed):
    requests, layers, check = mixed
    settings = sluice.load_settings(*layers, {"limits": {"workers": 2}})
    counts = []
    for _ in range(2):  # libraries may open some for good in the first
        check(sluice.transfer_blocking(requests, settings))
        counts.append(len(os.listdir("/proc/self/fd")))
    assert counts[1] <= counts[0]


@pytest.mark.parametrize("workers", [1, 2])
def test_threads_may_each_run_a_transfer(mixed, workers):
    requests, layers, check = mixed
    settings = sluice.load_settings(*layers, {"limits": {"workers": workers}})
    with concurrent.futures.ThreadPoolExecutor(len(requests)) as threads:
        check([*threads.map(lambda request: sluice.transfer_blocking([request], settings)[0], requests)])


async def test_one_loop_may_run_several_transfers(mixed):
    requests, layers, check = mixed
    settings = sluice.load_settings(*layers)
    batches = await asyncio.gather(*(sluice.transfer([request], settings) for request in requests))
    check([result for (result,) in batches])


async def test_the_blocking_call_inside_a_loop_says_what_to_use():
    with pytest.raises(RuntimeError, match=r"await sluice\.transfer"):
        sluice.transfer_blocking([])


def test_no_requests_give_no_results():
    assert sluice.transfer_blocking([]) == []


def test_a_path_may_be_relative_or_any_path_like(workdir, monkeypatch):
    content = write_aged(workdir / "source", 100)
    monkeypatch.chdir(workdir)
    (entry,) = os.scandir(workdir)
    url = f"file://{workdir}"
    requests = [Upload(entry, f"{url}/a"), Upload("source", f"{url}/b"), Download(f"{url}/source", "./c/d")]
    succeeded(sluice.transfer_blocking(requests))
    assert read_tree(workdir) == dict.fromkeys(("source", "a", "b", "c/d"), content)


def test_a_bad_request_fails_alone_and_is_not_raised(workdir):
    write_aged(workdir / "source", 100)
    url = f"file://{workdir}/source"
    bad = [Download("nonsense", "a"), Download(url, "a\0b"), Download(url, workdir / "a", "sha1:00")]
    *failed, good = sluice.transfer_blocking([*bad, Download(url, workdir / "b")], options=KEEP_GOING)
    for result in failed:
        failure([result], Kind.INVALID)
    assert good.ok and read_tree(workdir).keys() == {"source", "b"}


def test_one_failed_download_stops_the_others_with_its_cause_but_no_upload(nginx, workdir):
    place = nginx.place()
    place.write("slow", 4 * MIB)
    write_aged(workdir / "up", 100)
    requests = [Download(place.url(name), workdir / name) for name in ("slow", "missing")]
    requests += [Upload(workdir / name, place.url(name)) for name in ("absent", "up")]
    settings = sluice.load_settings({"limits": {"bandwidth": "200 kB/s"}})
    slow, missing, absent, up = sluice.transfer_blocking(requests, settings, options=Options(durable=False))
    assert failure([slow], Kind.STOPPED).endswith(failure([missing], Kind.NOT_FOUND))
    assert (absent.ok, up.ok) == (False, True)
    assert read_tree(workdir).keys() == {"up"}


def test_a_result_tells_the_figures_and_can_cross_to_another_process(nginx, workdir):
    place = nginx.place()
    place.write("file", 5000)
    requests = [Download(place.url(name), workdir / name) for name in ("file", "missing")]
    good, bad = pickle.loads(pickle.dumps(sluice.transfer_blocking(requests, options=KEEP_GOING)))
    assert (good.files, good.size, good.moved, good.retries) == (1, 5000, 5000, 0)
    assert 0 < good.started <= good.ended and good.connect_seconds > 0
    assert (bad.error.kind, bad.error.code, bad.error.server) == (Kind.NOT_FOUND, 404, "127.0.0.1")
    assert not bad.error.passing


def test_without_settings_the_site_s_are_read_and_their_faults_raised(site_file):
    site_file.write_text("[limits]\nbandwith = 1\n")
    with pytest.raises(TransferError, match="bandwith"):
        sluice.transfer_blocking([])


@pytest.mark.parametrize("scheme", ["dav", "sftp", "rsyncssh"])
def test_a_dry_run_lists_what_would_move_and_writes_nothing(nginx, sshd, workdir, scheme):
    place = (nginx if scheme == "dav" else sshd).place(scheme)
    there, here = place.write_tree({"far/a": 10, "far/b/c": 20}), write_tree(workdir, {"near/d": 40})
    events = []
    down, up = sluice.transfer_blocking(
        [Download(place.url("far"), workdir / "far"), Upload(workdir / "near", place.url("near"))],
        sluice.load_settings(nginx.settings, sshd.settings),
        options=Options(dry_run=True),
        on_event=events.append,
    )
    assert [(result.error, result.files, result.size, result.moved) for result in (down, up)] == [
        (None, 2, 30, 0),
        (None, 1, 40, 0),
    ]
    listed = {event.path for event in events if isinstance(event, sluice.FileDone)}
    assert listed == {str(workdir / name) for name in there | here}
    assert (os.listdir(workdir), os.listdir(place.path)) == (["near"], ["far"])


def test_a_probe_request_logs_in_and_moves_nothing(sshd):
    place = sshd.place()
    requests = [Probe(place.url("not/there/yet"))]
    (result,) = succeeded(sluice.transfer_blocking(requests, sluice.load_settings(sshd.settings)))
    assert (result.files, os.listdir(place.path)) == (0, [])
    refused = sluice.load_settings(sshd.settings_with(sshd.refused_key))
    assert "log in" in failure(sluice.transfer_blocking(requests, refused), Kind.AUTHENTICATION)


async def test_probe_knows_a_directory_and_raises_for_a_refusal(nginx):
    finding = await sluice.probe(nginx.place("dav").url())
    assert dataclasses.astuple(finding)[:2] == ("directory", None) and finding.round_trip > 0
    with pytest.raises(TransferError) as caught:
        await sluice.probe(nginx.place("dav", "token").url("file"))
    assert caught.value.kind is Kind.AUTHENTICATION


def test_importing_the_library_loads_no_transport():
    code = "import sys, sluice; print(*{'aiohttp', 'asyncssh', 'uvloop'} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout == b"\n"
