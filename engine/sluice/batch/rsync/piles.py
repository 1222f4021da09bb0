"""Files that wait to be sent together, and what makes a run of rsync worth its cost."""

import asyncio
import enum
import heapq
import math
from typing import NamedTuple

from sluice.batch.errand import Errand
from sluice.metadata import Stat
from sluice.transports import MIB
from sluice.transports.contract import SMALL_FILE
from sluice.urls import Url

# A run takes about eight round trips and 30 ms of CPU to start, which SFTP spends on this many small files.
FEWEST_FRESH = 200
_FILE_COST = 8 * 1024  # a file, apart from its bytes, weighs as much as this many
_LEAST_SHARE, _FULL_SHARE = 8 * MIB, 48 * MIB
_LOCAL_ADVANTAGE = 4  # bytes that are only summed or copied in place go this much faster
_MOST_LARGE = 64  # an upload looks at each large file of its run before every step


class Way(enum.Enum):
    LOOK = enum.auto()  # not known until the server has been asked
    FRESH = enum.auto()  # the other side lacks it
    DELTA = enum.auto()  # the other side has a different file, or a basis
    COMPARE = enum.auto()  # it may have the same file: checksums decide
    COPY = enum.auto()  # it is as it was downloaded, so the server can copy its own


class Parcel:
    """One file. Its errand is pending until it is done."""

    __slots__ = ("changes", "done", "errand", "far", "name", "near", "stat")

    def __init__(self, errand: Errand, far: Url, near: Url, stat: Stat) -> None:
        self.errand = errand
        self.far = far
        self.near = near
        self.stat = stat  # of the source
        self.name = ""  # relative to its pile's far directory
        self.changes = 0
        self.done = False

    @property
    def size(self) -> int:
        return self.stat.size or 0

    @property
    def is_large(self) -> bool:
        return self.size > SMALL_FILE


class Ends(NamedTuple):
    """The directories that the files of one run share."""

    near: str
    far: Url
    basis: Url | None = None
    alias: str | None = None  # the local name of a file that has another on the server; it goes alone


class Pile:
    def __init__(self, way: Way, timer: asyncio.TimerHandle) -> None:
        self.timer = timer  # it ends the wait for more
        self.parcels: list[Parcel] = []
        self._divisor = 1 if way is Way.FRESH else _LOCAL_ADVANTAGE
        self._weight = self._large = 0
        self._weighs_bytes = way is not Way.LOOK

    def add(self, parcel: Parcel) -> None:
        self.parcels.append(parcel)
        self._weight += self._weigh(parcel)
        self._large += self._weighs_bytes and parcel.is_large

    def _weigh(self, parcel: Parcel) -> int:
        return _FILE_COST + (parcel.size // self._divisor if self._weighs_bytes else 0)

    def is_full(self, runs: int) -> bool:
        """Whether there is enough to keep that many runs busy for a good while."""
        return self._weight >= _FULL_SHARE * runs or self._large >= _MOST_LARGE

    def shares(self, runs: int) -> list[list[Parcel]]:
        """Even shares for at most `runs`. Small files stay with their neighbours."""
        count = min(runs, math.ceil(self._weight / _LEAST_SHARE), len(self.parcels))
        shares: list[tuple[int, int, list[Parcel]]] = [(0, number, []) for number in range(count)]
        large = sorted((parcel for parcel in self.parcels if parcel.is_large), key=lambda it: -it.size)
        small = [parcel for parcel in self.parcels if not parcel.is_large]
        step = max(min(len(small) // (4 * count), 256), 1)
        for lot in [[parcel] for parcel in large] + [small[n : n + step] for n in range(0, len(small), step)]:
            weight, number, share = shares[0]
            share += lot
            heapq.heapreplace(shares, (weight + sum(map(self._weigh, lot)), number, share))
        return [share for _, _, share in shares if share]
