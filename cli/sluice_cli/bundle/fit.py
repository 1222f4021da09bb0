"""Which systems a bundle runs on, from the symbol versions that its binaries ask for."""

import platform
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerNeedSection

Version = tuple[int, ...]

# Each system's glibc, and the newest GLIBCXX version of its libstdc++.
SYSTEMS: dict[str, tuple[Version, Version]] = {
    "Enterprise Linux 8": ((2, 28), (3, 4, 25)),
    "Enterprise Linux 9": ((2, 34), (3, 4, 29)),
    "Enterprise Linux 10": ((2, 39), (3, 4, 33)),
    "Debian 12": ((2, 36), (3, 4, 30)),
    "Debian 13": ((2, 41), (3, 4, 33)),
    "Ubuntu 22.04": ((2, 35), (3, 4, 30)),
    "Ubuntu 24.04": ((2, 39), (3, 4, 33)),
}
_ALIASES = {"GLIBC_ABI_DT_RELR": "GLIBC_2.36"}


@dataclass(frozen=True)
class Fit:
    glibc: Version
    glibcxx: Version
    neediest: str  # the file that asks for the newest glibc

    def describe(self) -> str:
        fits = [name for name, (c, cxx) in SYSTEMS.items() if c >= self.glibc and cxx >= self.glibcxx]
        others = [name for name in SYSTEMS if name not in fits]
        glibc = ".".join(map(str, self.glibc))
        lines = [f"It needs Linux on {platform.machine()} with glibc {glibc} or newer (for {self.neediest})."]
        if fits:
            lines.append(f"It fits {', '.join(fits)}.")
        if others:
            lines.append(f"It does NOT fit {', '.join(others)}; docs/bundle.md says how to build for them.")
        return "\n".join(lines)


def fit_of(directory: Path) -> Fit:
    needs = [(*need, path.name) for path in directory.rglob("*") for need in _needs(path)]
    glibc, neediest = max((version, name) for library, version, name in needs if library == "GLIBC")
    glibcxx = max((version for library, version, _ in needs if library == "GLIBCXX"), default=())
    return Fit(glibc, glibcxx, neediest)


def _needs(path: Path) -> Iterator[tuple[str, Version]]:
    if path.is_symlink() or not path.is_file():
        return
    with path.open("rb") as file:
        if file.read(4) != b"\x7fELF":
            return
        for section in ELFFile(file).iter_sections():
            if isinstance(section, GNUVerNeedSection):
                names = (entry.name for _, entries in section.iter_versions() for entry in entries)
                for name in names:
                    if need := re.fullmatch(r"(GLIBC|GLIBCXX)_([0-9.]+)", _ALIASES.get(name, name)):
                        yield need[1], tuple(map(int, need[2].split(".")))
