"""The ways to log in that curl has."""

import hashlib
import re

import pytest

from sluice import Download, Kind, Options, Upload
from sluice.transports.http.digest_login import DigestLogin
from tests.faults.harness import SIZE, carry_out, download, holds
from tests.support.account import new_directory
from tests.support.apache import Apache
from tests.support.files import MIB, write_aged
from tests.support.outcomes import failure, succeeded
from tests.support.scripted_http import Reply, ScriptedHttp


async def test_a_cookie_follows_a_chain_of_redirects(http, here):
    """datalad 5846"""
    place = http.place()
    content = place.write("f", SIZE)

    async def script(exchange):
        if exchange.target == "/login":
            exchange.reply = Reply(302, {"Location": place.url("f"), "Set-Cookie": "session=a/b=; Path=/"})
        elif exchange.headers.get("Cookie") != "session=a/b=":
            exchange.reply = Reply(302, {"Location": "/login"})

    http.script = script
    succeeded([await download(http, place, here)])
    assert holds(here, {"f": content})


@pytest.mark.parametrize(
    ("host", "cookie"), [("localhost", "a=1; Path=/"), ("127.0.0.1", "a=1; Path=/; Secure")]
)
async def test_a_cookie_goes_only_where_it_belongs(http, here, host, cookie):
    place = http.place()
    place.write("f", 10)

    async def script(exchange):
        if exchange.path.name == "door":
            exchange.reply = Reply(
                302, {"Location": place.url("f").replace("127.0.0.1", host), "Set-Cookie": cookie}
            )

    http.script = script
    succeeded([await download(http, place, here, "door")])
    assert not any("Cookie" in exchange.headers for exchange in http.exchanges)


@pytest.fixture
def digest_place(start, workdir):
    (workdir / "users").write_text(f"alice:data:{hashlib.md5(b'alice:data:5ecre7').hexdigest()}\n")
    rules = "<Location />\nAuthType Digest\nAuthName data\n"
    rules += f"AuthUserFile {workdir}/users\nRequire valid-user\n</Location>"
    server = start(Apache, rules, ["auth_digest", "authn_core", "authn_file", "authz_user"])
    return server, server.place("dav")


@pytest.mark.parametrize("size", [100, 9 * MIB])
async def test_digest_logs_in_both_ways(digest_place, here, size):
    server, place = digest_place
    content, url = write_aged(here / "up", size), place.url("a b").replace("//", "//alice:5ecre7@")
    (up,) = succeeded(await carry_out([Upload(here / "up", url)], server))
    succeeded(await carry_out([Download(url, here / "down")], server))
    assert holds(here, {"up": content, "down": content}) and holds(place.path, {"a b": content})
    assert not up.notes


async def test_a_wrong_password_is_named_and_not_shown(digest_place, here):
    server, place = digest_place
    request = Download(place.url("f").replace("//", "//alice:wr0ng@"), here / "f")
    assert "wr0ng" not in failure(await carry_out([request], server), Kind.AUTHENTICATION)


@pytest.mark.parametrize(("name", "algorithm"), [("SHA-256", "sha256"), ("SHA-512-256", "sha512_256")])
def test_digest_picks_its_challenge_among_others(name, algorithm):
    offers = ['Negotiate, Basic realm="Digest"', 'Digest realm="r", nonce="n", algorithm=OTHER']
    offers.append(f'digest realm="a, \\"b\\"", qop="auth-int, auth", nonce="n", algorithm={name}, opaque="o"')
    header = DigestLogin.answering(offers, "u", "p").authorization("GET", "/f")

    def digest(text):
        return hashlib.new(algorithm, text.encode()).hexdigest()

    ours = re.search('cnonce="(\\w+)"', header)[1]
    expected = digest(f"{digest('u:a, "b":p')}:n:00000001:{ours}:auth:{digest('GET:/f')}")
    assert f'response="{expected}"' in header and 'opaque="o"' in header and 'realm="a, \\"b\\""' in header


@pytest.mark.parametrize("move", ["download", "upload"])
async def test_a_client_certificate_may_be_asked_for_after_the_handshake(scratch, here, monkeypatch, move):
    """bpo-37440"""
    server = Apache(new_directory(scratch))
    server.config = (
        f"SSLCACertificateFile {server.authority.ca_file}\n<Location />\nSSLVerifyClient require\n</Location>"
    )
    (here / "proxy").write_text("".join(path.read_text() for path in server.authority.issue("user")))
    with server:
        place = server.place("https")
        place.write("f", SIZE)
        write_aged(here / "f", 100)
        request = (
            Download(place.url("f"), here / "f") if move == "download" else Upload(here / "f", place.url("f"))
        )
        failure(await carry_out([request], server, attempts=1))
        monkeypatch.setenv("X509_USER_PROXY", str(here / "proxy"))
        succeeded(await carry_out([request], server))
    assert holds(place.path, {"f": (here / "f").read_bytes()})


async def test_a_403_for_a_token_that_stayed_behind_names_the_remedy(http, here):
    (here / "t.use").write_text("abc")

    async def forbidding(exchange):
        exchange.reply = Reply(403)

    with ScriptedHttp(here) as data:

        async def door(exchange):
            exchange.reply = Reply(307, {"Location": f"http://127.0.0.1:{data.port}/f"})

        http.script, data.script = door, forbidding
        request = Download(f"t+{http.place().url('f')}", here / "f")
        results = await carry_out([request], http, options=Options(token_directory=str(here)))
    assert "trusted_redirects" in failure(results, Kind.FORBIDDEN)
