"""Real jobs, whose files Sluice moves."""

import hashlib

import pytest

from tests.pool.submitting import copy_example, give_key, write_job
from tests.support.daemon import wait_for
from tests.support.files import MIB
from tests.support.plugin import toml
from tests.support.pool import COMPLETED, HELD

pytestmark = pytest.mark.pool
KEYS = "$ENV(HOME)/.ssh/condor_transfer, $ENV(HOME)/.ssh/known_hosts"


@pytest.fixture(autouse=True)
def trusting_pool(pool, nginx, sshd):
    give_key(pool, sshd)
    for machine in pool.machines.values():
        machine.write_settings(toml(nginx.settings))


def submit_example(pool, name, **macros):
    return pool.submit(copy_example(name, pool.new_directory()), *(f"{key}={macros[key]}" for key in macros))


def test_a_job_with_https_and_sftp_inputs_returns_the_right_bytes_and_figures(pool, nginx, sshd):
    web, store = nginx.place("https"), sshd.place()
    joined = web.write("survey.dat", 40 * MIB) + store.write("calibration.dat", 20 * MIB)
    cluster = submit_example(pool, "https-and-sftp.sub", web=web.url(), store=store.url())
    job = pool.wait(cluster)
    assert (job["JobStatus"], job.get("ExitCode")) == (COMPLETED, 0), job.get("HoldReason")
    returned = store.read_tree(f"job-{cluster}")
    assert returned.keys() == {"results/joined.dat", "results/checksums.txt"}
    assert returned["results/joined.dat"] == joined
    assert all("sluice" in access.user_agent.lower() for access in nginx.requests(web))
    assert job["TransferInputStats"]["HTTPSSizeBytesTotal"] >= 40 * MIB

    query = ("condor_history", "-epochs", "-type", "input", cluster, "-af")
    figures = ("InputPluginResultList[0].DeveloperData." + name for name in ("BytesPerSecond", "Bottleneck"))
    rate, bottleneck = pool.run(*query, *figures).split()
    assert int(rate) > 0 and bottleneck in ("network", "disk", "cpu")


def test_a_missing_input_holds_the_job_with_the_file_and_the_cause(pool, nginx, sshd):
    web, store = nginx.place("https"), sshd.place()
    store.write("calibration.dat", 10)
    job = pool.wait(submit_example(pool, "https-and-sftp.sub", web=web.url(), store=store.url()))
    assert (job["JobStatus"], job["NumJobStarts"]) == (HELD, 0)
    assert "survey.dat" in job["HoldReason"] and "404" in job["HoldReason"]


def run_with_inputs(pool, script, *urls):
    directory = pool.new_directory()
    lines = f"transfer_input_files = {KEYS}, {', '.join(urls)}"
    return pool.wait(pool.submit(write_job(directory, script, lines))), directory


def test_inputs_that_htcondor_drops_arrive_all_the_same(pool, sshd):
    store = sshd.place()
    joined = b"".join(store.write_tree({"a/x": 10, "b/y": 20, "z": 30}).values())
    job, directory = run_with_inputs(pool, "cat x y z > joined", *map(store.url, ["a/", "z", "b/", "z"]))
    assert (job["JobStatus"], job.get("ExitCode")) == (COMPLETED, 0), job.get("HoldReason")
    assert (directory / "joined").read_bytes() == joined


def test_two_inputs_of_one_name_hold_the_job(pool, sshd):
    store = sshd.place()
    job, _ = run_with_inputs(pool, "true", *map(store.url, store.write_tree({"n1/obs": 1, "n2/obs": 2})))
    assert (job["JobStatus"], job["NumJobStarts"]) == (HELD, 0)
    assert "n1/obs" in job["HoldReason"] and "n2/obs would both become obs" in job["HoldReason"]


