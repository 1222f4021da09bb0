"""Digests from servers and checksums from users (Pelican 3146)."""

import asyncio
import base64
import hashlib
import zlib

import crc32c
import pytest

from sluice import Download, Kind
from tests.faults.harness import (
    PIECE,
    SIZE,
    carry_out,
    download,
    first,
    holds,
    upload,
    with_and_without_workers,
)
from tests.support.files import write_aged
from tests.support.nginx import NO_LENGTHS
from tests.support.outcomes import failure, succeeded
from tests.support.scripted_http import Reply

ALGORITHMS = ["adler32", "crc32c", "md5", "sha256", "sha512"]


def digest(algorithm, data):
    sums = {"adler32": zlib.adler32, "crc32c": crc32c.crc32c}
    return sums[algorithm](data).to_bytes(4) if algorithm in sums else hashlib.new(algorithm, data).digest()


def in_base64(value):
    return base64.b64encode(value).decode()


SPELLINGS = [
    ("adler32", "Digest", "adler32={hex}"),
    ("adler32", "Digest", "unixsum=30637, ADLER32={hex}"),
    ("adler32", "Repr-Digest", "adler=:{base64}:"),
    ("crc32c", "Digest", "crc32c={hex}"),
    ("crc32c", "Repr-Digest", "crc32c=:{base64}:"),
    ("md5", "Digest", "MD5={base64}"),
    ("sha256", "Digest", "SHA-256={base64}"),
    ("sha512", "Repr-Digest", "sha-512=:{base64}:"),
]


def giving(content, algorithm="adler32", header="Digest", spelling="adler32={hex}"):
    value = digest(algorithm, content)

    async def script(exchange):
        if exchange.method in ("GET", "HEAD") and f"Want-{header}" in exchange.headers:
            reply = await exchange.prepare()
            reply.headers[header] = spelling.format(hex=value.hex(), base64=in_base64(value))

    return script


@pytest.mark.parametrize(("algorithm", "header", "spelling"), SPELLINGS)
@pytest.mark.parametrize("size", [0, 1000, SIZE])
async def test_whichever_digest_the_server_gives_is_verified(http, here, size, algorithm, header, spelling):
    place = http.place()
    content = write_aged(here / "f", size)
    http.script = giving(content, algorithm, header, spelling)
    results = succeeded([await upload(http, place, here), await download(http, place, here)])
    assert all(algorithm in result.verified for result in results)
    assert holds(here, {"f": content})


@pytest.mark.parametrize(("algorithm", "header", "spelling"), SPELLINGS)
async def test_a_wrong_digest_fails_and_the_old_file_stays(http, here, algorithm, header, spelling):
    place = http.place("dav")
    theirs, ours = place.write("f", SIZE), write_aged(here / "f", SIZE + 1)
    http.script = giving(b"something else", algorithm, header, spelling)
    for result in (await download(http, place, here), await upload(http, place, here)):
        assert algorithm in failure([result], Kind.CORRUPT)
    assert holds(here, {"f": ours}) and holds(place.path, {"f": theirs})


@pytest.mark.parametrize("direction", [download, upload])
async def test_a_hash_is_checked_even_beside_a_sum_that_matches(http, here, direction):
    place = http.place()
    content = place.write("f", write_aged(here / "f", 1000))
    for hashed, is_right in ((content, True), (b"something else", False)):
        http.script = giving(
            content, spelling=f"adler32={{hex}}, sha-256={in_base64(digest('sha256', hashed))}"
        )
        result = await direction(http, place, here)
        assert {"adler32", "sha256"} <= set(result.verified) if is_right else "sha256" in failure([result])


async def test_a_wrong_pin_is_named_though_the_body_has_no_length(start_nginx, here):
    nginx = start_nginx(server_lines=NO_LENGTHS)
    place = nginx.place("https")
    place.write("f", SIZE)
    assert "md5" in failure([await download(nginx, place, here, checksum="md5:" + "0" * 32)], Kind.CORRUPT)


