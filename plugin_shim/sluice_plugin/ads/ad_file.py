"""The job ad and the machine ad."""

import os
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from sluice import Kind, TransferError
from sluice.errors import local_errors
from sluice.storage.spool import Spool
from sluice_plugin.ads.evaluate import evaluate_old

_PART_BYTES = 8192


class AdFile:
    """An ad with one attribute a line. Names ignore case; a value of the wrong type is an error."""

    def __init__(self, title: str, path: str | None) -> None:
        self._title = title
        self._values: dict[bytes, bytes] = {}
        self._long_values: dict[bytes, Spool[bytes]] = {}  # in parts: a list of inputs may take many MB
        self._lines: list[tuple[bytes, Iterable[bytes]]] = []  # up to the value, and its parts
        if path:
            with local_errors(path), open(path, "rb") as file:
                while line := file.readline(_PART_BYTES):
                    self._read_line(line, file)

    def _read_line(self, start: bytes, file: BinaryIO) -> None:
        spelled, equals, value = start.strip(b"\r\n").partition(b"=")
        name = spelled.strip().lower()
        self._long_values.pop(name, None)
        self._values[name] = value.strip()
        parts: Iterable[bytes] = [value]
        if len(start) == _PART_BYTES and not start.endswith(b"\n"):
            parts = self._long_values[name] = Spool(_rest_of_line(value.lstrip(), file))
        if name:
            self._lines.append((spelled.lstrip() + equals, parts))

    def entries(self, name: str) -> Iterator[str]:
        """Of a string that is a list, with commas."""
        parts = self._long_values.get(name.lower().encode())
        texts = _cut_at_commas(parts) if parts and _is_plain_string(parts) else [self.text(name) or ""]
        return filter(None, (entry.strip() for text in texts for entry in text.split(",")))

    def text(self, name: str) -> str | None:
        return self._typed(name, (str,), "a string, in double quotes")

    def number(self, name: str) -> float | None:
        return self._typed(name, (int, float), "a number")

    def flag(self, name: str, default: bool = False) -> bool:
        value = self._typed(name, (bool, int), "True or False, without quotes")
        return default if value is None else bool(value)

    def names(self, prefix: str) -> list[str]:
        return [os.fsdecode(name) for name in self._values if name.startswith(prefix.lower().encode())]

    def _typed[Value](self, name: str, types: tuple[type[Value], ...], spelling: str) -> Value | None:
        try:
            value = self._value(name)
            if value is None or isinstance(value, types):
                return value
        except ValueError:
            pass
        raise TransferError(Kind.INVALID, f"{name} in the {self._title} must be {spelling}")

    def _value(self, name: str) -> object:
        key = name.lower().encode()
        parts = self._long_values.get(key)
        written = b"".join(parts).strip() if parts else self._values.get(key, b"undefined")
        if written.isdigit():
            return int(written)
        if _is_plain_string([written]):
            return os.fsdecode(written[1:-1])
        if written in (b"true", b"false", b"undefined"):
            return None if written == b"undefined" else written == b"true"
        lines = (b"".join((start, *parts)).strip() + b"\n" for start, parts in self._lines)
        value = evaluate_old(b"".join(lines), name)
        if value is None and written.translate(None, b". -").isalnum():
            raise ValueError(name)  # a word whose quotes were forgotten
        return value


def _rest_of_line(part: bytes, file: BinaryIO) -> Iterator[bytes]:
    yield part
    while not part.endswith(b"\n") and (part := file.readline(_PART_BYTES)):
        yield part


def _is_plain_string(parts: Iterable[bytes]) -> bool:
    """One with no quote inside, and so nothing to evaluate."""
    first, last, quotes = b"", b"", 0
    for part in parts:
        first, last = first or part[:1], part.rstrip()[-1:] or last
        quotes += part.count(b'"')
    return first == last == b'"' and quotes == 2


def _cut_at_commas(parts: Iterable[bytes]) -> Iterator[str]:
    """A plain string's text, so that no entry is cut."""
    rest = b""
    for part in parts:
        whole, _, rest = (rest + part.replace(b'"', b"")).rpartition(b",")
        yield os.fsdecode(whole)
    yield os.fsdecode(rest)
