"""Files that HTCondor fetches once for a machine, in a call that is given no job ad."""

import hashlib

import pytest

from tests.pool.submitting import KEYS, succeeded, trust, write_job
from tests.support.files import MIB, read_tree
from tests.support.pool import HELD, only_on

pytestmark = [pytest.mark.pool, only_on(25)]
SMALL = 'request_disk = 50 MB\nrequest_memory = 128\nrequirements = Machine == "ep1"\n'


@pytest.fixture(autouse=True)
def trusting_pool(pool, nginx, sshd):
    trust(pool, nginx, sshd, {"node": {"cache_size": "1 GB"}})


def submit(pool, script, lines, queue=""):
    directory = pool.new_directory()
    submit_file = write_job(directory, script, SMALL + lines)
    submit_file.write_text(submit_file.read_text().replace("queue\n", f"queue {queue}\n"))
    return pool.submit(submit_file), directory


def shared(job):
    """Otherwise the common call has failed, and HTCondor has fetched the files for this job."""
    assert succeeded(job)["RequestedCatalogs"] and not job.get("CommonTransferFailed")


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def test_https_and_ssh_are_fetched_once_with_the_key_that_is_listed_with_them(pool, nginx, sshd):
    web, store, mover, out = nginx.place("https"), sshd.place(), sshd.place("rsyncssh"), sshd.place()
    parts = [web.write("a", 1000), store.write("b", 10 * MIB), mover.write("tree/c", 10)]
    (pool.home / ".ssh/id_ed25519").write_bytes((pool.home / ".ssh/condor_transfer").read_bytes())
    keys = KEYS.replace("condor_transfer", "id_ed25519")
    pinned = f"sha256-{sha256(parts[1])}+{store.url('b')}"
    lines = f"""transfer_common_input = {keys}, {web.url("a")}, {pinned}, {mover.url("tree/")}
        +SluiceChecksums = "a=sha256:{sha256(parts[0])}"
        transfer_output_files = joined, id_ed25519
        output_destination = {out.url()}/$(ProcId)"""
    cluster, _ = submit(
        pool, "test ! -e .sluice-downloads; test $(stat -c %h b) != 1; cat a b c > joined", lines, 2
    )
    for process in range(2):
        shared(pool.wait(f"{cluster}.{process}"))
    assert out.read_tree() == {f"{process}/joined": b"".join(parts) for process in range(2)}
    assert len(nginx.requests(web)) == 1


def test_a_container_image_is_fetched_and_its_pin_decides(pool, nginx):
    web = nginx.place("https")
    image = web.write("image.sif", 1000)

    def with_pin(pin):
        # The machines have no container runtime, so the job asks for none, and only looks at its image.
        lines = f"""container_image = sha256-{pin}+{web.url("image.sif")}
            container_is_common = true
            +WantContainer = false
            +WantSIF = false
            +Requirements = true"""
        return submit(pool, "cp image.sif copy", lines)

    good, bad = with_pin(sha256(image)), with_pin("0" * 64)
    shared(pool.wait(good[0]))
    assert (good[1] / "copy").read_bytes() == image
    job = pool.wait(bad[0])
    assert (job["JobStatus"], job["NumJobStarts"]) == (HELD, 0) and "pinned checksum" in job["HoldReason"]


def test_where_the_common_call_has_no_key_each_job_fetches_with_its_own(pool, sshd):
    store = sshd.place()
    data = store.write("a", 1000)
    lines = f"transfer_common_input = sha256-{sha256(data)}+{store.url('a')}\ntransfer_input_files = {KEYS}"
    cluster, directory = submit(pool, "cp a copy", lines)
    assert succeeded(pool.wait(cluster))["CommonTransferFailed"]
    assert (directory / "copy").read_bytes() == data


def test_each_job_has_its_own_pin_checked(pool, nginx):
    web = nginx.place()
    right = sha256(web.write("a", 1000))
    lines = f'transfer_common_input = {web.url("a")}\n+SluiceChecksums = "a=sha256:$(pin)"'
    cluster, _ = submit(pool, "true", lines, f"pin in {right}, {'0' * 64}")
    shared(pool.wait(f"{cluster}.0"))
    job = pool.wait(f"{cluster}.1")
    assert (job["JobStatus"], job["NumJobStarts"]) == (HELD, 0) and "pinned checksum" in job["HoldReason"]


def test_the_cache_is_filled_only_under_the_owners_own_account(pool, nginx):
    web = nginx.place()
    node = pool.machines["ep1"].node_directory
    for name, as_owner in (("nobodys", False), ("owners", True)):
        data = web.write(name, 5 * MIB)
        lines = f"transfer_common_input = {web.url(name)}\nrun_as_owner = {as_owner}"
        shared(pool.wait(submit(pool, "true", lines)[0]))
        assert any(data in stored for stored in read_tree(node).values()) == as_owner
