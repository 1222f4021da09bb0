"""Result ads. HTCondor's history drops an attribute that is unknown or of the wrong type."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from sluice import Kind, Probe, Result, TransferError
from sluice.urls import redact, without_fragment
from sluice_plugin import __version__
from sluice_plugin.ads.input_file import FileAd
from sluice_plugin.ads.output_file import quote
from sluice_plugin.item import Item
from sluice_plugin.job import scheme_of

# ErrorType and FailureType, as HTCondor's manual defines them.
_ERROR_TYPES = {
    Kind.INVALID: ("Parameter", None),
    Kind.RESOLUTION: ("Resolution", "Definitive"),
    Kind.CONTACT: ("Contact", None),
    Kind.IDENTITY: ("Authorization", "Authentication"),
    Kind.AUTHENTICATION: ("Authorization", "Authentication"),
    Kind.FORBIDDEN: ("Authorization", "Authorization"),
    Kind.NOT_FOUND: ("Specification", None),
    Kind.UNSUPPORTED: ("Specification", None),
    Kind.NO_SPACE: ("Transfer", "NoSpace"),
    Kind.STALLED: ("Transfer", "TimedOut"),
}


@dataclass(frozen=True, slots=True)
class Outcome:
    item: Item
    results: Sequence[Result] = ()

    @property
    def error(self) -> TransferError | None:
        errors = [_explained(it, it.error, self.item.error) for it in self.results if it.error]
        return min(errors, key=lambda error: error.kind is Kind.STOPPED, default=self.item.error)

    @property
    def is_the_cause(self) -> bool:
        """It failed, and was not only stopped because another did."""
        error = self.error
        return error is not None and error.kind is not Kind.STOPPED


def _explained(result: Result, error: TransferError, planned: TransferError | None) -> TransferError:
    if isinstance(result.request, Probe) and error.kind not in (Kind.STOPPED, Kind.INTERRUPTED):
        return error.reworded(f"the job's output could not be returned: {error}")
    return error.reworded(f"{planned}. However, {error}") if planned else error


def result_ad(outcome: Outcome, upload: bool) -> str:
    ad, error = outcome.item.ad, outcome.error
    total = outcome.results[0] if len(outcome.results) == 1 else _sum(outcome.results)
    started = total.started or time.time()
    seconds = max(total.ended - started, 0.0)
    notes = "; ".join((*outcome.item.notes, *total.notes))
    url, path = _shown(ad, upload)
    return (
        f"[ TransferUrl = {quote(url)}; TransferFileName = {quote(path)};"
        f" TransferSuccess = {'false' if error else 'true'}; TransferProtocol = {quote(scheme_of(ad.url))};"
        f' TransferType = "{"upload" if upload else "download"}";'
        f" TransferTotalBytes = {total.moved}; TransferFileBytes = {total.size};"
        f" TransferStartTime = {int(started)}; TransferEndTime = {int(started + seconds)};"
        f" ConnectionTimeSeconds = {total.connect_seconds:.6f};"
        f" DeveloperData = [ Files = {total.files}; Seconds = {seconds:.3f};"
        f" BytesPerSecond = {int(total.moved / seconds) if seconds else 0}; Streams = {total.streams};"
        f" Interfaces = {quote(','.join(total.interfaces))}; Retries = {total.retries};"
        f" CacheHits = {total.cache_hits}; BytesSaved = {total.bytes_saved};"
        f' Verified = "{",".join(total.verified)}"; Bottleneck = "{total.bottleneck}"'
        f"{'; Notes = ' + quote(notes) if notes else ''} ]{_failure(error) if error else ''} ]\n"
    )


def _shown(ad: FileAd, upload: bool) -> tuple[str, str]:
    """The URL and the path, less their secrets. A `?`, `#` or `@` in an output's own name hides none."""
    if not any(mark in ad.url for mark in "?#@"):
        return ad.url, ad.path
    if not upload:
        return redact(ad.url), without_fragment(ad.path, ad.url)
    directory, _, name = ad.url.rpartition("/")
    ends_in_own_name = "?" not in directory and "#" not in directory and ad.path.endswith(f"/{name}")
    return f"{redact(directory)}/{name}" if ends_in_own_name else redact(ad.url), ad.path


def _sum(results: Sequence[Result]) -> Result:
    transfers = [result for result in results if not isinstance(result.request, Probe)]
    if not transfers:
        return Result(Probe(""))
    largest = max(transfers, key=lambda result: result.moved)
    return Result(
        largest.request,
        files=sum(result.files for result in transfers),
        size=sum(result.size for result in transfers),
        moved=sum(result.moved for result in transfers),
        started=min((result.started for result in transfers if result.started), default=0.0),
        ended=max(result.ended for result in transfers),
        connect_seconds=max(result.connect_seconds for result in transfers),
        streams=max(result.streams for result in transfers),
        interfaces=tuple(sorted({name for result in transfers for name in result.interfaces})),
        retries=sum(result.retries for result in transfers),
        cache_hits=sum(result.cache_hits for result in transfers),
        bytes_saved=sum(result.bytes_saved for result in transfers),
        verified=tuple(
            check for check in largest.verified if all(check in r.verified for r in transfers if r.size)
        ),
        bottleneck=largest.bottleneck,
        notes=tuple(dict.fromkeys(note for result in results for note in result.notes)),
    )


def _failure(error: TransferError) -> str:
    error_type, failure_type = _ERROR_TYPES.get(error.kind, ("Transfer", None))
    server = quote(error.server or "localhost")
    attributes = [f'ErrorType = "{error_type}"']
    if error_type == "Parameter":
        attributes += [f'PluginVersion = "{__version__}"', "PluginLaunched = true"]
    elif error_type == "Resolution":
        attributes.append(f"FailedName = {server}")
        failure_type = "PreContact" if error.passing else failure_type
    else:
        attributes.append(f"FailedServer = {server}")
    if error_type == "Authorization":
        attributes.append(f"ShouldRefresh = {'true' if error.code == 401 else 'false'}")
    if failure_type:
        attributes.append(f'FailureType = "{failure_type}"')
    retryable = math.ceil(error.retry_after or 0) if error.passing else -1
    message = quote(error.message)
    attributes += [f"ErrorCode = {error.code}", f"ErrorString = {message}", f"Retryable = {retryable}"]
    return f"; TransferError = {message}; TransferErrorData = {{ [ {'; '.join(attributes)} ] }}"
