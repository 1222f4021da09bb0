"""Host patterns: `*` is any run of characters and `?` any one. Letter case and a final dot do not count."""

from collections.abc import Iterable
from fnmatch import fnmatchcase


def canonical_host(name: str) -> str:
    return name.strip().strip("[]").removesuffix(".").lower()


def matching_patterns(host: str, patterns: Iterable[str]) -> list[str]:
    """The canonical patterns that fit `host`, least specific first."""
    name = canonical_host(host)
    return sorted((pattern for pattern in patterns if fnmatchcase(name, pattern)), key=_specificity)


def _specificity(pattern: str) -> tuple[int, int]:
    wildcards = pattern.count("*") + pattern.count("?")
    return len(pattern) - wildcards, -wildcards
