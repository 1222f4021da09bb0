from types import SimpleNamespace

import pytest

from sluice import Download, Options, load_settings, transfer
from sluice.config.schema import Limits
from sluice.workers import pool
from sluice.workers.bottleneck import TimeSpent
from tests.support.files import KIB, MIB


class BusyWorker:
    ready, dead, seconds = True, False, 0.0

    def __init__(self, *_):
        pass

    @property
    def time_spent(self):
        self.seconds += 1
        return TimeSpent(cpu=self.seconds, clock=self.seconds)

    def start(self, *_):
        pass

    def tick(self, elapsed):
        pass


def workers_after_a_busy_while(monkeypatch, seconds_left=100, **options):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(pool, "LocalWorker", BusyWorker)
    monkeypatch.setattr("sluice.workers.remote.RemoteWorker", BusyWorker)
    monkeypatch.setattr("time.monotonic", lambda: 0.0)
    workers = pool.WorkerPool(Limits(), Options(**options), SimpleNamespace(fileno=lambda: -1), 60)
    for second in range(1, 40):
        workers.tick(second, 1)
        workers.grow(["https"], seconds_left)
    return len(workers.usable)


@pytest.mark.parametrize(
    ("cpus", "memory", "expected"), [(1, 4096, 1), (3, 4096, 3), (64, 1024, 9), (64, 8192, 64), (64, 128, 1)]
)
def test_processes_never_outnumber_the_slots_cpus_or_its_memory(monkeypatch, cpus, memory, expected):
    assert workers_after_a_busy_while(monkeypatch, cpus=cpus, memory=memory * MIB) == expected


def test_a_batch_that_is_about_to_end_starts_no_process(monkeypatch):
    assert workers_after_a_busy_while(monkeypatch, seconds_left=0.2, cpus=4) == 1


async def test_a_worker_imports_nothing_from_the_sandbox(nginx, workdir, monkeypatch):
    for name in ("aiohttp", "uvloop", "pickle", "sitecustomize"):
        (workdir / f"{name}.py").write_text(f"open({str(workdir / 'imported')!r}, 'w')")
    monkeypatch.chdir(workdir)
    monkeypatch.setenv("PYTHONPATH", str(workdir))
    place = nginx.place()
    data = place.write("f", MIB)
    settings = load_settings({"limits": {"workers": 2, "piece_size": 64 * KIB}})
    (result,) = await transfer([Download(place.url("f"), "f")], settings)
    assert (result.error, result.retries) == (None, 0)
    assert (workdir / "f").read_bytes() == data
    assert not (workdir / "imported").exists()
