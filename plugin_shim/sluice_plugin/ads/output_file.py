"""The `-outfile`."""

import os
from collections.abc import Iterable


def quote(text: str) -> str:
    """A ClassAd string that holds exactly these bytes, on one line."""
    if text.isascii() and text.isprintable() and '"' not in text and "\\" not in text:
        return f'"{text}"'
    return '"' + "".join(map(_escape, os.fsencode(text))) + '"'


def _escape(byte: int) -> str:
    return chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03o}"


def write_ads(path: str, ads: Iterable[str]) -> None:
    """Overwrite in place: HTCondor fills the file with spaces so that results fit on a full disk."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o644), "w", encoding="ascii") as file:
        file.writelines(ads)
        if os.path.isfile(path):
            file.truncate()
