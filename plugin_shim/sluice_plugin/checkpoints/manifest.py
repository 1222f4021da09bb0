"""HTCondor's list of a checkpoint's files. Each line is `SHA256 *NAME`, and the last one sums the others."""

import os
import re

# A name may hold a newline.
_ENTRY = re.compile(rb"([0-9a-f]{64}) \*(.*?)\n(?=[0-9a-f]{64} \*|\Z)", re.DOTALL)


def manifest_path(directory: str, number: str, kind: str = "MANIFEST") -> str:
    """The access point keeps that of a checkpoint whose upload failed as a FAILURE."""
    return os.path.join(directory, f"_condor_checkpoint_{kind}.{number}")


def read_manifest(path: str) -> dict[str, str]:
    """Each file's SHA-256, by name and in order. It is empty if there is no manifest."""
    try:
        with open(path, "rb") as file:
            entries = _ENTRY.findall(file.read())
    except FileNotFoundError:
        return {}
    return {os.fsdecode(name): digest.decode() for digest, name in entries[:-1]}


def write_manifest(path: str, digests: dict[str, str]) -> None:
    import hashlib

    text = os.fsencode("".join(f"{digest} *{name}\n" for name, digest in digests.items()))
    with open(path, "wb") as file:
        file.write(text + f"{hashlib.sha256(text).hexdigest()} *{os.path.basename(path)}\n".encode())
