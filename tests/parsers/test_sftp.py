"""SFTP's packets, attributes, greeting, statuses and listings, with no ssh beneath them."""

import asyncio
import contextlib
import os
import stat as modes
import struct
from types import SimpleNamespace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from sluice import Kind, TransferError
from sluice.transports.sftp import wire
from sluice.transports.sftp.session import Session
from sluice.transports.sftp.transport import SftpTransport
from sluice.transports.sftp.wire import Fields, Wire, string, uint32
from sluice.urls import parse_url
from tests.parsers.inputs import cut, cuts, damaged, names, seeded

KINDS = {modes.S_IFREG: "file", modes.S_IFDIR: "directory", modes.S_IFLNK: "link", modes.S_IFIFO: "other"}
LOST = (0, b"")
EXTREMES = (bytes(4), b"\xff" * 4, uint32(1), uint32(wire.HAS_EXTENSIONS))

numbers, short = st.integers(0, 2**32 - 1), st.binary(max_size=20)


def packet(kind, number, body):
    return string(bytes([kind]) + uint32(number) + body)


def pairs(items):
    return b"".join(string(name) + string(value) for name, value in items)


def encoded_attributes(size, owner, mode, times, extensions):
    """The bytes, and what `told` should find in them. The flags are the draft's, not the product's."""
    parts = {
        1: None if size is None else size.to_bytes(8),
        2: owner,
        4: mode and uint32(sum(mode)),
        8: times and struct.pack(">II", *times),
        1 << 31: None if extensions is None else uint32(len(extensions)) + pairs(extensions),
    }
    parts = {flag: part for flag, part in parts.items() if part}
    kind, bits = (KINDS[mode[0]], mode[1]) if mode else ("file", None)
    atime, mtime = (seconds * 10**9 for seconds in times) if times else (None, None)
    return uint32(sum(parts)) + b"".join(parts.values()), (kind, size, bits, atime, mtime)


def told(stat):
    return stat.kind, stat.size, stat.mode, stat.atime_ns, stat.mtime_ns


attributes = st.builds(
    encoded_attributes,
    st.none() | st.integers(0, 2**64 - 1),
    st.none() | st.binary(min_size=8, max_size=8),
    st.none() | st.tuples(st.sampled_from([*KINDS]), st.integers(0, 0o7777)),
    st.none() | st.tuples(numbers, numbers),
    st.none() | st.lists(st.tuples(short, short), max_size=2),
)


@seeded
@given(attributes, short)
def test_attributes_are_read_as_written_and_no_further(sample, rest):
    data, expected = sample
    fields = Fields(data + string(rest))
    assert told(fields.attributes()) == expected
    assert fields.string() == rest and not fields


@seeded
@given(attributes, st.integers(0, 200))
def test_attributes_that_are_cut_short_are_refused(sample, keep):
    data, _ = sample
    with pytest.raises(TransferError):
        Fields(data[: keep % len(data)]).attributes()


@seeded
@given(st.binary() | damaged(attributes.map(lambda sample: sample[0]), *EXTREMES))
@example(uint32(wire.HAS_EXTENSIONS) + b"\xff" * 4)  # four billion extensions
def test_any_bytes_are_attributes_or_a_transfer_error(data):
    with contextlib.suppress(TransferError):
        stat = Fields(data).attributes()
        assert stat.kind in KINDS.values() and 0 <= (stat.mode or 0) <= 0o7777


async def unpaced(size):
    pass


def new_connector():
    return SimpleNamespace(activity=0, quantum=65536, pace=unpaced)


def new_wire(on_request=lambda kind, number, body: None):
    def write(data):
        packets = Fields(data)
        while packets:
            request = packets.string()
            on_request(request[0], int.from_bytes(request[1:5]), request[5:])

    channel = Wire(new_connector())
    channel.connection_made(SimpleNamespace(write=write, set_write_buffer_limits=lambda size: None))
    return channel


