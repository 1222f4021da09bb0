"""Jobs that start together against one server, and how they fared."""

import asyncio
import random
from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.simulation.clock import FakeClockLoop
from benchmarks.simulation.job import Job
from benchmarks.simulation.server import Server, Site
from sluice.config.schema import Settings
from sluice.workers.worker import TICK


@dataclass(frozen=True)
class Crowd:
    site: Site
    jobs: int
    size: int  # of each job's one file
    scheme: str = "https"
    spread: float = 1.0  # seconds over which they start
    tick: float = TICK

    @property
    def ideal_seconds(self) -> float:
        return self.jobs * self.size / self.site.rate


@dataclass(frozen=True)
class Outcome:
    seconds: float  # until the slowest job had ended
    link_use: float
    failures: list[str]
    notes: list[str]  # of jobs that did without a feature
    connections: float  # for each job
    refusals: float  # for each job
    peak_connections: int


Watcher = Callable[[float, Server], None]


def simulate(crowd: Crowd, seed: int, watch: Watcher = lambda now, server: None) -> Outcome:
    """`watch` is called at every tick."""
    random.seed(seed)  # the engine's jitter draws from it too
    return asyncio.run(_run(crowd, watch), debug=False, loop_factory=FakeClockLoop)


async def _run(crowd: Crowd, watch: Watcher) -> Outcome:
    server, settings = Server(crowd.site), Settings()
    jobs = [Job(server, crowd.scheme, crowd.size, settings) for _ in range(crowd.jobs)]
    running: dict[Job, None] = {}

    async def run(job: Job) -> None:
        await asyncio.sleep(random.uniform(0, crowd.spread))
        running[job] = None
        await job.download()
        del running[job]

    everyone = asyncio.gather(*map(run, jobs))
    while not everyone.done():
        await asyncio.sleep(crowd.tick)
        now = asyncio.get_running_loop().time()
        server.flow(crowd.tick)
        is_second = now % 1 < crowd.tick  # a job that only waits needs few ticks
        for job in running:
            streams = job.host.streams
            if (
                streams.leases
                or (streams.waiting and streams.paused_until <= now)
                or (is_second and streams.all)
            ):
                job.host.tick(allowed=128, unseen_files=0, saturated=False)
        watch(now, server)
    everyone.result()
    seconds = max(job.ended for job in jobs)
    return Outcome(
        seconds,
        server.carried / (crowd.site.rate * seconds),
        [str(job.result.error) for job in jobs if job.result.error],
        [note for job in jobs for note in job.result.notes],
        server.opened / crowd.jobs,
        server.refusals / crowd.jobs,
        server.peak,
    )
