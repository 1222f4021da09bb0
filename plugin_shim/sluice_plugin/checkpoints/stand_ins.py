"""Names that HTCondor would cut or misread when it restores a checkpoint are stored under others."""

import os
import re
from urllib.parse import quote, unquote_to_bytes

_PREFIX = ".sluice-name-"
_AWKWARD = re.compile(rf"[\n\r?\\]|\A\s|\s\Z|(?:\A|/)\.\.(?:/|\Z)|\A{re.escape(_PREFIX)}")

# HTCondor rejects a manifest that lists nothing. This entry, with the SHA-256 of no bytes, takes no file.
NOTHING_STORED = {_PREFIX: "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"}


def stored_name(name: str) -> str:
    return _PREFIX + quote(os.fsencode(name), safe="") if _AWKWARD.search(name) else name


def real_name(stored: str) -> str:
    """Empty for `NOTHING_STORED`."""
    if not stored.startswith(_PREFIX):
        return stored
    return os.fsdecode(unquote_to_bytes(os.fsencode(stored.removeprefix(_PREFIX))))
