"""Trials against the user's own server, as the user. Only a directory named for the purpose is written."""

import getpass
import os
import secrets
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from benchmarks import BenchmarkError, datasets, measure
from benchmarks.clients import Toolbox, TrialError, require_success, usage_figures
from benchmarks.datasets import Dataset
from benchmarks.model import Entry, Job, Scenario, Trial
from benchmarks.scenarios import LARGE, SMALL, race
from benchmarks.tools import plugins

SCHEMES = ("http", "https", "dav", "davs", "sftp", "rsyncssh")
_PASSED_ON = ("HOME", "SSH_AUTH_SOCK", "X509_CERT_DIR", "http_proxy", "https_proxy", "no_proxy")


def scenarios(url: str | None, write_to: str | None) -> list[Scenario]:
    """Here a scenario's `link` is its URL."""
    chosen = []
    if url:
        if url.endswith("/") or not urlsplit(url).path:
            raise BenchmarkError("give the URL of one file, not of a directory")
        chosen.append(race("server-down", _scheme(url), url, Dataset(0)))
    if write_to:
        for name, data in (("server-up", LARGE), ("server-small-up", SMALL)):
            chosen.append(race(name, _scheme(write_to), write_to.rstrip("/"), data, upload=True))
    if not chosen:
        raise BenchmarkError("give the URL of a file to download, or --write-to a directory, or both")
    return chosen


def _scheme(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in SCHEMES or not parts.hostname:
        raise BenchmarkError(f"a URL needs a host, and one of the schemes {', '.join(SCHEMES)}")
    if parts.query or parts.password:
        raise BenchmarkError("give a URL with no query or password: other users could read it in `ps`")
    return parts.scheme


@dataclass(frozen=True)
class ServerTrials:
    work: Path
    toolbox: Toolbox
    expected: Path | None  # a local copy of the file; by default, all downloads must equal the first
    prefix: str = field(default_factory=lambda: f"sluice-benchmark-{secrets.token_hex(4)}")

    def __call__(self, scenario: Scenario, entry: Entry) -> Trial:
        sandbox = self.work / "sandbox"
        (sandbox / "input").mkdir(parents=True)
        directory, _, name = scenario.link.rpartition("/")
        job = Job(
            url=directory,
            local=sandbox / "input",
            names=(unquote(name),),
            upload=False,
            sandbox=sandbox,
            settings={**scenario.settings, **entry.settings},
            account=getpass.getuser(),
            slot_memory=entry.slot_memory,
        )
        try:
            return self._upload(scenario, entry, job) if scenario.upload else self._download(entry, job)
        finally:
            shutil.rmtree(sandbox)

    def _download(self, entry: Entry, job: Job) -> Trial:
        trial = self._run(entry, job)
        reference = self.work / "reference"
        if not reference.exists() and not self.expected:
            job.local.rename(reference)
            return trial
        if not reference.exists() and self.expected:
            reference.mkdir()
            (reference / job.names[0]).symlink_to(self.expected)
        if wrong := datasets.difference(reference, job.local):
            raise TrialError(f"{wrong}, going by {self.expected or 'the first download'}")
        return trial

    def _upload(self, scenario: Scenario, entry: Entry, job: Job) -> Trial:
        source = datasets.provide(scenario.data, self.work / "data")
        url = f"{scenario.link}/{self.prefix}-{secrets.token_hex(4)}"  # new, so that nothing is skipped
        back = replace(job, url=url, names=tuple(scenario.data.sizes()))
        trial = self._run(entry, replace(back, local=source, upload=True))
        self._run(Entry("sluice", "sluice"), replace(back, settings=scenario.settings))
        if wrong := datasets.difference(source, back.local):
            raise TrialError(wrong)
        return trial

    def _run(self, entry: Entry, job: Job) -> Trial:
        command = self.toolbox.command(entry, job)
        inherited = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        usage = measure.run(
            [replace(command, environment=inherited | dict(command.environment))], self.toolbox.timeout
        )
        require_success(job, usage.statuses[0])
        if missing := set(job.names) - datasets.listing(job.local):
            raise TrialError(f"{min(missing)} is missing")
        payload = sum((job.local / name).stat().st_size for name in job.names)
        return Trial(usage_figures(usage, payload), details=plugins.developer_data(job.sandbox))
