"""Which servers are trusted, and the X.509 proxy that is shown to them."""

import shutil
import subprocess

import pytest

from sluice import Kind
from tests.support.account import new_directory
from tests.support.xrootd import Xrootd


def openssl(*arguments):
    return subprocess.run(["openssl", *arguments], check=True, capture_output=True).stdout


def make_proxy(authority, name):
    """An RFC 3820 proxy as voms-proxy-init lays it out: its certificate, its key, then the user's."""
    user, user_key = authority.issue(name, f"email:{name}@example.org")
    key, proxy = authority.directory / f"{name}-proxy.key", authority.directory / f"x509up_{name}"
    request = (
        f"req -x509 -config /dev/null -days 1 -nodes -newkey rsa:2048 -subj /CN=sluice-test-{name}/CN=12345 "
        "-addext proxyCertInfo=critical,language:id-ppl-inheritAll "
        "-addext keyUsage=critical,digitalSignature,keyEncipherment"
    )
    certificate = openssl(*request.split(), "-CA", user, "-CAkey", user_key, "-keyout", key)
    proxy.write_bytes(certificate + key.read_bytes() + user.read_bytes())
    return proxy


@pytest.fixture(scope="module")
def grid(scratch):
    """An XRootD that lets in only alice."""
    directory = new_directory(scratch)
    (directory / "gridmap").write_text('"/CN=sluice-test-alice" alice\n')
    (directory / "authdb").write_text("u alice / a\n")
    config = f"http.gridmap {directory}/gridmap\nofs.authorize\nacc.authdb {directory}/authdb"
    with Xrootd(directory, config=config) as server:
        yield server


async def test_an_x509_proxy_logs_in_as_its_owner(user, grid, monkeypatch):
    url = grid.place("davs").url("file")
    await user.fails_both_ways(Kind.FORBIDDEN, url, grid.settings)
    monkeypatch.setenv("X509_USER_PROXY", str(make_proxy(grid.authority, "alice")))
    await user.moves_both_ways(url, grid.settings)


async def test_a_renewed_proxy_is_read_again(user, grid, monkeypatch):
    url, path = grid.place("https").url("file"), user.directory / "proxy"
    monkeypatch.setenv("X509_USER_PROXY", str(path))
    shutil.copy(make_proxy(grid.authority, "bob"), path)
    await user.fails_both_ways(Kind.FORBIDDEN, url, grid.settings)
    shutil.copy(make_proxy(grid.authority, "alice"), path)
    await user.moves_both_ways(url, grid.settings)


async def test_a_proxy_that_the_server_does_not_trust_is_named_as_the_cause(user, grid, nginx, monkeypatch):
    monkeypatch.setenv("X509_USER_PROXY", str(make_proxy(nginx.authority, "mallory")))
    url = grid.place("https").url("file")
    assert "X509_USER_PROXY" in await user.fails_both_ways(Kind.AUTHENTICATION, url, grid.settings)


async def test_a_missing_proxy_is_no_obstacle_but_a_damaged_one_is_named(user, nginx, monkeypatch):
    url, path = nginx.place("https").url("file"), user.directory / "proxy"
    monkeypatch.setenv("X509_USER_PROXY", str(path))
    await user.moves_both_ways(url, nginx.settings)
    path.write_text("not PEM")
    assert str(path) in await user.fails_both_ways(Kind.AUTHENTICATION, url, nginx.settings)


async def test_an_unknown_authority_is_refused_before_anything_is_sent(user, nginx):
    place = nginx.place("https")
    cause = await user.fails_both_ways(Kind.IDENTITY, place.url("file"), {"retry": {"attempts": 8}})
    assert "tls.ca_file or X509_CERT_DIR" in cause
    assert nginx.requests(place) == []


async def test_a_certificate_for_another_name_is_refused(user, start_nginx):
    nginx = start_nginx()
    nginx.stop()
    nginx.authority.issue("server", "DNS:elsewhere.example")
    nginx.start()
    cause = await user.fails_both_ways(Kind.IDENTITY, nginx.place("https").url("file"), nginx.settings)
    assert "mismatch" in cause and "X509_CERT_DIR" not in cause


@pytest.mark.parametrize("variable", ["X509_CERT_DIR", "SSL_CERT_DIR", "X509_CERT_FILE", "SSL_CERT_FILE"])
async def test_the_environment_can_name_authorities(user, nginx, monkeypatch, variable):
    directory = new_directory(user.directory)
    copy = shutil.copy(nginx.ca_file, directory)
    openssl("rehash", directory)
    monkeypatch.setenv(variable, str(directory if variable.endswith("DIR") else copy))
    await user.moves_both_ways(nginx.place("https").url("file"))


async def test_a_file_of_authorities_that_cannot_be_read_is_named(user, nginx):
    path = user.directory / "file"
    url = nginx.place("https").url("file")
    assert str(path) in await user.fails_both_ways(Kind.INVALID, url, {"tls": {"ca_file": str(path)}})


async def test_tls_to_a_plain_port_says_to_check_the_scheme(user, nginx):
    url = nginx.place("http").url("file").replace("http:", "https:")
    assert "check the scheme and the port" in await user.fails_both_ways(Kind.IDENTITY, url, nginx.settings)
