"""Whatever goes wrong, HTCondor gets complete ads, a one-line cause and status 1."""

import signal
import socket
import subprocess
import sys

import pytest

from tests.support.daemon import free_port
from tests.support.plugin import file_ad, toml


def error_data(call):
    (data,) = call.ads[-1]["TransferErrorData"]
    assert data["ErrorString"] == call.reason.removesuffix(" [temporary failure]")
    assert type(data["ErrorCode"]) is type(data["Retryable"]) is int
    assert call.reason.isprintable()
    return data


@pytest.fixture
def silent_server():
    """Takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        yield listener


def test_a_missing_file_is_named_in_every_failed_ad_and_harms_nothing(starter, nginx, silent_server):
    (starter.sandbox / "absent").write_text("already here")
    call = starter.download(
        nginx.place().url("absent"), f"http://127.0.0.1:{silent_server.getsockname()[1]}/slow"
    )
    assert [ad["TransferSuccess"] for ad in call.ads] == [False, False]
    assert call.ads[-1]["TransferUrl"].endswith("/absent") and "stopped" not in call.reason
    (stopped,) = call.ads[0]["TransferErrorData"]
    assert (stopped["ErrorType"], stopped["Retryable"]) == ("Transfer", 0) and stopped["ErrorCode"] != 404
    assert stopped["ErrorString"].endswith(call.reason)
    data = error_data(call)
    assert (data["ErrorType"], data["ErrorCode"], data["Retryable"]) == ("Specification", 404, -1)
    assert "127.0.0.1" in data["FailedServer"]
    assert (starter.sandbox / "absent").read_text() == "already here"


def test_a_dead_server_may_be_tried_again(starter, site_file):
    site_file.write_text(toml({"retry": {"attempts": 1}}))
    data = error_data(starter.download(f"http://127.0.0.1:{free_port()}/file"))
    assert (data["ErrorType"], data["Retryable"]) == ("Contact", 0)


def test_a_refused_key_is_an_authentication_failure(starter, sshd):
    starter.bring_key(sshd, sshd.refused_key)
    data = error_data(starter.download(sshd.place().url("file")))
    assert (data["ErrorType"], data["FailureType"], data["Retryable"]) == (
        "Authorization",
        "Authentication",
        -1,
    )
    assert data["ShouldRefresh"] is False


@pytest.mark.parametrize(("url", "cause"), [("gopher://127.0.0.1/a", "gopher"), ("no\nurl", r"no\nurl")])
def test_a_url_that_cannot_be_used_is_a_parameter_error(starter, url, cause):
    call = starter.download(url)
    assert cause in call.reason
    data = error_data(call)
    assert (data["ErrorType"], data["PluginLaunched"]) == ("Parameter", True)


def test_a_bad_setting_fails_every_ad(starter, disk):
    (starter.sandbox / "sluice.toml").write_text('[limits]\nbandwith = "1 MB/s"\n')
    call = starter.download(disk.url("a"), disk.url("b"))
    assert [ad["TransferUrl"] for ad in call.ads] == [disk.url("a"), disk.url("b")]
    assert "sluice.toml" in call.reason and "bandwidth" in call.reason


def test_a_broken_input_file_still_gets_a_result_and_nothing_moves(starter, disk):
    disk.write("a", 10)
    call = starter.call(file_ad(disk.url("a"), starter.sandbox / "a") + '[ Url = "fi')
    assert "cut short" in error_data(call)["ErrorString"]
    assert not (starter.sandbox / "a").exists()


def test_results_hold_no_password_or_signature(starter, nginx):
    url = nginx.place().url("absent").replace("://", "://alice:5ecret@") + "?X-Amz-Signature=5ecret/absent"
    call = starter.download(url)
    assert "404" in call.reason
    assert "5ecret" not in starter.outfile.read_text() + call.output


def test_results_hold_no_fragment_though_htcondor_names_the_file_after_it(starter, nginx):
    call = starter.download(nginx.place().url("absent") + "#access_token=5ecret")
    assert "404" in call.reason
    assert "5ecret" not in starter.outfile.read_text() + call.output


def test_sigterm_still_writes_the_results(starter, silent_server):
    url = f"http://127.0.0.1:{silent_server.getsockname()[1]}/file"
    plugin = starter.start(file_ad(url, starter.sandbox / "file"))
    with silent_server.accept()[0]:
        plugin.send_signal(signal.SIGTERM)
        call = starter.finish(plugin)
    assert (call.ads[0]["TransferUrl"], error_data(call)["ErrorType"]) == (url, "Transfer")


def test_only_a_call_with_no_permanent_failure_is_marked_temporary(starter, site_file, disk):
    site_file.write_text(toml({"retry": {"attempts": 1, "upload_patience": "0 s"}}))
    (starter.sandbox / "made").touch()
    dead = file_ad(f"http://127.0.0.1:{free_port()}/made", starter.sandbox / "made")
    assert starter.call(dead, "-upload").reason.endswith(" [temporary failure]")
    call = starter.call(file_ad(disk.url("absent"), starter.sandbox / "absent") + dead, "-upload")
    assert call.status == 1 and "temporary" not in starter.outfile.read_text()
    assert [ad["TransferErrorData"][0]["Retryable"] for ad in call.ads] == [-1, 0]


def test_a_crash_still_writes_an_ad_for_each_file_and_leaks_nothing(starter, disk):
    code = """import sluice, sluice_plugin.main
sluice.transfer_many = lambda *_, **__: {}["5ecret"]
sluice_plugin.main.main()"""
    starter.command = [sys.executable, "-c", code]
    call = starter.download(disk.url("a"), disk.url("b"))
    assert len(call.ads) == 2
    assert "KeyError" in call.reason and "5ecret" not in call.reason


def test_with_no_room_for_all_results_the_cause_is_still_written(starter, disk):
    starter.command = ["prlimit", "--fsize=19264", *starter.command]
    names = disk.write_tree({f"file{n}": 1 for n in range(100)})
    call = starter.download(*map(disk.url, names))
    assert len(call.ads) == 1
    assert error_data(call)["FailureType"] == "NoSpace"


@pytest.mark.parametrize("about_a_file", [True, False])
def test_results_that_cannot_be_written_fail_the_call_with_one_cause(starter, disk, about_a_file):
    disk.write("a", 10)
    starter.infile.write_text(file_ad(disk.url("a"), "a") if about_a_file else '[ Protocol = "file" ]')
    command = [*starter.command, "-infile", starter.infile, "-outfile", "absent/out"]
    done = subprocess.run(command, cwd=starter.sandbox, capture_output=True, text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "cannot write the results: local path absent/out" in done.stderr


def test_the_result_file_is_made_where_htcondor_has_not(starter):
    command = [*starter.command, "-outfile", "out", "-infile", "absent"]
    assert subprocess.run(command, cwd=starter.sandbox, capture_output=True).returncode == 1
    assert "input file absent: No such file" in (starter.sandbox / "out").read_text()
