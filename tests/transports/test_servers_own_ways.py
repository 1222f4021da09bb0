"""What holds on only some servers: their digests, signatures and limits."""

import contextlib
import functools
import os
import zlib

import pytest

import sluice
from sluice import Download, Kind, Upload
from sluice.transports.http import burst
from tests.support.account import new_directory
from tests.support.files import MIB, read_tree, write_aged
from tests.support.outcomes import failure, succeeded
from tests.support.xrootd import Xrootd

PIECES = {"piece_size": "256 KiB", "streams_per_host": 4}


def on(*sites):
    return pytest.mark.sites(lambda server, scheme: f"{server}-{scheme}" in sites)


@pytest.mark.parametrize("algorithm", ["adler32", "crc32c", "md5"])
async def test_the_digest_that_xrootd_offers_is_checked_both_ways(scratch, workdir, algorithm):
    with Xrootd(new_directory(scratch), checksums=algorithm) as server:
        settings = sluice.load_settings(server.settings, {"limits": PIECES})
        transfer = functools.partial(sluice.transfer, settings=settings)
        url = server.place("davs").url("file")
        content = write_aged(workdir / "up", 3 * MIB + 1)
        (up,) = succeeded(await transfer([Upload(workdir / "up", url)]))
        (down,) = succeeded(await transfer([Download(url, workdir / "down")]))
        assert (await sluice.probe(url, settings)).digests == (algorithm,)
    assert (workdir / "down").read_bytes() == content
    assert algorithm in up.verified and algorithm in down.verified
    assert down.streams > 1


@on("xrootd_adler32-https")
async def test_a_file_that_rotted_under_its_stored_digest_is_not_delivered(site, workdir):
    content = site.place.write("file", 2 * MIB)
    await sluice.probe(site.place.url("file"), site.settings())  # XRootD now keeps the sum beside the file
    path = site.place.path / "file"
    before = path.stat()
    with path.open("r+b") as file:
        file.write(bytes([content[0] ^ 1]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    cause = failure(await site.download(workdir, ["file"], **PIECES), Kind.CORRUPT)
    assert f"the server's is {zlib.adler32(content):08x}" in cause
    assert read_tree(workdir) == {}


@on("xrootd-http")
async def test_pieces_are_not_joined_without_a_version_or_a_digest(site, workdir):
    content = site.place.write("file", 2 * MIB)
    (result,) = succeeded(await site.download(workdir, ["file"], **PIECES))
    assert read_tree(workdir) == {"file": content}
    assert result.verified == ("size",)
    assert result.streams == 1


@on("nginx-https", "apache-davs", "rclone_webdav-http", "rclone_sftp-sftp", "openssh-sftp")
async def test_a_settled_file_comes_in_pieces_of_one_version(site, workdir):
    site.place.write("file", 4 * MIB)
    (result,) = succeeded(await site.download(workdir, ["file"], **PIECES))
    assert result.verified == ("size", "version")
    assert result.streams > 1


@on("xrootd-http", "xrootd-davs")
async def test_a_name_that_xrootd_would_cut_short_touches_no_other_file(site, workdir):
    kept = site.place.write_tree({"q": b"another file"})
    write_aged(workdir / "q?x", b"ours")
    for results in (await site.upload(workdir, ["q?x"]), await site.download(workdir, ["q?x"])):
        assert "question mark" in failure(results, Kind.INVALID)
    assert (site.place.read_tree(), read_tree(workdir)) == (kept, {"q?x": b"ours"})


@on("nginx-dav", "apache-davs", "xrootd-davs", "rclone_webdav-davs", "rclone_sftp-sftp", "openssh-sftp")
async def test_an_upload_has_its_final_name_only_when_whole(site, workdir):
    site.place.write("a b", b"old")
    content = write_aged(workdir / "a b", MIB)
    seen = set()
    request = Upload(workdir / "a b", site.put_url("a b"))
    settings = site.settings(bandwidth="2 MB/s")

    def look(_):
        # Apache's MOVE removes the old file a moment before it renames the new one.
        with contextlib.suppress(*[FileNotFoundError] if site.name == "apache" else []):
            seen.add((site.place.path / "a b").read_bytes())

    succeeded(await sluice.transfer([request], settings, on_event=look))
    assert seen == {b"old", content}


@on("seaweed-http")
async def test_a_signed_url_needs_no_head_and_is_used_for_every_piece(site, workdir):
    """fsspec 717, and aiohttp 4307: any change to the path or the query would break the signature."""
    content = site.place.write("a b+c/~%41=é", 2 * MIB)
    disposition = {"response-content-disposition": 'attachment; filename="a/b+c ~.bin"'}
    url = site.server.sign("GET", f"{site.place.prefix}a b+c/~%41=é", **disposition)
    pinned = f"adler32:{zlib.adler32(content):08x}"  # so that pieces need not wait for the file to settle
    (result,) = succeeded(await site.transfer([Download(url, workdir / "file", pinned)], **PIECES))
    assert read_tree(workdir) == {"file": content}
    assert result.streams > 1


@on("seaweed-http")
async def test_a_wrong_signature_is_refused_at_once_and_not_shown(site, workdir):
    site.place.write("file", b"kept")
    write_aged(workdir / "file", b"ours")
    for request in (
        Download(site.place.url("file", "PUT"), workdir / "file"),
        Upload(workdir / "file", site.place.url("file", "GET")),
    ):
        cause = failure(await site.transfer([request]), Kind.FORBIDDEN)
        assert "signature" in cause and "X-Amz" not in cause
    assert (site.place.read_tree(), read_tree(workdir)) == ({"file": b"kept"}, {"file": b"ours"})


@pytest.mark.sites(lambda name, scheme: name == "xrootd")
async def test_xrootd_gets_no_pipelined_requests(site, workdir, monkeypatch):
    """It would leave all but the first unanswered."""
    bursts = []
    monkeypatch.setattr(burst.Burst, "_send", lambda _, requests: bursts.append(requests))
    files = site.place.write_tree({f"f{number}": 10 for number in range(30)})
    succeeded(await site.download(workdir, files))
    assert read_tree(workdir) == files and bursts == []
