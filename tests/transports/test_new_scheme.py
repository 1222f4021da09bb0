"""A scheme that is nothing but a transport and an entry in the registry: an object store, in memory."""

import asyncio
import sys
from collections import Counter
from types import SimpleNamespace

import pytest

from sluice import Download, Kind, TransferError, Upload, load_settings, transfer
from sluice.metadata import Stat
from sluice.schemes import PLUGIN_SCHEMES, SCHEMES, Scheme
from sluice.transports.contract import PartRules, Receipt, Transport
from sluice_plugin.advert import advert
from tests.faults.harness import shorten_backoff
from tests.support.files import KIB, write_aged
from tests.support.outcomes import failure, succeeded

SIZE = 1000 * KIB + 1
URL = "toy://bucket/key"


class Store:
    def __init__(self):
        self.rules = PartRules(least_size=100 * KIB)
        self.objects, self.sessions = {}, {}
        self.calls, self.failures = Counter(), {}
        self.part_sizes = []
        self.running = self.most_at_once = 0

    def called(self, name):
        self.calls[name] += 1
        if self.failures.get(name):
            raise self.failures[name].pop()


def transport_of(store):
    class ToyTransport(Transport):
        def __init__(self, connector):
            super().__init__(connector)
            connector.established()

        async def stat(self, url, features=None):
            if url.path not in store.objects:
                raise TransferError(Kind.NOT_FOUND, "no such key")
            return Stat("file", len(store.objects[url.path]), "1")

        async def get(self, writer, url, features):
            writer.begin(await self.stat(url))
            writer.write(store.objects[url.path][writer.position : writer.end])

        async def begin(self, session):
            store.called("begin")
            name = str(store.calls["begin"])
            store.sessions[name] = {}
            return session._replace(id=name, parts=store.rules)

        async def put_part(self, reader, session):
            data = await reader.read(reader.unread)
            store.running += 1
            store.most_at_once = max(store.most_at_once, store.running)
            await asyncio.sleep(0.01 if reader.start else 0.05)  # the first ends last, if it may
            store.running -= 1
            store.called("put_part")
            reader.position = reader.end
            if not session.id:
                store.objects[session.url.path] = data
                return Receipt()
            store.sessions[session.id][f"tag {reader.start}"] = data
            return Receipt(f"tag {reader.start}")

        async def commit(self, session):
            store.called("commit")
            received = store.sessions.pop(session.id)
            store.part_sizes = [len(received[tag]) for tag in session.tags]
            store.objects[session.url.path] = b"".join(received[tag] for tag in session.tags)

        async def confirm(self, session):
            store.called("confirm")
            return await self.stat(session.target)

        async def abort(self, session):
            store.called("abort")
            del store.sessions[session.id]

    return ToyTransport


@pytest.fixture
def store(monkeypatch):
    made = Store()
    folder = SimpleNamespace(ToyTransport=transport_of(made))
    monkeypatch.setitem(sys.modules, "sluice.transports.toy.transport", folder)
    for registry in (PLUGIN_SCHEMES, SCHEMES):
        monkeypatch.setitem(
            registry, "toy", Scheme().but(transport="toy:ToyTransport", uploads_in_parts=True)
        )
    shorten_backoff(monkeypatch)
    return made


@pytest.fixture
def content(workdir):
    return write_aged(workdir / "f", SIZE)


async def run(request):
    return await transfer(
        [request], load_settings({"limits": {"piece_size": "64 KiB", "streams_per_host": 4, "workers": 1}})
    )


def temporary():
    return TransferError(Kind.TRANSFER, "try again", passing=True)


async def test_the_engine_the_settings_and_the_plugin_all_know_it(store, content, workdir):
    succeeded(await run(Upload(workdir / "f", URL)) + await run(Download(URL, workdir / "back")))
    assert (workdir / "back").read_bytes() == content
    assert load_settings().plugin.schemes is None and ",toy" in advert()


@pytest.mark.parametrize(
    ("rules", "size"),
    [
        (PartRules(least_size=100 * KIB), 100 * KIB),
        (PartRules(least_size=100 * KIB, alignment=64 * KIB), 128 * KIB),
        (PartRules(least_size=KIB, alignment=KIB, most_parts=4), 251 * KIB),
    ],
)
async def test_parts_follow_the_stores_rules_and_go_side_by_side(store, content, workdir, rules, size):
    store.rules = rules
    succeeded(await run(Upload(workdir / "f", URL)))
    assert store.part_sizes == [size] * (SIZE // size) + [SIZE % size]
    assert store.objects["/key"] == content and store.most_at_once > 1


async def test_parts_that_must_be_in_order_go_one_by_one(store, content, workdir):
    store.rules = PartRules(least_size=300 * KIB, in_order=True)
    succeeded(await run(Upload(workdir / "f", URL)))
    assert store.objects["/key"] == content and store.most_at_once == 1


@pytest.mark.parametrize("call", ["begin", "put_part", "commit", "confirm"])
async def test_each_call_is_retried_alone(store, content, workdir, call):
    store.failures[call] = [temporary()]
    (result,) = succeeded(await run(Upload(workdir / "f", URL)))
    assert store.calls == Counter(begin=1, put_part=11, commit=1, confirm=1) + Counter([call])
    assert (result.retries, store.objects["/key"] == content) == (1, True)


async def test_a_failed_session_is_aborted_even_if_the_first_abort_fails(store, content, workdir):
    store.failures = {"commit": [TransferError(Kind.INVALID, "no")], "abort": [temporary()]}
    failure(await run(Upload(workdir / "f", URL)), Kind.INVALID)
    assert (store.sessions, store.objects, store.calls["abort"]) == ({}, {}, 2)


async def test_a_small_file_is_one_part_with_no_beginning_and_no_commit(store, workdir):
    content = write_aged(workdir / "f", 100)
    succeeded(await run(Upload(workdir / "f", URL)))
    assert (store.calls, store.objects) == ({"put_part": 1, "confirm": 1}, {"/key": content})
