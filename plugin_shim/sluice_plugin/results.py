"""Result ads. HTCondor's history drops an attribute that is unknown or of the wrong type."""

import functools
import itertools
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from sluice import Kind, Probe, Result, Results, TransferError
from sluice.errors import HttpAnswer
from sluice.urls import redact, without_fragment
from sluice_plugin.ads.input_file import FileAd
from sluice_plugin.ads.output_file import quote
from sluice_plugin.failures import failure_attributes
from sluice_plugin.item import Items, Summary
from sluice_plugin.job import scheme_of


class Outcome(NamedTuple):
    item: Summary
    results: Sequence[Result] = ()

    @property
    def error(self) -> TransferError | None:
        errors = [_explained(it, it.error, self.item.error) for it in self.results if it.error]
        return min(errors, key=lambda error: error.kind is Kind.STOPPED) if errors else self.item.error

    @property
    def errors(self) -> list[TransferError]:
        return [error for error in (self.item.error, *(it.error for it in self.results)) if error]

    @property
    def is_the_cause(self) -> bool:
        """It failed, and was not only stopped because another did."""
        error = self.error
        return error is not None and error.kind is not Kind.STOPPED


class Outcomes:
    """They can be read any number of times."""

    def __init__(self, items: Items, results: Results | None = None) -> None:
        self.ok = not items.has_errors and (results is None or results.ok)
        self._items = items
        self._results: Iterable[Result] = results or ()

    def __iter__(self) -> Iterator[Outcome]:
        results = iter(self._results)
        return (Outcome(item, [*itertools.islice(results, item.requests)]) for item in self._items)


def _explained(result: Result, error: TransferError, planned: TransferError | None) -> TransferError:
    if isinstance(result.request, Probe) and error.kind not in (Kind.STOPPED, Kind.INTERRUPTED):
        return error.reworded(f"the job's output could not be returned: {error}")
    return error.reworded(f"{planned}. However, {error}") if planned else error


def result_ad(outcome: Outcome, upload: bool, temporary: bool = False) -> str:
    """`temporary` says that no failure of the whole call is permanent."""
    ad, error = outcome.item.ad, outcome.error
    total = outcome.results[0] if len(outcome.results) == 1 else _sum(outcome.results)
    started = total.started or time.time()
    seconds = max(total.ended - started, 0.0)
    notes = "; ".join((*outcome.item.notes, *total.notes))
    url, path = shown(ad, upload)
    address = _address(url)
    return (
        f"[ TransferUrl = {quote(url)}; TransferFileName = {quote(path)};"
        f" TransferSuccess = {'false' if error else 'true'}; TransferProtocol = {quote(scheme_of(ad.url))};"
        f' TransferType = "{"upload" if upload else "download"}";'
        f" TransferTotalBytes = {total.moved}; TransferFileBytes = {total.size};"
        f" TransferStartTime = {int(started)}; TransferEndTime = {int(started + seconds)};"
        f" ConnectionTimeSeconds = {total.connect_seconds:.6f};"
        f" DeveloperData = [ Files = {total.files}; Seconds = {seconds:.3f};"
        f" BytesPerSecond = {int(total.moved / seconds) if seconds else 0};"
        f"{_route(total.streams, total.interfaces, total.retries, total.cache_hits, total.bytes_saved)}"
        f' Verified = "{",".join(total.verified)}"; Bottleneck = "{total.bottleneck}";'
        f" TransferTries = {total.retries + 1}{_host_names(address)}"
        f"{_answer(error.http if error else total.http)}"
        f"{'; Notes = ' + quote(notes) if notes else ''} ]"
        f"{failure_attributes(error, address, temporary and outcome.is_the_cause) if error else ''} ]\n"
    )


@functools.lru_cache(64)
def _route(streams: int, interfaces: tuple[str, ...], retries: int, cache_hits: int, saved: int) -> str:
    return (
        f" Streams = {streams}; Interfaces = {quote(','.join(interfaces))}; Retries = {retries};"
        f" CacheHits = {cache_hits}; BytesSaved = {saved};"
    )


def _address(shown_url: str) -> str:
    """The host, and the port if there is one."""
    return shown_url.partition("://")[2].partition("/")[0]


@functools.lru_cache(64)
def _host_names(address: str) -> str:
    remote = f"; TransferHostName = {quote(address)}" if address else ""
    return f"{remote}; TransferLocalMachineName = {quote(os.uname().nodename)}"


@functools.lru_cache(64)
def _answer(http: HttpAnswer | None) -> str:
    """In curl_plugin's terms, in which a whole file is a 200 and a cache goes by one word of each header."""
    if not http:
        return ""
    verdict, via = http.cache.replace(",", " ").split()[:1], http.via.replace(",", " ").split()[1:2]
    return "".join(
        (
            f"; TransferHTTPStatusCode = {200 if http.status == 206 else http.status}",
            *(f"; HttpCacheHitOrMiss = {quote(word[:200])}" for word in verdict),
            *(f"; HttpCacheHost = {quote(word[:200])}" for word in via),
        )
    )


def shown(ad: FileAd, upload: bool) -> tuple[str, str]:
    """The URL and the path, less their secrets. A `?`, `#` or `@` in an output's own name hides none."""
    if not ("?" in ad.url or "#" in ad.url or "@" in ad.url):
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
        http=largest.http,
        notes=tuple(dict.fromkeys(note for result in results for note in result.notes)),
    )
