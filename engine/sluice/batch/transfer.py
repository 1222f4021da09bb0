"""One request under way."""

import time

from sluice.batch.uploaded_tree import UploadedTree
from sluice.errors import TransferError
from sluice.model import Download, Probe, Request, Result, Upload
from sluice.storage.checksums import Digest
from sluice.urls import Origin, Url, redact, without_fragment

_VERBS = {Download: "download", Upload: "upload to", Probe: "log in to"}


class Transfer:
    """`source` and `destination` are set once the request is understood. At least one is on this machine."""

    __slots__ = (
        "destination",
        "origin",
        "pending",
        "pinned",
        "request",
        "result",
        "source",
        "tree",
        "upload",
    )

    source: Url
    destination: Url

    def __init__(self, request: Request) -> None:
        self.request = request
        self.upload = isinstance(request, Upload)
        self.result = Result(request)
        self.origin: Origin | None = None  # of the far side
        self.pinned: Digest | None = None
        self.tree: UploadedTree | None = None
        self.pending = 0  # steps that are queued or running, and files that are staged

    @property
    def stages(self) -> bool:
        """Whether its files wait under temporary names for the rest of their tree."""
        return bool(self.tree and self.tree.together)

    @property
    def spoiled_by(self) -> TransferError | None:
        """The failure after which none of its files will be published."""
        return self.tree.failure if self.tree and self.tree.together else None

    def remote(self, source: Url, destination: Url) -> Url:
        return destination if self.upload else source

    def local(self, source: Url, destination: Url) -> Url:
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
            if not self.upload:
                message = without_fragment(message, request.url)
            self.result.error = error.reworded(message, server=url.origin.host or None if url else None)
            self.result.ended = time.time()
            if self.tree and not self.tree.failure:
                self.tree.failure = self.result.error
        return self.result.error
