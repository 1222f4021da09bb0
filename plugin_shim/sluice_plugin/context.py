"""The settings and options that the job, the slot and the sandbox call for."""

import math
import os
import signal
from dataclasses import dataclass
from functools import cached_property

from sluice import Options, Settings, load_settings
from sluice.config import Named
from sluice.schemes import PLUGIN_SCHEMES
from sluice_plugin.job import Job, scheme_of
from sluice_plugin.sandbox import DOWNLOAD_RECORD, KNOWN_HOSTS, NRAO_KEY, SETTINGS, USUAL_KEYS, Sandbox

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


@dataclass(frozen=True)
class Context:
    job: Job
    sandbox: Sandbox
    settings: Settings

    @classmethod
    def load(cls, sandbox: Sandbox) -> Context:
        job = Job.from_environment()
        return cls(job, sandbox, load_settings(*_curl_settings(job), *sandbox.existing(SETTINGS)))

    @cached_property
    def withheld(self) -> frozenset[str]:
        """What never goes up. A usual key that the job itself made is its output."""
        brought = [name for name in USUAL_KEYS if name in self.job.input_names]
        return self.sandbox.bookkeeping | self.sandbox.keys(
            [NRAO_KEY, *brought, *self.settings.values_of("ssh.identity_file")]
        )

    @cached_property
    def protected(self) -> frozenset[str]:
        """What no download may bring."""
        trusted = {self.sandbox.path(SETTINGS), self.sandbox.path(KNOWN_HOSTS)}
        return self.withheld | self.sandbox.keys([*USUAL_KEYS]) | trusted

    def options(self, superseded: frozenset[str] = frozenset()) -> Options:
        cpus, mebibytes = self.job.machine.number("Cpus"), self.job.machine.number("Memory")
        return Options(
            cpus=math.ceil(cpus) if cpus else None,
            memory=int(mebibytes * 2**20) if mebibytes else None,
            durable=False,
            patient=True,
            protected=self.protected,
            superseded=superseded,
            withheld=self.withheld,
            token_directory=os.environ.get("_CONDOR_CREDS"),
            known_hosts=self.sandbox.existing(KNOWN_HOSTS),
            key_directory=self.sandbox.directory,
            user_ssh_config=False,
            download_record=self.sandbox.path(DOWNLOAD_RECORD),
            shared_account=self.job.shares_account,
            dedicated_process=True,
            stop_signals=STOP_SIGNALS,
        )

    def serves(self, url: str) -> bool:
        """False for an ordinary file, and for a scheme that is left to another plugin."""
        return scheme_of(url) in (self.settings.plugin.schemes or PLUGIN_SCHEMES)


def _curl_settings(job: Job) -> list[Named]:
    seconds = job.ad.number("LowSpeedTime") or job.machine.number("LowSpeedTime")
    if not seconds or seconds < 0:
        return []
    return [Named("LowSpeedTime", {"retry": {"stall_timeout": f"{seconds} s"}})]
