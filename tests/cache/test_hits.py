import hashlib
import os
import shutil

import pytest

from tests.cache.machine import wait_until
from tests.support.disks import cached_share, need_direct_writes
from tests.support.files import KIB, MIB, read_tree, replace_with_twin, write_aged
from tests.support.outcomes import is_a_sample
from tests.support.plugin import file_ad


def pinning(job, data):
    job.job["SluiceChecksums"] = f'"data=sha256:{hashlib.sha256(data).hexdigest()}"'
    return job


@pytest.mark.parametrize("scheme", ["http", "davs", "sftp", "rsyncssh"])
def test_a_second_job_moves_only_a_sample(machine, nginx, sshd, scheme):
    place = (sshd if scheme in ("sftp", "rsyncssh") else nginx).place(scheme)
    files = place.write_tree({"least": 128 * KIB, "medium": MIB + 1, "large": 21 * MIB + 7})
    total = sum(map(len, files.values()))

    miss, hit = (machine.job().fetch(*map(place.url, files)) for _ in range(2))

    assert (miss.hits, miss.saved, miss.notes) == (0, 0, "")
    assert (hit.hits, hit.saved, hit.verified) == (3, total, "size,version")
    assert is_a_sample(hit.moved, total)
    assert {name: hit.read(name) for name in files} == {name: miss.read(name) for name in files} == files


@pytest.mark.parametrize("scheme", ["dav", "sftp", "rsyncssh"])
def test_the_files_of_a_tree_are_cached_from_128_kib_up(machine, nginx, sshd, scheme):
    place = (nginx if scheme == "dav" else sshd).place(scheme)
    place.write_tree({"tree/a/large": 5 * MIB, "tree/least": 128 * KIB, "tree/small": 128 * KIB - 1})

    _, second = (machine.job().fetch(place.url("tree")) for _ in range(2))

    assert read_tree(second.sandbox / "tree") == place.read_tree("tree")
    assert (second.hits, machine.names()) == (2, ["large", "least"])


