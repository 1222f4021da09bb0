"""An upload that cannot work fails the download, before the job computes."""

import pytest

from tests.support.daemon import free_port
from tests.support.plugin import toml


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
