"""Pieces on their way to and from a real file, with no network."""

import asyncio
import contextlib
import errno
import itertools
import os
import random
import threading
import zlib

import pytest

from sluice import Kind, TransferError
from sluice.file_transfer.spans import Spans
from sluice.metadata import local_stat
from sluice.storage.buffers import Buffers
from sluice.storage.direct import BulkFile
from sluice.storage.disk import Disk
from sluice.storage.journal import Span
from sluice.storage.pieces import OpenFile, Reader, Writer
from tests.faults.harness import until
from tests.support.disks import ROOMY, cached_share, evict, need_direct_writes
from tests.support.files import KIB, MIB

SIZE = 16 * MIB + 777
CONTENT = random.Random(1).randbytes(SIZE)


@pytest.fixture
def file(workdir):
    need_direct_writes(workdir)
    with (workdir / "f").open("w+b") as opened:
        opened.truncate(SIZE)
        yield OpenFile(opened.name, "f", os.getpid(), opened.fileno(), 0)


@pytest.fixture(params=["direct", "cached"])
def disk(request):
    limits = ROOMY._replace(buffers=2 * MIB, cached=0 if request.param == "direct" else ROOMY.cached)
    with contextlib.closing(Disk(limits)) as made:
        yield made


def writer_of(file, disk, start=0, end=SIZE):
    writer = Writer(file, start, end, local_stat(os.fstat(file.fd)), ["adler32"])
    writer.open(disk)
    return writer


def spans_of(seed):
    edges = sorted({0, SIZE, *random.Random(seed).sample(range(SIZE), 5)})
    return itertools.pairwise(edges)


async def pour(writer, seed=0):
    """In chunks of any size, and by both ways in."""
    chance = random.Random(seed)
    try:
        while writer.remaining:
            chunk = CONTENT[writer.position : writer.position + chance.choice([1, 4095, 70_000, 700_000])]
            if chance.random() < 0.5:
                writer.write(chunk[:9], chunk[9:])
            else:
                space = writer.space()[: len(chunk)]
                space[:] = chunk[: len(space)]
                writer.fill(len(space))
            await writer.wait_for_disk()
    finally:
        await writer.settle()


@pytest.mark.parametrize("seed", range(3))
async def test_pieces_that_meet_anywhere_make_the_file(file, disk, workdir, seed):
    writers = [writer_of(file, disk, *span) for span in spans_of(seed)]
    await asyncio.gather(*(pour(writer, seed) for writer in writers))
    share = cached_share(workdir / "f")
    assert share < 0.1 if disk.bypasses_cache(SIZE, 0) else share > 0.9
    assert zlib.crc32(os.pread(file.fd, 2 * SIZE, 0)) == zlib.crc32(CONTENT)
    for writer in writers:
        assert writer.sums == {"adler32": zlib.adler32(CONTENT[writer.start : writer.end])}
    assert not disk.buffers.users and not disk.buffers.are_used_up(MIB)


@pytest.mark.parametrize("seed", range(3))
async def test_pieces_read_any_span_even_twice(file, disk, workdir, seed):
    os.pwrite(file.fd, CONTENT, 0)
    evict(workdir / "f")
    chance = random.Random(seed)
    for start, end in spans_of(seed):
        reader = Reader(file, start, end, local_stat(os.fstat(file.fd)))
        reader.open(disk)
        await reader.read(chance.randrange(1, 2 * MIB))
        reader.rewind()
        parts = []
        while reader.unread:
            parts.append(await reader.read(chance.choice([1, 261_120, MIB])))
        await reader.settle()
        assert zlib.crc32(b"".join(parts)) == zlib.crc32(CONTENT[start:end])
    share = cached_share(workdir / "f")
    assert share < 0.1 if disk.bypasses_cache(SIZE, 0) else share > 0.9


async def test_a_file_system_that_refuses_direct_writes_gets_plain_ones(file, disk, monkeypatch):
    pwritev = os.pwritev

    def only_plain(fd, *rest):
        if fd != file.fd:
            raise OSError(errno.EINVAL, "Invalid argument")
        return pwritev(fd, *rest)

    monkeypatch.setattr(os, "pwritev", only_plain)
    await pour(writer_of(file, disk))
    assert zlib.crc32(os.pread(file.fd, 2 * SIZE, 0)) == zlib.crc32(CONTENT)


async def test_a_failed_write_is_not_hidden_by_later_ones(file, disk, monkeypatch):
    write, failed = BulkFile.write, []

    def fails_once(self, view, offset):
        if offset <= 3 * MIB < offset + len(view):
            failed.append(offset)
            raise OSError(errno.ENOSPC, "No space left on device")
        write(self, view, offset)

    monkeypatch.setattr(BulkFile, "write", fails_once)
    writer = writer_of(file, disk)
    with pytest.raises(TransferError) as caught:
        await pour(writer)
    assert caught.value.kind is Kind.NO_SPACE
    assert [writer.position] == failed
    assert writer.sums == {"adler32": zlib.adler32(CONTENT[: writer.position])}


async def test_bytes_in_buffers_are_bounded_and_not_counted_as_in_the_file(file, disk, monkeypatch):
    write, moves = BulkFile.write, threading.Event()
    monkeypatch.setattr(BulkFile, "write", lambda *args: moves.wait() and write(*args))
    spans, writer = Spans(SIZE), writer_of(file, disk)
    spans.running.append(writer)
    pouring = asyncio.create_task(pour(writer))
    try:
        await until(lambda: writer.is_backed_up)
        assert MIB < spans.moved < 3 * MIB
        assert (spans.snapshot(), spans.prefix()) == ([], 0)
    finally:
        moves.set()
    await pouring
    assert spans.snapshot() == [Span(0, SIZE)]


async def test_a_slow_streams_bytes_reach_the_file_without_more(file, disk):
    writer = writer_of(file, disk)
    writer.write(b"little")
    await until(lambda: writer.written.position == 6)
    assert os.pread(file.fd, 6, 0) == b"little"
    await writer.settle()


def test_files_take_the_page_cache_until_it_is_full():
    disk = Disk(ROOMY._replace(cached=100 * MIB))
    sizes = [101, 40, 40, 40, 19.5, 0.9, 1]
    assert [disk.bypasses_cache(size * MIB, size * MIB) for size in sizes] == [
        *(True, False, False, True, False, False, True)
    ]


@pytest.mark.parametrize(("users", "size"), [(1, 4 * MIB), (15, 2 * MIB), (32, 512 * KIB), (500, 256 * KIB)])
def test_more_users_get_smaller_buffers_and_fewer_large_ones_again(users, size):
    buffers = Buffers(64 * MIB)
    buffers.users = users
    assert len(buffers.take(4 * MIB)) == size
    buffers.users = 1
    assert len(buffers.take(4 * MIB)) == 4 * MIB
