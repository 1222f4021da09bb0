"""A file stays with the server that a redirect led to, and resolves again when that one fails."""

import contextlib
import itertools
import os

import pytest

import sluice
from sluice.hosts.pool import HostPool
from sluice.network.throttle import Pacer
from sluice.urls import parse_url
from tests.faults.harness import PIECE, SIZE, download, first, holds, tuned, until
from tests.support.outcomes import failure, succeeded
from tests.support.scripted_http import Reply, ScriptedHttp


@pytest.fixture
def mirrors(http):
    """Two more servers with the same files, under another host name."""
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(ScriptedHttp(http.root)) for _ in range(2)]


def redirect(door, servers, query=lambda: ""):
    """Each request to `door` goes to the next of `servers`."""

    async def script(exchange):
        location = f"http://localhost:{next(servers).port}{exchange.target}{query()}"
        exchange.reply = Reply(302, {"Location": location})

    door.script = script


async def test_mirrors_whose_dates_differ_are_never_mixed(http, mirrors, here):
    async def another_date(exchange):
        (await exchange.prepare()).headers |= {
            "ETag": '"other"',
            "Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT",
        }

    place = http.place()
    files = place.write_tree({"f": SIZE})
    mirrors[1].script = another_date
    redirect(http, itertools.cycle(mirrors))
    (result,) = succeeded([await download(http, place, here)])
    assert holds(here, files)
    assert (result.retries, result.moved, result.verified) == (0, SIZE, ("size", "version"))
    assert (len(http.exchanges), mirrors[1].exchanges) == (1, [])
    assert result.streams > 1


async def test_a_source_that_expires_is_resolved_again(http, mirrors, here):
    place, tickets = http.place(), itertools.count()
    files = place.write_tree({"f": SIZE})

    async def four_uses(exchange):
        if sum(other.target == exchange.target for other in mirrors[0].exchanges) > 4:
            exchange.reply = Reply(403)

    mirrors[0].script = four_uses
    redirect(http, itertools.repeat(mirrors[0]), lambda: f"?ticket={next(tickets)}")
    (result,) = succeeded([await download(http, place, here, streams_per_host=1)])
    assert holds(here, files) and result.moved == SIZE
    assert 1 < len(http.exchanges) <= 4, "not once for each of the nine pieces"


async def test_a_source_that_is_good_for_one_request_gives_way_to_the_url(http, mirrors, here):
    place, tickets = http.place(), itertools.count()
    files = place.write_tree({"f": SIZE})

    async def one_use(exchange):
        if sum(other.target == exchange.target for other in mirrors[0].exchanges) > 1:
            exchange.reply = Reply(400)

    mirrors[0].script = one_use
    redirect(http, itertools.repeat(mirrors[0]), lambda: f"?ticket={next(tickets)}")
    (result,) = succeeded([await download(http, place, here, attempts=1)])
    assert holds(here, files) and (result.moved, result.verified) == (SIZE, ("size", "version"))


@pytest.mark.parametrize("fault", ["cut", "error"])
async def test_a_source_that_fails_gives_way_to_the_next_and_what_has_arrived_is_kept(
    http, mirrors, here, fault
):
    place = http.place()
    files = place.write_tree({"f": SIZE})
    second = files["f"][PIECE : 2 * PIECE]

    async def dying(exchange):
        if exchange.start >= 3 * PIECE:
            # Before a second piece has come, a failure could also mean that later ranges are refused.
            await until(lambda: any(second in part.read_bytes() for part in here.glob("*.part")))
            exchange.reply = exchange.cut() if fault == "cut" else Reply(500)

    mirrors[0].script = dying
    redirect(http, itertools.chain(mirrors[:1], itertools.repeat(mirrors[1])))
    (result,) = succeeded([await download(http, place, here, attempts=1)])
    assert holds(here, files) and result.moved == SIZE
    assert [exchange.span for exchange in http.exchanges] == [(0, PIECE - 1), (0, 0)]


