"""One test's own directory on a server."""

from dataclasses import dataclass
from pathlib import Path

from sluice.urls import escape
from tests.support.account import hand_over
from tests.support.files import read_tree, write_tree


@dataclass(frozen=True)
class Place:
    path: Path  # on this machine's disk
    base: str  # the same directory as a URL, with no slash at the end

    def url(self, name=""):
        """The URL of a literal name or relative path."""
        return f"{self.base}/{escape(name)}" if name else self.base

    def write(self, name, content):
        """Serve an aged file of these bytes, or of that many random ones, and return the bytes."""
        return self.write_tree({name: content})[name]

    def write_tree(self, files):
        written = write_tree(self.path, files)
        hand_over(self.path)
        return written

    def read_tree(self, name=""):
        return read_tree(self.path / name)
