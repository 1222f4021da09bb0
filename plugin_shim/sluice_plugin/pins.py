"""Checksums that the user has pinned: in `+SluiceChecksums`, or in a URL, as in `sha256-HEX+https://`."""

import itertools
import os
import re
from collections.abc import Iterable

from sluice import Kind, TransferError
from sluice.errors import local_errors
from sluice.storage.checksums import DIGEST_SIZES, FileHash, parse_checksum
from sluice.storage.hash_set import HashSet
from sluice_plugin.ads.input_file import FileAd
from sluice_plugin.context import Context
from sluice_plugin.job import name_in_sandbox

# Before the scheme it changes no file's name, and any other plugin fails on it, as on a token that it lacks.
_IN_URL = re.compile(rf"({'|'.join(DIGEST_SIZES)})-([0-9a-f]+)\+", re.IGNORECASE)


class Pins:
    def __init__(self, ads: Iterable[FileAd], context: Context) -> None:
        self._context = context
        self._by_name = _listed(ads, context)

    def take_off(self, ad: FileAd) -> tuple[str, str | None]:
        """The URL without its pin, and the checksum that the file must have."""
        listed = self._by_name.get(os.path.basename(ad.path)) if self._by_name else None
        if not (pin := _IN_URL.match(ad.url)):
            return ad.url, listed
        checksum = f"{pin[1]}:{pin[2]}"
        if listed and parse_checksum(listed) != parse_checksum(checksum):
            why = f"{os.path.basename(ad.path)} has one checksum in its URL and another in +SluiceChecksums"
            raise TransferError(Kind.INVALID, f"{why}; keep one")
        return ad.url[pin.end() :], checksum

    def check_common_files(self, ads: Iterable[FileAd]) -> None:
        """They may have been fetched for another job, which had other pins."""
        job = self._context.job
        if not self._by_name or self._context.sandbox.is_staging:
            return
        common = {name_in_sandbox(entry) for catalog in job.catalogs for entry in catalog}
        for name in (common & self._by_name.keys()).difference(os.path.basename(ad.path) for ad in ads):
            algorithm, pinned = parse_checksum(self._by_name[name])
            path = self._context.sandbox.path(name)
            with local_errors(path), open(path, "rb") as file:
                hashed = FileHash(algorithm, file.fileno())
                hashed.advance(os.fstat(file.fileno()).st_size)
            if (actual := hashed.hexdigest()) != pinned:
                why = f"the {algorithm} of the common file {name} is {actual}"
                raise TransferError(Kind.CORRUPT, f"{why}, but the pinned checksum is {pinned}")


def _listed(ads: Iterable[FileAd], context: Context) -> dict[str, str]:
    pins = context.job.file_list("SluiceChecksums")
    if not pins:
        return {}
    # HTCondor may split a job's inputs among several calls.
    urls = filter(context.serves, context.job.all_inputs())
    names = HashSet(itertools.chain(map(name_in_sandbox, urls), (os.path.basename(ad.path) for ad in ads)))
    checksums: dict[str, str] = {}
    for pin in pins:
        name, _, checksum = map(str.strip, pin.rpartition("="))
        if not name or not checksum:
            raise _bad_pin(pin, 'should look like "NAME=sha256:HEX", with commas between entries')
        if name not in names:
            raise _bad_pin(pin, "names no input that Sluice fetches; use the file's name in the sandbox")
        if checksums.setdefault(name, checksum) != checksum:
            raise _bad_pin(pin, f"is the second for {name}; keep one")
    return checksums


def _bad_pin(pin: str, why: str) -> TransferError:
    return TransferError(Kind.INVALID, f"the entry {pin[:200]} of +SluiceChecksums {why}")
