"""A list of sources in a file."""

from collections.abc import Iterator

import click

from sluice_cli.status import misuse

LONGEST_LIST = 64 * 2**20


def read_list(path: str) -> Iterator[str]:
    """One entry a line. Blank lines, comments and the spaces around an entry do not count."""
    size = 0
    try:
        with click.open_file(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            while line := file.readline(LONGEST_LIST + 1):
                size += len(line)
                if size > LONGEST_LIST:
                    raise misuse(f"the list {path} is larger than the limit of 64 MiB; split it")
                if "\0" in line:
                    raise misuse(f"the list {path} holds NUL bytes; save it as UTF-8, with one source a line")
                if (entry := line.strip()) and not entry.startswith("#"):
                    yield entry
    except OSError as error:
        raise misuse(f"cannot read the list {path}: {error.strerror}") from None