async def receive(chunks, requests):
    """The replies to requests 1, 2, ... once the server has sent `chunks` and gone, and the failure."""
    channel = new_wire()
    pending = [channel.send(wire.READ) for _ in range(requests)]
    for chunk in chunks:
        channel.data_received(chunk, None)
        channel.data_received(b"a warning", 1)  # the server's standard error
    channel.eof_received()
    replies = [reply.result() for reply in pending]
    return [(reply.kind, reply.body + b"".join(reply.chunks)) for reply in replies], channel.failure.message


@st.composite
def conversations(draw):
    """A stream of replies in any order, and the kind and content of each in the order asked."""
    kinds = st.sampled_from([wire.DATA, wire.HANDLE, wire.NAME, wire.ATTRS])
    status = st.tuples(st.just(wire.STATUS), st.binary(min_size=4, max_size=20))
    replies = draw(st.lists(st.tuples(kinds, st.binary(max_size=60)) | status, max_size=6))
    packets = [
        packet(kind, number, string(body) if kind == wire.DATA else body)
        for number, (kind, body) in enumerate(replies, 1)
    ]
    return b"".join(draw(st.permutations(packets))), replies


@seeded
@given(conversations(), cuts)
def test_each_request_gets_its_reply_however_the_stream_is_cut(conversation, sizes):
    stream, replies = conversation
    assert asyncio.run(receive(cut(stream, sizes), len(replies)))[0] == replies


@seeded
@given(conversations(), st.integers(0, 500), cuts)
def test_a_stream_that_ends_early_gives_no_part_of_a_reply(conversation, keep, sizes):
    stream, replies = conversation
    got, _ = asyncio.run(receive(cut(stream[: keep % (len(stream) or 1)], sizes), len(replies)))
    assert all(reply in (whole, LOST) for reply, whole in zip(got, replies, strict=True))
    assert LOST in got or not replies


@seeded
@given(st.binary() | damaged(conversations().map(lambda sample: sample[0]), *EXTREMES), cuts)
@example(packet(wire.DATA, 1, string(b"a")) * 2, [1])
@example(packet(wire.DATA, 1, uint32(2) + b"a"), [9])
def test_any_stream_answers_every_request_the_same_however_it_is_cut(stream, sizes):
    assert asyncio.run(receive(cut(stream, sizes), 6)) == asyncio.run(receive([stream], 6))


@pytest.mark.parametrize(
    "stream",
    [
        b"Welcome to the cluster\n",
        uint32(2**31) + bytes([wire.NAME]) + uint32(1),
        packet(wire.NAME, 2, b""),
        packet(wire.DATA, 1, b""),
        packet(wire.DATA, 1, uint32(2) + b"a"),
        packet(wire.STATUS, 1, b""),  # which must not pass for 0, success
        packet(wire.STATUS, 1, bytes(3)),
    ],
)
async def test_an_impossible_packet_fails_the_channel_without_a_wait_for_more(stream):
    assert await receive([stream], 1) == ([LOST], wire.malformed().message)


class Scripted(SftpTransport):
    """Its server answers with `answers[kind of request]` in turn, and then with an end of file."""

    def __init__(self, answers):
        self.connector = new_connector()
        answers = {wire.INIT: [(wire.VERSION, b"")], **answers}
        answers = {kind: iter(replies) for kind, replies in answers.items()}

        def answer(request, number, body):
            kind, body = next(answers.get(request, iter(())), (wire.STATUS, uint32(wire.EOF)))
            asyncio.get_running_loop().call_soon(channel.data_received, packet(kind, number, body), None)

        channel = new_wire(answer)
        self._session = Session(
            SimpleNamespace(get_extra_info=lambda _: "", is_closed=lambda: False), channel, window=None
        )

    async def session(self):
        await self._session.greeted()
        return self._session


def any_reply(kind, bodies):
    return st.tuples(st.just(kind) | st.integers(0, 255), st.binary(max_size=40) | damaged(bodies, *EXTREMES))


async def greet(greeting, limits=(wire.EXTENDED_REPLY, bytes(32))):
    session = await Scripted({wire.INIT: [greeting], wire.EXTENDED: [limits]}).session()
    return session.extensions, session.read_size, await session.write_size()