async def test_one_cut_does_not_move_a_file_to_another_mirror(http, mirrors, here):
    place, cuts = http.place(), first()
    files = place.write_tree({"f": SIZE})

    async def cut(exchange):
        if exchange.start >= 3 * PIECE and cuts():
            await exchange.send(upto=1000)
            exchange.cut()

    mirrors[0].script = cut
    redirect(http, itertools.cycle(mirrors))
    (result,) = succeeded([await download(http, place, here, streams_per_host=1)])
    assert holds(here, files) and (result.retries, len(http.exchanges)) == (1, 1)


async def test_a_url_that_is_good_for_one_request_survives_a_failure_at_its_source(http, mirrors, here):
    place, is_first, fails = http.place(), first(), first(2)
    files = place.write_tree({"f": SIZE})

    async def once(exchange):
        location = f"http://localhost:{mirrors[0].port}{exchange.target}"
        exchange.reply = Reply(302, {"Location": location}) if is_first() else Reply(403)

    async def failing(exchange):
        if exchange.start >= 3 * PIECE and fails():
            exchange.reply = Reply(500)

    http.script, mirrors[0].script = once, failing
    succeeded([await download(http, place, here, streams_per_host=1)])
    assert holds(here, files) and len(http.exchanges) == 2


async def test_when_every_source_fails_the_failure_is_that_of_the_url(http, mirrors, here):
    async def refusing(exchange):
        if exchange.start or len(mirrors[0].exchanges) > 1:
            exchange.reply = Reply(403)

    place = http.place()
    place.write("f", SIZE)
    mirrors[0].script = refusing
    redirect(http, itertools.repeat(mirrors[0]), lambda: "?secret=1")
    text = failure([await download(http, place, here)], sluice.Kind.FORBIDDEN)
    assert place.url("f") in text and "secret" not in text and not os.listdir(here)


@pytest.mark.parametrize("trusted", [False, True])
async def test_credentials_reach_a_source_only_as_they_would_follow_the_redirect(
    http, mirrors, here, trusted
):
    place = http.place()
    place.write("f", SIZE)
    redirect(http, itertools.repeat(mirrors[0]))
    settings = sluice.load_settings(tuned(http), {"auth": {"trusted_redirects": ["localhost"] * trusted}})
    url = place.url("f").replace("://", "://me:secret@")
    succeeded(await sluice.transfer([sluice.Download(url, here / "f")], settings))
    assert len(mirrors[0].exchanges) > len(http.exchanges)
    assert {"Authorization" in exchange.headers for exchange in mirrors[0].exchanges} == {trusted}


@pytest.mark.parametrize("table", ["127.0.0.1", "localhost"])
async def test_the_limits_of_both_hosts_hold_for_a_source(http, mirrors, here, monkeypatch, table):
    place, pace, paced = http.place(), Pacer.pace, []
    place.write("f", SIZE)

    async def counted(pacer, size):
        paced.append(size * (pacer.rate == 5e7))
        await pace(pacer, size)

    monkeypatch.setattr(Pacer, "pace", counted)
    redirect(http, itertools.repeat(mirrors[0]))
    limits = {"bandwidth": "50 MB/s", "streams_per_host": 1}
    settings = sluice.load_settings(tuned(http), {"hosts": {table: {"limits": limits}}})
    (result,) = succeeded(await sluice.transfer([sluice.Download(place.url("f"), here / "f")], settings))
    assert sum(paced) >= SIZE - PIECE and result.streams == 1


async def test_a_source_is_not_dialled_at_the_address_of_its_referrer():
    tables = {"door.example": {"network": {"addresses": {"lo": "127.0.0.9"}, "interfaces": ["lo"]}}}
    hosts = HostPool(sluice.load_settings({"hosts": tables}), sluice.Options(), 8, print)
    door = parse_url("http://door.example/").origin
    network = hosts.get(door._replace(host="pool.example", referrer=door)).settings.network
    assert (network.interfaces, network.addresses) == (("lo",), {})
    await hosts.close()
