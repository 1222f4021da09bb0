"""HTCondor's list of a checkpoint's files. Each line is `SHA256 *NAME`, and the last one sums the others."""

import os

# A name may hold a newline.
_ENTRY = rb"(?s)([0-9a-f]{64}) \*(.*?)\n(?=[0-9a-f]{64} \*|\Z)"


def manifest_path(directory: str, number: str, kind: str = "MANIFEST") -> str:
    """The access point keeps that of a checkpoint whose upload failed as a FAILURE."""
    return os.path.join(directory, f"_condor_checkpoint_{kind}.{number}")


def read_manifest(path: str) -> dict[str, str]:
    """Each file's SHA-256, by name and in order. It is empty if there is no manifest."""
    import re

    return {os.fsdecode(name): digest.decode() for digest, name in re.findall(_ENTRY, _read(path))[:-1]}


def lists_after_the_first(path: str, name: str) -> bool:
    """A process starts for each name, so this imports and parses nothing."""
    first, _, others = _read(path).partition(b"\n")
    entry = b" *" + os.fsencode(name)
    return entry + b"\n" in others and not first.endswith(entry)


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except FileNotFoundError:
        return b""


def write_manifest(path: str, digests: dict[str, str]) -> None:
    import hashlib

    text = os.fsencode("".join(f"{digest} *{name}\n" for name, digest in digests.items()))
    with open(path, "wb") as file:
        file.write(text + f"{hashlib.sha256(text).hexdigest()} *{os.path.basename(path)}\n".encode())
