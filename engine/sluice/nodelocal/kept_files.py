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

    def finish(self, results: Iterable[Result]) -> None:
        """Publish each set whose uploads all succeeded. In any other, all of them fail."""
        if not self._staged or self._options.dry_run:
            return
        uploads: dict[Origin, list[Result]] = {}
        for result in results:
            if isinstance(result.request, Upload):
                with contextlib.suppress(TransferError):
                    uploads.setdefault(parse_url(result.request.url).origin, []).append(result)
        for origin, staged in self._staged.items():
            for result in uploads[origin]:
                result.error = result.error and _naming_the_set(result.error, staged, origin)
            cause = next((result.error for result in uploads[origin] if result.error), None)
            lost = f"nothing was kept in {origin!r}"
            if cause:
                error = stopped_by(cause, lost)
            elif failure := self._commit(origin, staged):
                error = failure.reworded(f"{lost}: {failure}")
            else:
                continue
            for result in uploads[origin]:
                result.error = result.error or error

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
