"""NRAO's submit file, unchanged, in a real pool."""

import pytest

from tests.pool.submitting import copy_example, give_key
from tests.support.files import MIB, read_tree, write_tree
from tests.support.plugin import toml
from tests.support.pool import COMPLETED, HELD, Pool

pytestmark = pytest.mark.pool
ADVERTISED = "STARTD_ATTRS = NRAO_TRANSFER_HOST\nNRAO_TRANSFER_HOST = "
MACHINES = {"mounted": f'{ADVERTISED}"LOCAL"', "named": f'{ADVERTISED}"127.0.0.1"', "plain": ""}


@pytest.fixture(scope="module")
def site(scratch, htcondor, sshd):
    ssh = {"ssh": {"port": sshd.port, "known_hosts": str(sshd.known_hosts)}}
    with Pool(scratch, htcondor, MACHINES, settings=toml(ssh)) as pool:
        pool.machines["plain"].write_settings(toml(ssh, {"nraorsync": {"default_host": "127.0.0.1"}}))
        give_key(pool, sshd)
        yield pool


def prepare(pool):
    directory = pool.new_directory()
    inputs = write_tree(directory / "input", {"big": 20 * MIB, "sub/small": 100})
    return directory, copy_example("nraorsync.sub", directory), inputs


@pytest.mark.parametrize("machine", MACHINES)
def test_the_output_comes_back(site, sshd, machine):
    directory, submit_file, inputs = prepare(site)
    logins = sshd.logins()
    cluster = site.submit(submit_file, f'requirements=Machine=="{machine}"')
    job = site.wait(cluster)
    assert (job["JobStatus"], job.get("ExitCode")) == (COMPLETED, 0), job.get("HoldReason")
    output = read_tree(directory / "output")
    assert output.pop("finished.txt") and output == inputs == read_tree(directory / "input")
    assert (directory / f"stdout.{cluster}.log").read_text() == "done\n"
    assert "software is in nrao_output_files" in (directory / f"stderr.{cluster}.log").read_text()
    assert not [*directory.glob("*condor_*"), *directory.glob(".*")]
    assert (sshd.logins() > logins) == (machine != "mounted")


def test_a_job_that_makes_none_of_its_outputs_is_held_and_its_work_saved(site):
    directory, submit_file, _ = prepare(site)
    (directory / "nraorsync.sh").write_text("#!/bin/sh\necho work > result\necho more > input/added\n")
    job = site.wait(site.submit(submit_file, 'requirements=Machine=="named"'))
    (rescue,) = directory.glob("sluice-rescue-*")
    assert read_tree(rescue) == {"result": b"work\n", "input/added": b"more\n"}
    assert job["JobStatus"] == HELD and str(rescue) in job["HoldReason"]


def test_a_job_with_no_standard_output_file_still_returns_its_output(site):
    directory, submit_file, inputs = prepare(site)
    lines = submit_file.read_text().splitlines(keepends=True)
    submit_file.write_text("".join(line for line in lines if not line.startswith(("output ", "error "))))
    job = site.wait(site.submit(submit_file, 'requirements=Machine=="mounted"'))
    assert job.get("HoldReason") is None
    assert read_tree(directory / "output").items() >= inputs.items()


def test_without_the_transform_the_job_is_held_before_it_runs(start_pool, sshd):
    pool = start_pool(machines={"mounted": MACHINES["mounted"]}, transforms=False)
    give_key(pool, sshd)
    directory, submit_file, inputs = prepare(pool)
    job = pool.wait(pool.submit(submit_file))
    assert (job["JobStatus"], job["NumJobStarts"]) == (HELD, 0)
    assert "transfer_output_files = ./_condor_stdout" in job["HoldReason"]

    submit_file.write_text(submit_file.read_text().replace("= _condor_stdout", "= ./_condor_stdout"))
    assert pool.wait(pool.submit(submit_file))["JobStatus"] == COMPLETED
    assert read_tree(directory / "output").items() >= inputs.items()
