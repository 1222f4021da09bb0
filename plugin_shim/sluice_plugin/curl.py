"""The attributes and variables by which curl_plugin is tuned. As there, a bad value is ignored."""

import contextlib
import os

from sluice import Settings, TransferError
from sluice.config import Named
from sluice_plugin.job import Job

_LONGEST_STALL = 86400
_MOST_ATTEMPTS = 1000


def curl_settings(job: Job, settings: Settings) -> list[Named]:
    """curl_plugin reads LowSpeedTime and never uses it. So here it can only lengthen the wait."""
    retry: dict[str, object] = {}
    seconds = min(_low_speed_time(job), _LONGEST_STALL)
    if seconds > max([settings.retry.stall_timeout, *settings.values_of("retry.stall_timeout")]):
        retry["stall_timeout"] = f"{seconds} s"
    if retries := _positive("CONDOR_CURL_MAX_RETRY_ATTEMPTS") or _positive("CURL_MAX_RETRY_ATTEMPTS"):
        retry["attempts"] = min(retries + 1, _MOST_ATTEMPTS)
    return [Named("curl_plugin's settings", {"retry": retry})] if retry else []


def drop_ignored_proxy() -> None:
    if _positive("CURL_IGNORE_HTTP_PROXY"):
        os.environ.pop("http_proxy", None)


def _low_speed_time(job: Job) -> float:
    with contextlib.suppress(TransferError):
        return job.ad.number("LowSpeedTime") or job.machine.number("LowSpeedTime") or 0
    return 0


def _positive(variable: str) -> int:
    try:
        return max(int(os.environ.get(variable, "")), 0)
    except ValueError:
        return 0