def test_the_hold_reason_names_the_input_that_failed_and_not_one_that_was_stopped(pool, sshd):
    store = sshd.place()
    store.write_tree({"a-large": 100 * MIB, "z-large": 100 * MIB})
    job, _ = run_with_inputs(pool, "true", *map(store.url, ["a-large", "missing", "z-large"]))
    assert "missing" in job["HoldReason"] and "-large" not in job["HoldReason"]


@pytest.mark.parametrize("kept", ["on the access point", "at a URL"])
def test_a_checkpoints_file_replaces_the_input_of_its_name(pool, sshd, kept):
    store, directory = sshd.place(), pool.new_directory()
    store.write("state", b"start\n")
    # After its checkpoint the job goes on in the same sandbox, and waits there to be evicted.
    script = f"""if [ -e saved ]; then touch {directory}/waiting; exec sleep 600; fi
        if grep -q start state; then echo half > state; touch saved; exit 85; fi
        cp state result"""
    lines = f"""transfer_input_files = {KEYS}, {store.url("state")}
        checkpoint_exit_code = 85
        transfer_checkpoint_files = state
        transfer_output_files = result
        {f"checkpoint_destination = {store.url('checkpoints')}" if kept == "at a URL" else ""}"""
    cluster = pool.submit(write_job(directory, script, lines))
    wait_for((directory / "waiting").exists, "a checkpoint", 120, 0.2)
    pool.run("condor_vacate_job", cluster)
    job = pool.wait(cluster)
    assert (job["JobStatus"], job.get("ExitCode")) == (COMPLETED, 0), job.get("HoldReason")
    assert (directory / "result").read_text() == "half\n"


def test_a_pinned_checksum_decides_whether_the_job_runs(pool, nginx):
    web, dav = nginx.place("https"), nginx.place("davs")
    right = hashlib.sha256(web.write("survey.dat", 1000)).hexdigest()
    good, bad = (
        submit_example(pool, "pinned-checksum.sub", web=web.url(), dav=dav.url(), sha256=digest)
        for digest in (right, "0" * 64)
    )
    assert "sha256" in pool.wait(bad)["HoldReason"]
    assert pool.wait(good).get("HoldReason") is None
    assert dav.read_tree() == {"survey.sha256": f"{right}  survey.dat\n".encode()}


def test_odd_names_go_up_exactly_and_nothing_of_ours_goes_with_them(pool, sshd):
    store = sshd.place("rsyncssh")
    store.write("input/a", 10)
    lines = f"""transfer_input_files = {KEYS}, {store.url("input")}
        output_destination = {store.url("out")}"""
    names = ["q?q.txt", "p%20c.txt", "é #;.txt", 'a"b\\c']
    script = "\n".join(f"echo x > '{name}'" for name in names)
    assert pool.wait(pool.submit(write_job(pool.new_directory(), script, lines))).get("HoldReason") is None
    assert store.read_tree("out") == dict.fromkeys(names, b"x\n")


def test_a_failed_upload_holds_the_job_with_the_cause(pool, nginx):
    lines = f"output_destination = {nginx.place('https', 'readonly').url()}"
    job = pool.wait(pool.submit(write_job(pool.new_directory(), "echo x > result", lines)))
    assert "result" in job["HoldReason"] and "405" in job["HoldReason"]


def test_a_refused_key_holds_even_a_job_with_no_url_input_before_it_runs(pool, sshd):
    give_key(pool, sshd, sshd.refused_key)
    lines = f"""transfer_input_files = {KEYS}
        output_destination = {sshd.place().url()}"""
    job = pool.wait(pool.submit(write_job(pool.new_directory(), "echo x > result", lines)))
    assert "output could not be returned" in job["HoldReason"]
    assert job["NumJobStarts"] == 0


def test_nodelocal_is_refused_before_a_job_runs_as_nobody(pool):
    lines = "output_destination = nodelocal://stage\nrun_as_owner = False"
    job = pool.wait(pool.submit(write_job(pool.new_directory(), "echo x > result", lines)))
    assert "under one account" in job["HoldReason"]
    assert job["NumJobStarts"] == 0
