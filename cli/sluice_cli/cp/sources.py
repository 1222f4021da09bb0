"""A list of sources in a file."""

import click

from sluice_cli.status import misuse

LONGEST_LIST = 64 * 2**20


def read_list(path: str) -> list[str]:
    """One entry a line. Blank lines, comments and the spaces around an entry do not count."""
    try:
        with click.open_file(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            text: str = file.read(LONGEST_LIST + 1)
    except OSError as error:
        raise misuse(f"cannot read the list {path}: {error.strerror}") from None
    if len(text) > LONGEST_LIST:
        raise misuse(f"the list {path} is larger than the limit of 64 MiB; split it")
    if "\0" in text:
        raise misuse(f"the list {path} holds NUL bytes; save it as UTF-8, with one source a line")
    lines = (line.strip() for line in text.split("\n"))
    return [line for line in lines if line and not line.startswith("#")]