offers = st.lists(st.tuples(short | st.just(b"limits@openssh.com"), short), max_size=4)


@seeded
@given(offers)
def test_a_greeting_tells_its_extensions(offered):
    assert asyncio.run(greet((wire.VERSION, pairs(offered))))[0] == {name for name, _ in offered}


@seeded
@given(any_reply(wire.VERSION, offers.map(pairs)), any_reply(wire.EXTENDED_REPLY, st.just(bytes(32))))
@example((wire.VERSION, pairs([(b"limits@openssh.com", b"1")])), (wire.EXTENDED_REPLY, bytes(32)))
@example((wire.VERSION, pairs([(b"limits@openssh.com", b"1")])), (wire.EXTENDED_REPLY, b"\xff" * 32))
def test_any_greeting_gives_usable_block_sizes_or_a_transfer_error(greeting, limits):
    with contextlib.suppress(TransferError):
        _, *sizes = asyncio.run(greet(greeting, limits))
        assert all(0 < size <= 256 * 1024 for size in sizes)


async def remove(reply):
    """The error, if any, of a request that this reply answers."""
    try:
        await Scripted({wire.REMOVE: [reply]}).remove(parse_url("sftp://server/f"))
    except TransferError as error:
        return error
    return None


@seeded
@given(st.integers(1, 20) | st.integers(1, 2**32 - 1), st.none() | st.binary() | st.just(b"long\n" * 1000))
def test_a_status_keeps_its_code_and_becomes_one_short_line(code, words):
    body = uint32(code) + (b"" if words is None else string(words) + string(b"en"))
    error = asyncio.run(remove((wire.STATUS, body)))
    kinds = {2: Kind.NOT_FOUND, 3: Kind.FORBIDDEN, 8: Kind.UNSUPPORTED}
    assert (error.code, error.kind) == (code, kinds.get(code, Kind.TRANSFER))
    assert error.message.isprintable() and len(error.message) < 2100


@seeded
@given(any_reply(wire.STATUS, st.just(bytes(4) + string(b"Success"))))
@example((wire.STATUS, b""))
def test_only_a_status_of_zero_is_success(reply):
    kind, body = reply
    assert (asyncio.run(remove(reply)) is None) == (kind == wire.STATUS and body[:4] == bytes(4))


def name_reply(entries):
    listed = (string(name) + string(b"as ls shows it") + data for name, (data, _) in entries)
    return uint32(len(entries)) + b"".join(listed)


async def listing(pages, links):
    answers = {
        wire.STAT: [(wire.ATTRS, uint32(0))],
        wire.OPENDIR: [(wire.HANDLE, string(b"handle"))],
        wire.READDIR: pages,
        wire.READLINK: links,
    }
    return [*await Scripted(answers).list(parse_url("sftp://server/directory"))]


any_name = names(b"\n", b"%2F", b"\xff", b"..")
page = st.lists(st.tuples(any_name | st.sampled_from([b".", b".."]), attributes), max_size=3)


@seeded
@given(st.lists(page, max_size=4), any_name)
def test_a_listing_has_every_entry_of_every_reply_but_the_dots(pages, target):
    expected = [(name, facts) for page in pages for name, (_, facts) in page if name not in (b".", b"..")]
    link = (wire.NAME, name_reply([(target, (uint32(0), None))]))
    found = asyncio.run(listing([(wire.NAME, name_reply(page)) for page in pages], [link] * len(expected)))
    assert [(os.fsencode(name), told(stat)) for name, stat in found] == expected
    assert all(stat.target == (os.fsdecode(target) if stat.kind == "link" else None) for _, stat in found)


any_pages = st.lists(any_reply(wire.NAME, page.map(name_reply)), max_size=2)


@seeded
@given(any_pages, any_pages)
@example([(wire.NAME, b"\xff" * 4)], [])  # four billion entries
def test_any_replies_give_a_listing_or_a_transfer_error(pages, links):
    with contextlib.suppress(TransferError):
        found = asyncio.run(listing(pages, links))
        assert all((stat.kind == "link") == (stat.target is not None) for _, stat in found)