@pytest.mark.parametrize("scheme", ["http", "sftp", "rsyncssh"])
@pytest.mark.parametrize("alike", [0, MIB // 4], ids=["all other bytes", "the same ends"])
def test_another_file_of_the_same_size_and_second_is_no_hit(machine, nginx, sshd, scheme, alike):
    place, size = (nginx if scheme == "http" else sshd).place(scheme), 40 * MIB
    old = place.write("data", size)
    machine.job().fetch(place.url("data"))
    new = old[:alike] + old[alike : size - alike][::-1] + old[size - alike :]
    replace_with_twin(place.path / "data", new)

    second, third = (machine.job().fetch(place.url("data")) for _ in range(2))

    assert (second.hits, third.hits, "stale" in second.notes) == (0, 1, True)
    assert second.read() == third.read() == new


def test_a_size_and_second_with_no_ranges_to_compare_are_not_cached(machine, start_nginx):
    place = start_nginx(server_lines="max_ranges 0;").place()
    place.write("data", MIB)

    machine.job().fetch(place.url("data"))

    assert not machine.entries()


def test_a_miss_makes_no_more_requests_than_a_plain_download(machine, nginx):
    counts = []
    for cap in (None, 256 * MIB):
        machine.configure(cap)
        place = nginx.place()
        machine.job().fetch(*map(place.url, place.write_tree({"small": KIB, "medium": 200 * KIB})))
        counts.append(len(nginx.requests(place)))

    assert counts[0] == counts[1]
    assert machine.names() == ["medium"]


def test_a_hit_has_the_mode_and_time_that_the_source_has_now(machine, sshd):
    place = sshd.place()
    place.write("data", MIB)
    machine.job().fetch(place.url("data"))
    (place.path / "data").chmod(0o750)

    job = machine.job().fetch(place.url("data"))

    status = (job.sandbox / "data").stat()
    assert (job.hits, status.st_mode & 0o777) == (1, 0o750)
    assert status.st_mtime == int((place.path / "data").stat().st_mtime)


@pytest.mark.parametrize("scheme", ["http", "sftp"])
@pytest.mark.parametrize("lose", [os.unlink, lambda path: path.chmod(0)], ids=["removed", "unreadable"])
def test_a_source_that_can_no_longer_be_read_is_not_served(machine, nginx, sshd, scheme, lose):
    place = (nginx if scheme == "http" else sshd).place()
    place.write("data", MIB)
    machine.job().fetch(place.url("data"))
    lose(place.path / "data")

    job = machine.job()

    assert "data" in job.download(place.url("data")).reason
    assert not (job.sandbox / "data").exists()


def test_a_file_that_became_a_directory_is_fetched_as_one(machine, sshd):
    place = sshd.place()
    place.write("data", MIB)
    machine.job().fetch(place.url("data"))
    (place.path / "data").unlink()
    inner = place.write("data/inner", 10)

    assert machine.job().fetch(place.url("data")).read("data/inner") == inner


def test_a_file_that_is_too_young_to_prove_is_not_cached(machine, place):
    write_aged(place.path / "data", 200 * KIB, age=-3600)

    machine.job().fetch(place.url("data"))

    assert not machine.entries()


def test_without_a_validator_only_a_pinned_checksum_is_proof(machine, start_nginx):
    place = start_nginx(server_lines='etag off; add_header Last-Modified "";').place()
    data = place.write("data", 5 * MIB)

    machine.job().fetch(place.url("data"))
    assert not machine.entries()

    pinned = [pinning(machine.job(), data).fetch(place.url("data")) for _ in range(2)]
    assert [(job.hits, job.verified, job.read()) for job in pinned] == [
        (n, "size,sha256", data) for n in (0, 1)
    ]
    assert machine.job().fetch(place.url("data")).hits == 0


def test_a_wrong_pinned_checksum_fails_on_a_hit_and_spares_the_entry(machine, place):
    place.write("data", 5 * MIB)
    machine.job().fetch(place.url("data"))

    job = pinning(machine.job(), b"other")

    assert "pinned checksum" in job.download(place.url("data")).reason
    assert not (job.sandbox / "data").exists()
    assert machine.job().fetch(place.url("data")).hits == 1


def test_a_pinned_checksum_corrects_an_entry_whose_source_changed_unseen(machine, place):
    old = place.write("data", 5 * MIB)
    machine.job().fetch(place.url("data"))
    before = (place.path / "data").stat()
    new = place.write("data", old[::-1])
    os.utime(place.path / "data", ns=(before.st_atime_ns, before.st_mtime_ns))

    assert pinning(machine.job(), new).fetch(place.url("data")).read() == new
    later = machine.job().fetch(place.url("data"))
    assert (later.hits, later.read()) == (1, new)


def test_urls_that_differ_only_in_signature_share_an_entry_that_holds_no_secret(machine, place):
    place.write("data", MIB)

    queries = ("v=1&X-Amz-Signature=5ecre7", "v=1&X-Amz-Signature=other", "v=2&X-Amz-Signature=other")
    hits = [machine.job().fetch(f"{place.url('data')}?{query}").hits for query in queries]

    assert hits == [0, 1, 0]
    assert not any(b"5ecre7" in entry.read_bytes() for entry in machine.entries())


def test_a_shared_account_neither_reads_nor_fills_the_cache(machine, place):
    place.write_tree({"data": MIB, "other": MIB})
    machine.job().fetch(place.url("data"))
    job = machine.job()
    job.job["Owner"] = '"someone-else"'

    assert job.fetch(place.url("data"), place.url("other")).hits == 0
    assert machine.names() == ["data"]


def test_local_files_are_not_cached(machine, workdir):
    data = write_aged(workdir / "data", MIB)

    assert machine.job().fetch(f"file://{workdir}/data").read() == data
    assert not machine.entries()


@pytest.mark.parametrize("scheme", ["https", "dav", "sftp", "rsyncssh"])
def test_a_kept_upload_is_a_hit_for_the_next_job(machine, nginx, sshd, scheme):
    place = (sshd if scheme in ("sftp", "rsyncssh") else nginx).place(scheme)
    data = os.urandom(5 * MIB + 1)

    assert machine.job().send(place.url(), "data", data).notes == ""

    job = machine.job().fetch(place.url("data"))
    assert (job.hits, job.read()) == (1, data) and is_a_sample(job.moved, len(data))


def test_an_upload_is_kept_only_on_request(machine, place):
    machine.job().send(place.url(), "data", bytes(MIB), keep=False)

    assert not machine.entries()


def test_an_upload_that_another_writer_replaces_within_the_second_is_not_kept(machine, place):
    job, stored = machine.job(), place.path / "data"
    (job.sandbox / "data").write_bytes(bytes(MIB))
    job.job["SluiceKeepOutputs"] = "true"
    theirs = place.write("theirs", MIB)
    process = job.start(file_ad(place.url("data"), job.sandbox / "data"), "-upload")
    wait_until(stored.exists)
    shutil.copystat(stored, place.path / "theirs")
    (place.path / "theirs").replace(stored)  # in one step, or the upload's own check could find it short

    job.finish(process).succeeded()

    assert machine.job().fetch(place.url("data")).read() == theirs


def test_an_upload_that_cannot_be_read_back_succeeds_with_a_note(machine, start_nginx):
    rules = "location ~ /open/ { dav_methods PUT; limit_except PUT { deny all; } }"
    place = start_nginx(server_lines=rules).place()

    job = machine.job().send(place.url(), "data", bytes(MIB))

    assert "not kept" in job.notes and "403" in job.notes
    assert place.read_tree() == {"data": bytes(MIB)} and not machine.entries()


@pytest.mark.parametrize("scheme", ["rsyncssh", "nraorsync"])
def test_files_that_rsync_would_carry_in_bulk_go_through_the_cache(machine, sshd, scheme):
    place = sshd.place("rsyncssh")
    place.write_tree({f"tree/{n}": 128 * KIB if n % 2 else 100 for n in range(420)})
    url = place.url("tree") if scheme == "rsyncssh" else f"nraorsync://{place.path}/tree"
    first, second = machine.job(), machine.job()

    for job in (first, second):
        job.machine["NRAO_TRANSFER_HOST"] = f'"127.0.0.1:{sshd.port}"'
        job.fetch(url)

    assert read_tree(second.sandbox / "tree") == place.read_tree("tree")
    assert second.hits == 210


def test_an_upload_that_rsync_patches_is_kept(machine, sshd):
    place = sshd.place("rsyncssh")
    data = place.write("data", 5 * MIB) + b"more"

    assert machine.job().send(place.url(), "data", data).moved < MIB

    job = machine.job().fetch(place.url("data"))
    assert (job.hits, job.read()) == (1, data)


def test_a_file_larger_than_the_slot_goes_in_and_out_past_the_page_cache(machine, place):
    content = place.write("data", 37 * MIB + 5)
    jobs = [machine.job(), machine.job()]
    need_direct_writes(jobs[0].sandbox)
    for job in jobs:
        job.machine["Memory"] = "32"
        job.fetch(place.url("data"))

    assert [job.hits for job in jobs] == [0, 1]
    assert all(cached_share(job.sandbox / "data") < 0.5 for job in jobs)
    assert all(job.read() == content for job in jobs)
