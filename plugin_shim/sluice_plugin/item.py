"""What one ad asks of the engine."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from sluice import Request, TransferError
from sluice.model import pack_request, unpack_request
from sluice.storage.spool import Spool
from sluice_plugin.ads.input_file import FileAd


class Item(NamedTuple):
    """Its requests are reported together, in one result ad."""

    ad: FileAd
    requests: tuple[Request, ...] = ()
    error: TransferError | None = None  # the ad fails with this, even if its requests succeed
    notes: tuple[str, ...] = ()


class Summary(NamedTuple):
    """An item, with only the number of its requests."""

    ad: FileAd
    requests: int = 0
    error: TransferError | None = None
    notes: tuple[str, ...] = ()


class Items:
    """All those of a call, in spools."""

    def __init__(self, items: Iterable[Item] = ()) -> None:
        self.has_errors = False
        self._summaries = Spool[tuple[Any, ...]]()
        self._requests = Spool[tuple[Any, ...]]()
        self._leading: tuple[Request, ...] = ()
        self._leading_error: TransferError | None = None
        for item in items:
            self.append(item)

    def append(self, item: Item) -> None:
        ad, requests, error, notes = item
        self.has_errors |= error is not None
        self._summaries.append((*ad, len(requests), error, notes))
        for request in requests:
            self._requests.append(pack_request(request))

    def lead_with(self, requests: Iterable[Request], error: TransferError | None = None) -> None:
        """Put these ahead of the first item's requests. It fails with `error`, unless it has its own."""
        self._leading, self._leading_error = tuple(requests), error
        self.has_errors |= error is not None

    def requests(self) -> Iterator[Request]:
        yield from self._leading
        yield from map(unpack_request, self._requests)

    def __iter__(self) -> Iterator[Summary]:
        leading, leading_error = len(self._leading), self._leading_error
        for url, path, requests, error, notes in self._summaries:
            yield Summary(FileAd(url, path), leading + requests, error or leading_error, notes)
            leading, leading_error = 0, None
