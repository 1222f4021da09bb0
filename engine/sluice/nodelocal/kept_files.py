"""`nodelocal://[WRITER@]NAME/path` as a path on this machine, which is then copied like any other."""

import contextlib
import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from sluice.config.schema import Settings
from sluice.errors import Kind, TransferError, local_error, local_errors, stopped_by
from sluice.model import Options, Result, Upload
from sluice.nodelocal.sets import Sets
from sluice.urls import Origin, Url, file_url, parse_url

_LONGEST_NAME = 200  # bytes


class KeptFiles:
    """One batch's use of the caller's sets. What it uploads stays out of sight until `finish`."""

    def __init__(self, settings: Settings, options: Options) -> None:
        self._node = settings.node
        self._options = options
        self._staged: dict[Origin, Path] = {}
        self._lost: dict[Origin, TransferError] = {}
        self._used = False

    def resolve(self, url: Url, upload: bool) -> Url:
        """The `file://` URL to copy from or to. Raises TransferError."""
        name, relative = _set_name(url), _relative_path(url)
        with local_errors(str(url)):
            if not upload:
                return file_url(self._sets.find(name, relative, reader=url.origin.user))
            if url.origin not in self._staged:
                self._staged[url.origin] = self._sets.stage()
        slash = "/" if url.path.endswith("/") else ""
        return file_url(f"{self._staged[url.origin] / relative}{slash}")

    def finish(self, results: Iterable[Result]) -> bool:
        """Publish each set whose uploads all succeeded. Returns whether that was all of them."""
        if not self._staged or self._options.dry_run:
            return True
        causes: dict[Origin, TransferError] = {}
        for result in results:
            if result.error and (origin := self._set_of(result)):
                causes.setdefault(origin, _naming_the_set(result.error, self._staged[origin], origin))
        for origin, staged in self._staged.items():
            lost = f"nothing was kept in {origin!r}"
            if cause := causes.get(origin):
                self._lost[origin] = stopped_by(cause, lost)
            elif failure := self._commit(origin, staged):
                self._lost[origin] = failure.reworded(f"{lost}: {failure}")
        return not self._lost

    def complete(self, number: int, result: Result) -> None:
        """After `finish`. In a set that was not published, all uploads fail."""
        if self._lost and (origin := self._set_of(result)):
            own = result.error and _naming_the_set(result.error, self._staged[origin], origin)
            result.error = own or self._lost.get(origin)

    def _set_of(self, result: Result) -> Origin | None:
        if isinstance(result.request, Upload):
            with contextlib.suppress(TransferError):
                if (origin := parse_url(result.request.url).origin) in self._staged:
                    return origin
        return None

    def close(self) -> None:
        """Each use clears away the caller's expired sets, so a machine without the timer does not fill up."""
        if self._used:
            with contextlib.closing(self._sets), contextlib.suppress(OSError):
                if not self._options.dry_run:
                    self._sets.sweep()

    def _commit(self, origin: Origin, staged: Path) -> TransferError | None:
        try:
            self._sets.commit(origin.host, staged, writer=origin.user)
        except OSError as error:
            return local_error(error, repr(origin))
        return None

    @cached_property
    def _sets(self) -> Sets:
        if self._options.shared_account:
            why = "nodelocal:// is off, because different people's jobs run under one account on this machine"
            raise TransferError(Kind.FORBIDDEN, f"{why}; use a server, or require another machine")
        sets = Sets.of_caller(self._node)
        self._used = True
        return sets


def _naming_the_set(error: TransferError, staged: Path, origin: Origin) -> TransferError:
    """The path at which a set is filled means nothing to the user."""
    message = error.message.replace(repr(file_url(staged)), repr(origin))
    return error.reworded(message.replace(str(staged), repr(origin)))


def _set_name(url: Url) -> str:
    name = url.origin.host
    if name.startswith((".", "[")) or url.origin.port or len(os.fsencode(name)) > _LONGEST_NAME:
        rule = f"up to {_LONGEST_NAME} letters, digits, '_', '-' and '.', and does not start with '.'"
        raise TransferError(Kind.INVALID, f"cannot use the URL {str(url)[:300]}: a set's name has {rule}")
    return name


def _relative_path(url: Url) -> str:
    parts = [part for part in url.file_path.split("/") if part not in ("", ".")]
    if ".." in parts:
        raise TransferError(Kind.INVALID, f"cannot use the URL {url}: write its path without '..'")
    return "/".join(parts)
