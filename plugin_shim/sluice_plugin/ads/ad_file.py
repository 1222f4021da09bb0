"""The job ad and the machine ad."""

import os

from sluice import Kind, TransferError
from sluice.errors import local_errors
from sluice_plugin.ads.evaluate import evaluate_old


class AdFile:
    """An ad with one attribute a line. Names ignore case; a value of the wrong type is an error."""

    def __init__(self, title: str, path: str | None) -> None:
        self._title = title
        self._lines: list[bytes] = []
        if path:
            with local_errors(path), open(path, "rb") as file:
                self._lines = [line.strip() for line in file if line.strip()]
        pairs = (line.partition(b"=") for line in self._lines)
        self._values = {name.strip().lower(): value.strip() for name, _, value in pairs}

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
        written = self._values.get(name.lower().encode(), b"undefined")
        if written.isdigit():
            return int(written)
        if written.startswith(b'"') and written.endswith(b'"') and written.count(b'"') == 2:
            return os.fsdecode(written[1:-1])
        if written in (b"true", b"false", b"undefined"):
            return None if written == b"undefined" else written == b"true"
        value = evaluate_old(b"\n".join(self._lines) + b"\n", name)
        if value is None and written.translate(None, b". -").isalnum():
            raise ValueError(name)  # a word whose quotes were forgotten
        return value
