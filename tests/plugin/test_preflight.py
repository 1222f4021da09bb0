"""An upload that cannot work fails the download, before the job computes."""

import os

import pytest

from tests.support.account import hand_over, new_directory
from tests.support.daemon import free_port
from tests.support.files import write_tree
from tests.support.place import Place
from tests.support.plugin import file_ad, toml
from tests.support.sshd import QuirkySshd


@pytest.fixture
def fetch(starter, disk):
    disk.write("input", 10)
    return lambda: starter.download(disk.url("input"))


@pytest.fixture(params=["OutputDestination", "TransferOutputRemaps"])
def send_output_to(request, starter):
    spelling = '"{}"' if request.param == "OutputDestination" else '"log=log.txt; result = {}/result"'
    return lambda url: starter.job.update({request.param: spelling.format(url)})


def test_an_ssh_destination_is_tried_and_left_untouched(starter, start_sshd, fetch, send_output_to):
    sshd = start_sshd()
    place = sshd.place()
    starter.bring_key(sshd)
    send_output_to(place.url("not/made/yet"))
    assert fetch().succeeded().ads[0]["TransferFileBytes"] == 10
    assert (sshd.logins(), list(place.path.iterdir())) == (1, [])


def test_a_refused_key_is_found(starter, sshd, fetch, send_output_to):
    starter.bring_key(sshd, sshd.refused_key)
    send_output_to(sshd.place().url())
    assert "output could not be returned" in fetch().reason


def test_an_unknown_host_key_is_found(starter, sshd, fetch, send_output_to):
    starter.bring_key(sshd)
    (starter.sandbox / "known_hosts").unlink()
    send_output_to(sshd.place("rsyncssh").url())
    assert "SHA256:" in fetch().reason


def test_a_destination_that_is_away_for_now_holds_no_job(starter, sshd, fetch):
    starter.bring_key(sshd)
    starter.job["OutputDestination"] = f'"sftp://alice@127.0.0.1:{free_port()}/out"'
    fetch().succeeded()


def test_a_destination_left_to_another_plugin_is_not_tried(starter, sshd, fetch, site_file):
    site_file.write_text(toml({"plugin": {"schemes": ["file"]}}))
    starter.job["OutputDestination"] = f'"{sshd.place().url()}"'
    fetch().succeeded()


def test_a_misspelt_flag_fails_the_download_but_not_the_upload(starter, disk, fetch):
    starter.job["SluiceKeepOutputs"] = '"yes"'
    assert "SluiceKeepOutputs in the job ad must be True or False" in fetch().reason
    (starter.sandbox / "result").touch()
    starter.upload(disk.url(), "result").succeeded()


def test_two_remaps_to_one_url_are_found(starter, disk, fetch):
    starter.job["TransferOutputRemaps"] = f'"a={disk.url("x")};b={disk.url("x")}"'
    assert "sends both a and b" in fetch().reason


def test_nodelocal_is_refused_under_a_shared_account(starter, fetch, send_output_to, site_file, workdir):
    send_output_to("nodelocal://stage")
    assert "no node.directory" in fetch().reason
    site_file.write_text(toml({"node": {"directory": str(workdir)}}))
    fetch().succeeded()
    starter.job["Owner"] = '"someone-else"'
    assert "under one account" in fetch().reason


def test_the_check_only_input_brings_nothing(starter, sshd):
    starter.bring_key(sshd)
    starter.job["OutputDestination"] = f'"{sshd.place().url()}"'
    starter.download("sftp:///.sluice-check").succeeded()
    assert not (starter.sandbox / ".sluice-check").exists()
    starter.bring_key(sshd, sshd.refused_key)
    assert "output could not be returned" in starter.download("sftp:///.sluice-check").reason


@pytest.fixture(params=["sftp", "rsyncssh", "dav", "file"])
def destination(request, starter, sshd, nginx, disk):
    starter.bring_key(sshd)
    if request.param == "file":
        (disk.path / "out").mkdir()
        return Place(hand_over(disk.path / "out"), disk.url("out"))
    return (nginx if request.param == "dav" else sshd).place(request.param)


@pytest.mark.parametrize("below", ["", "not/made/yet"])
def test_the_check_proves_that_the_destination_can_be_written(destination, fetch, send_output_to, below):
    send_output_to(destination.url(below))
    fetch().succeeded()
    assert not os.listdir(destination.path)
    destination.path.chmod(0o555)
    assert "output could not be returned: cannot write to" in fetch().reason


@pytest.mark.parametrize(("area", "writable"), [("readonly", False), ("token", False), ("putonly", True)])
def test_webdav_that_removes_nothing_is_tried_without_a_body(nginx, fetch, send_output_to, area, writable):
    place = nginx.place("dav", area)
    send_output_to(place.url())
    assert (fetch().status == 0, os.listdir(place.path)) == (writable, [])


@pytest.mark.parametrize(("options", "writable"), [("-R", False), ("-P rename,posix-rename,remove", True)])
def test_sftp_that_removes_nothing_is_left_nothing(
    starter, start_sshd, fetch, send_output_to, options, writable
):
    sshd = start_sshd(sftp_options=options)
    place = sshd.place()
    starter.bring_key(sshd)
    send_output_to(place.url())
    assert (fetch().status == 0, os.listdir(place.path)) == (writable, [])


def test_what_the_plain_upload_would_get_past_holds_no_job(starter, scratch, fetch):
    with QuirkySshd(new_directory(scratch)) as sshd:
        place = sshd.place()
        starter.bring_key(sshd)
        starter.job["TransferOutputRemaps"] = f'"result={place.url("result")}"'
        sshd.behave(no_dot_files=3)
        fetch().succeeded()
        place.write("result", b"old")
        place.path.chmod(0o555)
        fetch().succeeded()
    assert place.read_tree() == {"result": b"old"}


def test_a_file_that_is_remapped_to_a_directory_goes_into_it(starter, destination, fetch):
    starter.job["TransferOutputRemaps"] = f'"a b={destination.url()}/;c={destination.url()}/"'
    fetch().succeeded()
    files = write_tree(starter.sandbox, {"a b": 10, "c": 10})
    ads = "".join(file_ad(f"{destination.url()}/", starter.sandbox / name) for name in files)
    starter.call(ads, "-upload").succeeded()
    assert destination.read_tree() == files
