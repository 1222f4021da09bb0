"""The site's log: one JSON line for each retry and each finished request."""

import contextlib
import json
import os
import time
from collections.abc import Iterable

from sluice.events import Event, Listener, Retrying
from sluice.model import Download, Probe, Result
from sluice.urls import redact, without_fragment

FORMAT = 1
_FIGURES = (
    "files size moved started ended connect_seconds streams interfaces retries cache_hits bytes_saved "
    "verified bottleneck notes"
)


class Log:
    """Many users append to one file, each line in one write. A log that cannot be written fails no job."""

    def __init__(self, path: str, listener: Listener | None) -> None:
        self._path = path
        self._listener = listener

    def on_event(self, event: Event) -> None:
        if isinstance(event, Retrying):
            self._write([_line("retry", url=event.url, error=str(event.error), delay=round(event.delay, 3))])
        if self._listener:
            self._listener(event)

    def record(self, results: Iterable[Result]) -> None:
        self._write(map(_describe, results))

    def _write(self, lines: Iterable[bytes]) -> None:
        flags = os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK | os.O_NOFOLLOW
        # O_CREAT is refused on another user's file in a sticky directory, even though the file is there.
        with contextlib.suppress(OSError):
            fd = os.open(self._path, flags if os.path.exists(self._path) else flags | os.O_CREAT, 0o644)
            try:
                for line in lines:
                    os.write(fd, line)
            finally:
                os.close(fd)


def _describe(result: Result) -> bytes:
    request, error = result.request, result.error
    path = None if isinstance(request, Probe) else os.fspath(request.path)
    return _line(
        type(request).__name__.lower(),
        url=redact(request.url),
        path=without_fragment(path, request.url) if path and isinstance(request, Download) else path,
        ok=result.ok,
        error=error and str(error),
        kind=error and error.kind.value,
        **{name: getattr(result, name) for name in _FIGURES.split()},
    )


def _line(event: str, **fields: object) -> bytes:
    common = {"format": FORMAT, "time": round(time.time(), 3), "uid": os.geteuid(), "pid": os.getpid()}
    return json.dumps({**common, "event": event, **fields}).encode() + b"\n"