@pytest.mark.parametrize(
    "value", ["md5=AAAA", "adler32=", "crc32c=zzzzzzzzzz", "whirlpool=00", "=,;", "sha-256=:é:"]
)
async def test_a_malformed_or_unknown_digest_leaves_the_file_unverified(http, here, value):
    place = http.place()
    content = place.write("f", SIZE)
    http.script = giving(content, spelling=value)
    (result,) = succeeded([await download(http, place, here)])
    assert not set(result.verified) & set(ALGORITHMS)
    assert holds(here, {"f": content})


async def test_the_digest_of_one_piece_is_not_taken_for_the_files(http, here):
    place = http.place()
    content = place.write("f", SIZE)

    async def script(exchange):
        reply = await exchange.prepare()
        reply.headers["Content-MD5"] = in_base64(digest("md5", reply.body))

    http.script = script
    result = await download(http, place, here)
    assert (result.error, result.retries) == (None, 0)
    assert holds(here, {"f": content})


@with_and_without_workers
@pytest.mark.parametrize("algorithm", ["adler32", "crc32c", "sha256"])
async def test_sums_of_cut_pieces_join_up(http, here, algorithm, workers):
    place = http.place()
    content = place.write("f", SIZE)
    honest, cuts = giving(content, algorithm, spelling=algorithm + "={hex}"), first(5)

    async def script(exchange):
        await honest(exchange)
        if cuts():
            await exchange.send(upto=77_777)
            await asyncio.sleep(0.02)
            exchange.cut()

    http.script = script
    result = await download(http, place, here, workers=workers)
    assert (result.error, result.moved, result.verified) == (None, SIZE, ("size", algorithm))


@pytest.mark.parametrize("algorithm", ["crc32c", "md5"])
async def test_a_byte_damaged_on_the_way_is_fetched_again(http, here, algorithm):
    place = http.place()
    content = place.write("f", SIZE)
    honest = giving(content, algorithm, spelling=algorithm + "={hex}")

    async def script(exchange):
        await honest(exchange)
        if exchange.start == 3 * PIECE:
            reply = await exchange.prepare()
            reply.body = bytes([reply.body[0] ^ 1]) + reply.body[1:]

    http.script = script
    assert (await download(http, place, here)).retries == 1
    assert holds(here, {"f": content})


@pytest.mark.parametrize("scheme", ["https", "sftp", "rsyncssh", "file"])
@pytest.mark.parametrize("size", [1000, SIZE])
async def test_a_pinned_checksum_is_held_to_on_any_transport(far, here, scheme, size):
    server = far(scheme)
    content = server.place.write("f", size)

    def pinned(algorithm, data):
        return Download(
            server.place.url("f"), here / algorithm, f"{algorithm}:{digest(algorithm, data).hex()}"
        )

    for algorithm in ("crc32c", "sha256"):
        assert "pinned" in failure(await carry_out([pinned(algorithm, b"other")], server), Kind.CORRUPT)
    assert holds(here, {})
    results = succeeded(await carry_out([pinned(algorithm, content) for algorithm in ALGORITHMS], server))
    assert all(name in result.verified for name, result in zip(ALGORITHMS, results, strict=True))
    assert holds(here, dict.fromkeys(ALGORITHMS, content))


async def test_an_empty_checksum_is_refused_and_not_taken_for_none(http, here):
    place = http.place()
    place.write("f", 10)
    failure([await download(http, place, here, checksum="")], Kind.INVALID)


async def test_a_failed_look_after_a_put_does_not_send_the_file_again(http, here):
    fails = first(2)

    async def script(exchange):
        if exchange.method == "HEAD" and fails():
            exchange.reply = Reply(500)

    http.script, place = script, http.place()
    content = write_aged(here / "f", SIZE)
    (result,) = succeeded([await upload(http, place, here)])
    assert (len(http.requests("PUT")), len(http.requests("HEAD")), result.moved) == (1, 3, SIZE)
    assert "size" in result.verified and holds(place.path, {"f": content})
