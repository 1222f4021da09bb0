"""Sets of names or URLs that may have millions of members."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

_BUCKETS = 4096


class HashSet:
    """It keeps only the 64-bit hash of each member, so it cannot list them.

    Among a million members, two share a hash in one run out of 30 million. Python salts the hash of a text in
    each process, so no server can choose names that do.
    """

    __slots__ = ("_buckets",)

    def __init__(self, members: Iterable[Hashable] = ()) -> None:
        self._buckets: defaultdict[int, bytearray] = defaultdict(bytearray)
        for member in members:
            self.add(member)

    def add(self, member: Hashable) -> bool:
        """Returns whether it is new."""
        number = hash(member)
        bucket, digest = self._buckets[number % _BUCKETS], number.to_bytes(8, signed=True)
        if is_new := digest not in bucket:
            bucket += digest
        return is_new

    def discard(self, member: Hashable) -> None:
        number = hash(member)
        bucket = self._buckets[number % _BUCKETS]
        bucket[:] = bucket.replace(number.to_bytes(8, signed=True), b"")

    def __contains__(self, member: Hashable) -> bool:
        number = hash(member)
        return number.to_bytes(8, signed=True) in self._buckets.get(number % _BUCKETS, b"")


def repeated[T: Hashable](items: Iterable[T]) -> set[T]:
    """All that come more than once, and very rarely one that does not."""
    seen = HashSet()
    return {item for item in items if not seen.add(item)}
