"""One request under way."""

import time

from sluice.errors import TransferError
from sluice.model import Download, Probe, Request, Result, Upload
from sluice.storage.checksums import Digest
from sluice.urls import Origin, Url, redact

_VERBS = {Download: "download", Upload: "upload to", Probe: "log in to"}


class Errand:
    """`source` and `destination` are set once the request is understood. At least one is on this machine."""

    __slots__ = ("destination", "origin", "pending", "pinned", "request", "result", "source", "upload")

    source: Url
    destination: Url

    def __init__(self, request: Request) -> None:
        self.request = request
        self.upload = isinstance(request, Upload)
        self.result = Result(request)
        self.origin: Origin | None = None  # of the far side
        self.pinned: Digest | None = None
        self.pending = 0  # steps that are queued or running

    def far(self, source: Url, destination: Url) -> Url:
        return destination if self.upload else source

    def near(self, source: Url, destination: Url) -> Url:
        return source if self.upload else destination

    def note(self, text: str) -> None:
        self.result.note(text)

    def fail(self, error: TransferError, url: Url | None = None) -> TransferError:
        """Keep the first failure, with the name of its file. Returns the one that is kept."""
        if not self.result.error:
            request = self.request
            name = repr(url) if url else redact(request.url)
            verb = next(verb for kind, verb in _VERBS.items() if isinstance(request, kind))
            message = error.message if name in error.message else f"cannot {verb} {name}: {error}"
            self.result.error = error.reworded(message, server=url.origin.host or None if url else None)
            self.result.ended = time.time()
        return self.result.error
