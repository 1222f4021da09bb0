"""The call for common files, and pins in URLs."""

import hashlib

import pytest

from tests.support.files import MIB, read_tree
from tests.support.plugin import file_ad, toml


@pytest.fixture
def staging(starter):
    """The call runs in a job's directory, which holds the ads, and is told of neither."""
    directory = starter.sandbox / "staging/catalog#1"
    directory.mkdir(parents=True)
    starter.infile, starter.outfile = directory / starter.infile.name, directory / starter.outfile.name
    del starter.environment["_CONDOR_JOB_AD"], starter.environment["_CONDOR_MACHINE_AD"]
    return directory


def md5(data):
    return hashlib.md5(data).hexdigest()


def test_settings_and_a_key_among_them_are_used_and_the_jobs_other_files_are_not_touched(
    starter, staging, sshd
):
    store = sshd.place("rsyncssh")
    files = store.write_tree({"a/x": 10, "b/y": 10, "own": 10})
    (staging / "mine").write_bytes(sshd.key.read_bytes())
    (staging / "known_hosts").write_bytes(sshd.known_hosts.read_bytes())
    (staging / "sluice.toml").write_text('ssh.identity_file = "mine"')
    before = {*read_tree(staging), starter.infile.name, starter.outfile.name}
    starter.job |= {
        "CommonInputFiles": f'"mine,known_hosts,sluice.toml,{store.url("a")}/.,{store.url("b")}/."',
        "TransferInput": f'"{store.url("own")},{store.url("own")}"',
        "OutputDestination": '"sftp://bad:port/"',
    }
    starter.call(file_ad(f"{store.url('b')}/.", f"{staging}/.")).succeeded()
    arrived = {name: data for name, data in read_tree(staging).items() if name not in before}
    assert arrived == {"x": files["a/x"], "y": files["b/y"]}


@pytest.mark.parametrize("owner_is_known", [True, False])
def test_the_cache_needs_to_know_whose_account_it_is(
    starter, staging, nginx, site_file, workdir, owner_is_known
):
    place, node = nginx.place(), workdir / "node"
    node.mkdir()
    node.chmod(0o1777)
    site_file.write_text(toml({"node": {"directory": str(node), "cache_size": "1 GB"}}))
    data = place.write("f", 5 * MIB)
    if not owner_is_known:
        starter.command = ["sh", "-c", 'rm .job.ad .machine.ad; exec "$@"', "sh", *starter.command]
    starter.call(file_ad(place.url("f"), staging / "f")).succeeded()
    assert any(data in stored for stored in read_tree(node).values()) == owner_is_known


@pytest.mark.parametrize("scheme", ["file", "nraorsync"])
def test_a_pin_in_the_url_decides(starter, disk, scheme):
    right = md5(disk.write("f", 10))
    starter.machine["NRAO_TRANSFER_HOST"] = '"LOCAL"'
    url = f"{scheme}://{disk.path}/f"
    assert "pinned checksum" in starter.download(f"md5-{'0' * 32}+{url}").reason
    assert "32 hexadecimal digits" in starter.download(f"md5-abc+{url}").reason
    assert not (starter.sandbox / "f").exists()
    assert (
        "md5"
        in starter.download(f"MD5-{right.upper()}+{url}").succeeded().ads[0]["DeveloperData"]["Verified"]
    )
    starter.job["SluiceChecksums"] = f'"f=md5:{"0" * 32}"'
    assert "keep one" in starter.download(f"md5-{right}+{url}").reason


@pytest.mark.parametrize("is_right", [True, False])
def test_the_jobs_own_call_checks_its_pin_on_a_common_file(starter, disk, is_right):
    disk.write("own", 10)
    (starter.sandbox / "shared").write_bytes(b"mapped")
    starter.job["CommonInputFiles"] = f'"{disk.url("shared")}"'
    starter.job["SluiceChecksums"] = f'"shared=md5:{md5(b"mapped" if is_right else b"other")}"'
    call = starter.download(disk.url("own"))
    assert call.succeeded() if is_right else "common file shared" in call.reason


def test_an_input_may_not_take_the_name_of_a_common_file(starter, disk):
    starter.job |= {"CommonInputFiles": f'"{disk.url("a/f")}"', "TransferInput": f'"{disk.url("b/f")}"'}
    assert "would both become f" in starter.download(disk.url("b/f")).reason
