"""What the ads tell the engine."""

import pytest

from sluice_plugin.ads.input_file import FileAd
from sluice_plugin.context import Context
from sluice_plugin.job import Job
from sluice_plugin.sandbox import Sandbox
from sluice_plugin.uploads import plan_uploads
from tests.support.plugin import CAPTURES


@pytest.fixture
def context_with(tmp_path, monkeypatch):
    def load(lines=""):
        (tmp_path / "job").write_text((CAPTURES / "nrao-download.job.ad").read_text() + lines)
        monkeypatch.setenv("_CONDOR_JOB_AD", str(tmp_path / "job"))
        monkeypatch.setenv("_CONDOR_MACHINE_AD", str(CAPTURES / "machine.ad"))
        sandbox = Sandbox(str(tmp_path), ("in", "out"))
        return Context.load(sandbox, Job.of_call(sandbox))

    return load


def test_the_slot_bounds_the_engine(context_with):
    options = context_with().options()
    assert (options.cpus, options.memory) == (1, 128 << 20)


@pytest.mark.parametrize(("lines", "kept"), [("", False), ("SluiceKeepOutputs = True", True)])
def test_a_job_can_ask_that_its_outputs_be_kept(context_with, tmp_path, lines, kept):
    items = plan_uploads([FileAd("https://localhost/a", f"{tmp_path}/a")], context_with(lines))
    assert [request.keep for request in items.requests()] == [kept]


@pytest.mark.parametrize(("seconds", "timeout"), [(1, 60), (600, 600)])
def test_low_speed_time_can_only_lengthen_the_stall_timeout(context_with, seconds, timeout):
    assert context_with(f"LowSpeedTime = {seconds}").settings.retry.stall_timeout == timeout
