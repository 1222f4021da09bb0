"""Files that wait to be sent together, and what makes a run of rsync worth its cost."""

import asyncio
import enum
import functools
import heapq
import math
import os
from typing import NamedTuple

from sluice.batch.errand import Errand
from sluice.metadata import Stat
from sluice.transports import MIB
from sluice.transports.contract import SMALL_FILE
from sluice.transports.rsync.contract import MOST_WATCHED
from sluice.urls import Origin, Url

_START_SECONDS, _START_ROUND_TRIPS = 0.06, 6  # of a run
_SFTP_SECONDS_A_FILE = 0.0003
_FILE_COST = 8 * 1024  # a file, apart from its bytes, weighs as much as this many
_LEAST_SHARE, _FULL_SHARE = 16 * MIB, 48 * MIB
_START_COST = 200 * MIB  # for each second of round trip: what a run moves while another one connects
_LOCAL_BYTE_COST = 0.25  # of a byte that is only summed or copied in place, against one that is sent


class Way(enum.IntEnum):
    LOOK = enum.auto()  # not known until the server has been asked
    FRESH = enum.auto()  # the other side lacks it
    DELTA = enum.auto()  # the other side has a different file, or a basis
    COMPARE = enum.auto()  # it may have the same file, or the same basis: checksums decide


_BYTE_COSTS = {Way.LOOK: 0.0, Way.FRESH: 1.0}


class Parcel:
    """One file. Its errand is pending until it is done."""

    __slots__ = ("changes", "done", "errand", "far", "is_large", "name", "near", "path", "size", "stat")

    def __init__(self, errand: Errand, far: Url, near: Url, stat: Stat) -> None:
        self.errand = errand
        self.far = far
        self.near = near
        self.path = near.file_path
        self.name = ""  # relative to its pile's far directory
        self.changes = 0
        self.done = False
        self.learn(stat)

    def learn(self, stat: Stat) -> None:
        """What the source says of itself."""
        self.stat = stat
        self.size = stat.size or 0
        self.is_large = self.size > SMALL_FILE


class Ends(NamedTuple):
    """The directories that the files of one run share."""

    near: str
    far: Url
    basis: Url | None = None
    alias: str | None = None  # the local name of a file that has another on the server; it goes alone
    staged: bool = False  # the files of an upload wait for the rest of their tree


def worth_a_run(files: int, round_trip: float) -> bool:
    """Whether SFTP would take longer over so many small files than rsync takes to start."""
    return files * _SFTP_SECONDS_A_FILE >= _START_SECONDS + _START_ROUND_TRIPS * round_trip


def place(parcel: Parcel, depth: int, basis: str | None = None) -> Ends:
    """Name the file within directories up to `depth` above its own. `basis` is a directory's URL path."""
    near, _, near_name = parcel.path.rpartition("/")
    name = parcel.far.name
    if name != near_name:
        parcel.name = name
        return Ends(near or "/", parcel.far.parent, alias=near_name)
    ends, prefix = _climb(
        near, parcel.far.origin, parcel.far.path.rstrip("/").rpartition("/")[0], basis, depth
    )
    parcel.name = prefix + name
    return ends


@functools.lru_cache(64)
def _climb(near: str, origin: Origin, far_path: str, basis_path: str | None, depth: int) -> tuple[Ends, str]:
    prefix, far, basis = "", Url(origin, far_path or "/"), Url(origin, basis_path) if basis_path else None
    for _ in range(depth):
        name = os.path.basename(near)
        if name in ("", ".", "..") or far.path == "/~" or name != far.name or (basis and name != basis.name):
            break
        near, far, basis = os.path.dirname(near), far.parent, basis and basis.parent
        prefix = f"{name}/{prefix}"
    return Ends(near or "/", far, basis), prefix


class Pile:
    def __init__(self, way: Way, timer: asyncio.TimerHandle, halved: bool) -> None:
        self.timer = timer  # it ends the wait for more
        self.parcels: list[Parcel] = []
        self._byte_cost = _BYTE_COSTS.get(way, _LOCAL_BYTE_COST)
        self._enough = _FULL_SHARE if halved else 2 * _FULL_SHARE
        self._weight = 0.0
        self._large = 0

    def add(self, parcel: Parcel) -> bool:
        """Returns whether there is now enough to keep two runs busy for a good while."""
        self.parcels.append(parcel)
        self._weight += _FILE_COST + parcel.size * self._byte_cost
        self._large += parcel.is_large and self._byte_cost > 0
        return self._weight >= self._enough or self._large >= MOST_WATCHED

    def shares(self, runs: int, round_trip: float) -> list[list[Parcel]]:
        """Even shares for at most `runs`. Small files stay with their neighbours."""
        least = _LEAST_SHARE + _START_COST * round_trip
        count = min(runs, math.ceil(self._weight / least), len(self.parcels))
        shares: list[tuple[float, int, list[Parcel]]] = [(0.0, number, []) for number in range(count)]
        large = sorted((parcel for parcel in self.parcels if parcel.is_large), key=lambda it: -it.size)
        small = [parcel for parcel in self.parcels if not parcel.is_large]
        step = max(min(len(small) // (4 * count), 256), 1)
        for lot in [[parcel] for parcel in large] + [small[n : n + step] for n in range(0, len(small), step)]:
            weight, number, share = shares[0]
            share += lot
            weight += _FILE_COST * len(lot) + sum(parcel.size for parcel in lot) * self._byte_cost
            heapq.heapreplace(shares, (weight, number, share))
        return [share for _, _, share in shares if share]
