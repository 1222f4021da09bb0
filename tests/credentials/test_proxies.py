"""The proxy variables have one rule for both directions, and errors name the proxy: Pelican 2248."""

import socket

import pytest

from sluice import Kind
from tests.support.files import MIB, write_aged


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.mark.parametrize(
    ("scheme", "variable", "methods"),
    [
        ("http", "http_proxy", {"PUT", "GET"}),
        ("dav", "all_proxy", {"PUT", "MOVE", "GET"}),
        ("https", "https_proxy", {"CONNECT"}),
        ("davs", "HTTPS_PROXY", {"CONNECT"}),
    ],
)
@pytest.mark.parametrize("size", [3000, 9 * MIB])
async def test_both_directions_go_through_the_proxy(
    user, nginx, start_proxy, monkeypatch, scheme, variable, methods, size
):
    proxy = start_proxy()
    user.content = write_aged(user.directory / "file", size)
    monkeypatch.setenv(variable, proxy.url)
    await user.moves_both_ways(nginx.place(scheme).url("a b"), nginx.settings)
    assert methods <= {method for method, _ in proxy.requests()}


@pytest.mark.parametrize(
    ("scheme", "variables"),
    [
        ("http", {"HTTP_PROXY": None}),
        ("http", {"https_proxy": None}),
        ("https", {"http_proxy": None}),
        ("http", {"http_proxy": None, "no_proxy": "example.org, 127.0.0.1"}),
        ("https", {"https_proxy": None, "NO_PROXY": "127.0.0.0/8"}),
        ("http", {"all_proxy": None, "no_proxy": "*"}),
    ],
)
async def test_the_proxy_is_left_out_where_curl_leaves_it_out(
    user, nginx, closed_port, monkeypatch, scheme, variables
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value or f"127.0.0.1:{closed_port}")
    await user.moves_both_ways(nginx.place(scheme).url("file"), nginx.settings)


@pytest.mark.parametrize(("no_proxy", "used"), [(".LOCALHOST", False), ("host", True)])
async def test_no_proxy_matches_whole_labels(user, nginx, start_proxy, monkeypatch, no_proxy, used):
    proxy = start_proxy()
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", no_proxy)
    await user.moves_both_ways(nginx.place().url("file").replace("127.0.0.1", "localhost"))
    assert bool(proxy.requests()) == used


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_proxy_s_login_is_used_and_never_shown(user, nginx, start_proxy, monkeypatch, scheme):
    proxy = start_proxy("BasicAuth alice right")
    url = nginx.place(scheme).url("file")
    monkeypatch.setenv("all_proxy", proxy.url.replace("//", "//alice:right@"))
    await user.moves_both_ways(url, nginx.settings)
    for login in ("", "alice:mistyped@"):
        monkeypatch.setenv("all_proxy", proxy.url.replace("//", f"//{login}"))
        cause = await user.fails_both_ways(Kind.AUTHENTICATION, url, nginx.settings)
        assert f"proxy {proxy.url}" in cause and "mistyped" not in cause


async def test_a_token_is_hidden_from_the_proxy_inside_tls(user, nginx, start_proxy, monkeypatch):
    proxy = start_proxy()
    monkeypatch.setenv("https_proxy", proxy.url)
    (user.tokens / "lab.use").write_text(nginx.token)
    await user.moves_both_ways(nginx.place("lab+https", "token").url("file") + "?sig=x", nginx.settings)
    assert set(proxy.requests()) == {("CONNECT", f"127.0.0.1:{nginx.tls_port}")}


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_dead_proxy_is_named(user, nginx, closed_port, monkeypatch, scheme):
    monkeypatch.setenv("all_proxy", f"127.0.0.1:{closed_port}")
    cause = await user.fails_both_ways(Kind.CONTACT, nginx.place(scheme).url("file"), nginx.settings)
    assert f"proxy http://127.0.0.1:{closed_port}" in cause


@pytest.mark.parametrize(("scheme", "kind"), [("http", Kind.TRANSFER), ("https", Kind.CONTACT)])
async def test_the_proxy_is_named_when_it_cannot_reach_the_server(
    user, start_proxy, closed_port, monkeypatch, scheme, kind
):
    proxy = start_proxy()
    monkeypatch.setenv("all_proxy", proxy.url)
    assert f"proxy {proxy.url}" in await user.fails_both_ways(
        kind, f"{scheme}://127.0.0.1:{closed_port}/file"
    )


async def test_an_untrusted_server_is_refused_through_a_proxy_too(user, nginx, start_proxy, monkeypatch):
    monkeypatch.setenv("https_proxy", start_proxy().url)
    assert "not trusted" in await user.fails_both_ways(Kind.IDENTITY, nginx.place("https").url("file"))


@pytest.mark.parametrize("value", ["socks5://alice:hunter2@127.0.0.1", "http://127.0.0.1:port", "http://"])
async def test_a_proxy_that_cannot_be_used_is_an_error_and_not_skipped(user, nginx, monkeypatch, value):
    place = nginx.place()
    monkeypatch.setenv("http_proxy", value)
    cause = await user.fails_both_ways(Kind.INVALID, place.url("file"))
    assert "http_proxy" in cause and "hunter2" not in cause
    assert place.read_tree() == {}
