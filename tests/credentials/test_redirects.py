"""Redirects are followed in both directions, and credentials stay behind: aria2 1176 and rclone 9159."""

import contextlib
import shutil

import pytest

from sluice import Download, Kind, Upload
from sluice.bounds import MAX_REDIRECTS
from tests.support.account import new_directory
from tests.support.files import MIB, write_aged
from tests.support.nginx import Nginx
from tests.support.outcomes import failure, succeeded

STATUSES = (301, 302, 303, 307, 308)
SIGNED = "?sig=a%2Fb%2B%3d+c~%7E&empty=&flag"
RULES = rf"""
    large_client_header_buffers 4 64k;
    set $filler {"x" * 4000};
    if ($request_uri ~ ^/to/(https?)/([^/]+)(/.*)) {{ return 307 $1://$2$3; }}
    if ($request_uri ~ ^/hop-x(x*)(/.*)) {{ return 302 /hop-$1$2; }}
    if ($request_uri ~ ^/hop-x?(/.*)) {{ return 302 $1; }}
    if ($request_uri ~ ^/long(/.*)) {{ return 302 $1?token={"$filler" * 10}; }}
    if ($request_uri ~ ^/signed(/.*)) {{ return 302 "$1{SIGNED}"; }}
    location = /local {{ return 302 file:///nowhere; }}
    {" ".join(f"if ($request_uri ~ ^/{code}(/.*)) {{ return {code} $1; }}" for code in STATUSES)}
"""


@pytest.fixture(scope="module")
def servers(scratch):
    """A front door and another origin, with settings that trust the certificates of both."""
    with contextlib.ExitStack() as stack:
        both = [stack.enter_context(Nginx(new_directory(scratch), server_lines=RULES)) for _ in range(2)]
        authorities = new_directory(scratch) / "both.pem"
        authorities.write_text("".join(server.ca_file.read_text() for server in both))
        yield *both, {"tls": {"ca_file": str(authorities)}}


def behind(prefix, place):
    return place.url("file").replace("/open/", f"/{prefix}/open/")


def through(front, scheme, url):
    return f"{front.origin(scheme)}/to/{url.replace('://', '/')}"


def sent(server, place):
    return {request.authorization for request in server.requests(place)}


@pytest.mark.parametrize("status", STATUSES)
@pytest.mark.parametrize("size", [3000, 9 * MIB])
async def test_a_redirected_put_stays_a_put_with_its_whole_body(user, servers, status, size):
    """aiohttp 12195."""
    place = servers[0].place()
    user.content = write_aged(user.directory / "file", size)
    await user.moves_both_ways(behind(status, place))
    assert place.read_tree() == {"file": user.content}


async def test_webdav_works_through_a_front_door(user, servers):
    front, other, trust = servers
    place = other.place("https", "strict")
    (user.directory / "tree/sub").mkdir(parents=True)
    shutil.copy(user.directory / "file", user.directory / "tree/sub/a b")
    url = through(front, "davs", place.url("tree"))
    succeeded(await user.run([Upload(user.directory / "tree", url)], trust))
    assert place.read_tree() == {"tree/sub/a b": user.content}
    succeeded(
        await user.run([Download(url, user.directory / "back")], trust | {"dav": {"no_dot_files": True}})
    )
    assert (user.directory / "back/sub/a b").read_bytes() == user.content


async def test_a_redirect_may_carry_a_long_token(user, servers):
    await user.moves_both_ways(behind("long", servers[0].place()))


async def test_a_signed_query_is_sent_byte_for_byte_whether_typed_or_redirected_to(user, servers):
    """aiohttp 4307."""
    front = servers[0]
    typed, redirected = front.place(), front.place()
    await user.moves_both_ways(f"{typed.base}/a%2Cb,%7e{SIGNED}")
    await user.moves_both_ways(behind("signed", redirected))
    assert {request.uri.rpartition("/")[2] for request in front.requests(typed)} == {f"a%2Cb,%7e{SIGNED}"}
    assert {request.uri.rpartition("/")[2] for request in front.requests(redirected)} == {f"file{SIGNED}"}


async def test_redirects_are_followed_up_to_the_limit(user, servers):
    place = servers[0].place()
    await user.moves_both_ways(behind("hop-" + "x" * (MAX_REDIRECTS - 1), place))
    cause = await user.fails_both_ways(Kind.TRANSFER, behind("hop-" + "x" * MAX_REDIRECTS, place))
    assert f"more than {MAX_REDIRECTS} times" in cause


async def test_a_redirect_out_of_http_is_refused(user, servers):
    request = Download(f"{servers[0].origin()}/local", user.directory / "back")
    assert "not an HTTP URL" in failure(await user.run([request]), Kind.TRANSFER)


async def test_a_token_follows_a_redirect_within_its_origin(user, servers):
    front, _, trust = servers
    (user.tokens / "lab.use").write_text(front.token)
    await user.moves_both_ways(through(front, "lab+https", front.place("https", "token").url("file")), trust)


@pytest.mark.parametrize("login", ["lab+https://", "https://alice:secret@"])
async def test_credentials_stay_behind_at_another_origin(user, servers, login):
    front, other, trust = servers
    (user.tokens / "lab.use").write_text(front.token)
    place = other.place("https")
    await user.moves_both_ways(through(front, "https", place.url("file")).replace("https://", login), trust)
    assert sent(other, place) == {""}


async def test_credentials_follow_to_a_host_that_the_settings_trust(user, servers):
    front, other, trust = servers
    (user.tokens / "lab.use").write_text(front.token)
    url = through(
        front, "lab+https", other.place("https", "token").url("file").replace("127.0.0.1", "localhost")
    )
    assert "auth.trusted_redirects" in await user.fails_both_ways(Kind.AUTHENTICATION, url, trust)
    await user.moves_both_ways(url, trust, {"auth": {"trusted_redirects": ["Local*"]}})


async def test_credentials_never_go_from_https_to_http(user, servers):
    front, other, trust = servers
    (user.tokens / "lab.use").write_text(front.token)
    place = other.place("http")
    second_hop = through(other, "http", place.url("file"))
    await user.moves_both_ways(
        through(front, "lab+https", second_hop), trust, {"auth": {"trusted_redirects": ["*"]}}
    )
    assert sent(other, place) == {""}
